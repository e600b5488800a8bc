"""How a scanner departs from its stated geometry, and the resampling of views that undoes it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import grid_sample

from xct.geometry import Geometry, norm
from xct.geometry.algebra import normalise, rotate_about_z

_LANCZOS_LOBES = 5
_BATCH_PIXELS = 2**19  # resampled at once, which keeps the temporaries in the cache


@dataclass(frozen=True)
class Misalignment:
    """Angles are in radians.

    Attributes:
        roll: Of the detector in its own plane. The axis of rotation then leans sideways in the images.
        tilt: Of the axis of rotation, towards the source.
        arc_error: The share by which every view's angle from the first exceeds the stated one.
    """

    roll: float = 0.0
    tilt: float = 0.0
    arc_error: float = 0.0

    def actual_geometry(self, stated: Geometry, turned: np.ndarray, shifts: np.ndarray) -> Geometry:
        """Where the rays really went.

        Args:
            turned: Each view's stated angle from the first.
            shifts: [view, 2], by which the detector was displaced, in columns and rows.
        """
        cos = np.cos(self.roll)
        sin = np.sin(self.roll)
        aspect = (norm(stated.u) / norm(stated.v))[:, None]
        u = cos * stated.u + sin * aspect * stated.v
        v = cos * stated.v - sin / aspect * stated.u
        rolled = replace(stated, center=stated.center + shifts[:, :1] * u + shifts[:, 1:] * v, u=u, v=v)

        sideways = rotate_about_z(np.tile([0.0, 1.0, 0.0], (len(stated), 1)), stated.angles)
        tilting = Rotation.from_rotvec(-self.tilt * sideways)
        return rolled.map_vectors(lambda vectors: rotate_about_z(tilting.apply(vectors), self.arc_error * turned))

    def corrected_geometry(self, stated: Geometry, turned: np.ndarray) -> Geometry:
        """The same sources, with a detector that is upright and steady, as the fast kernels need."""
        return make_upright(replace(self, roll=0.0).actual_geometry(stated, turned, np.zeros((len(stated), 2))))


def make_upright(geometry: Geometry) -> Geometry:
    """The detector pivoted about its centre until its columns run along z and its rows are level."""
    u = normalise(geometry.u * (1, 1, 0)) * norm(geometry.u)[:, None]
    v = normalise(geometry.v * (0, 0, 1)) * norm(geometry.v)[:, None]
    return replace(geometry, u=u, v=v)


def _homographies(measured: Geometry, wanted: Geometry) -> Tensor:
    """[view, 3, 3], from a wanted pixel (col, row, 1) to where its ray meets the measured detector, in [-1, 1]."""
    points = np.stack([wanted.u, wanted.v, wanted.corner], 2)
    points = np.concatenate([points, np.broadcast_to([[0, 0, 1]], (len(wanted), 1, 3))], 1)
    to_unit = np.array(
        [[2 / measured.cols, 0, 1 / measured.cols - 1], [0, 2 / measured.rows, 1 / measured.rows - 1], [0, 0, 1]]
    )
    return torch.from_numpy(to_unit @ measured.projection_matrices() @ points).float()


def _doubling_matrix(count: int) -> Tensor:
    """[2 count, count]: Lanczos interpolation onto pixels half as wide. The border is continued."""
    positions = np.arange(2 * count) / 2 - 0.25
    taps = np.rint(positions).astype(int)[:, None] + np.arange(-_LANCZOS_LOBES, _LANCZOS_LOBES + 1)
    distances = taps - positions[:, None]
    weights = np.sinc(distances) * np.sinc(distances / _LANCZOS_LOBES) * (np.abs(distances) < _LANCZOS_LOBES)
    matrix = np.zeros((2 * count, count))
    np.add.at(matrix, (np.arange(2 * count)[:, None], taps.clip(0, count - 1)), weights / weights.sum(1, keepdims=True))
    return torch.from_numpy(matrix).float()


def resample(images: Tensor, measured: Geometry, wanted: Geometry, sharp: bool = True) -> Tensor:
    """What another detector would have read of the same sources, [view, row, col]. The border is continued.

    Args:
        sharp: Interpolate nearly as a sinc does, which keeps resolution and noise. Otherwise bilinearly.
    """
    homographies = _homographies(measured, wanted)
    rows, cols = np.indices(wanted.shape[1:]).reshape(2, -1)
    pixels = torch.from_numpy(np.stack([cols, rows, np.ones_like(cols)])).float()
    if sharp:
        double_rows = _doubling_matrix(measured.rows)
        double_cols = _doubling_matrix(measured.cols).T

    out = torch.empty(wanted.shape)
    batch_size = max(_BATCH_PIXELS // len(rows), 1)
    for first in range(0, len(images), batch_size):
        batch = slice(first, first + batch_size)
        landed = homographies[batch] @ pixels
        grid = (landed[:, :2] / landed[:, 2:]).mT.unflatten(1, wanted.shape[1:])
        source = double_rows @ (images[batch] @ double_cols) if sharp else images[batch]
        mode = "bicubic" if sharp else "bilinear"
        out[batch] = grid_sample(source[:, None], grid, mode, padding_mode="border", align_corners=False)[:, 0]
    return out
