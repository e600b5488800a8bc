"""Grids for rough reconstructions that must be able to explain every ray of a circular scan."""

import numpy as np

from xct.geometry import Geometry, norm
from xct.volume import Grid

_TRUNCATED = 0.1  # of the highest line integral, at an edge
_ROOM = 1.05  # the grid's radius, relative to the field of view's
_ROOM_IF_TRUNCATED = 1.5
_CLEAR_OF_SOURCE = 0.68  # of its distance: under 1 / √2, so that the grid's corners clear it too


def find_truncated_sides(images: np.ndarray) -> np.ndarray:
    """Whether smooth views [view, row, col] show matter at the detector's left and right edges."""
    return images[..., [0, -1]].max((0, 1)) > _TRUNCATED * images.max()


def grid_for_object(geometry: Geometry, truncated_sides: np.ndarray) -> Grid:
    """It is wider if the object overhangs the side of the detector that lies further from the axis."""
    long_side = int(2 * geometry.axis_column < geometry.cols)
    return enclosing_grid(geometry, _ROOM_IF_TRUNCATED if truncated_sides[long_side] else _ROOM)


def enclosing_grid(geometry: Geometry, room: float) -> Grid:
    """A grid that holds every ray within the field of view, widened by a factor."""
    spacing = geometry.default_grid().spacing
    reach = max(geometry.axis_column, geometry.cols - 1 - geometry.axis_column)
    radius = room * (reach + 2) * spacing[0]
    if not geometry.is_parallel:
        radius = min(radius, _CLEAR_OF_SOURCE * norm(geometry.source[:, :2]).min())
    low, high = geometry.z_range(radius)
    side = max(int(2 * radius / spacing[0]), 1)
    slices = round((high - low) / spacing[2]) + 1
    return Grid((side, side, slices), spacing, (0, 0, (low + high) / 2))
