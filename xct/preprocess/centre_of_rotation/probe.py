"""Tells how well a circular geometry suits the views: a wrong one leaves a residual that no volume can explain."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from xct.geometry import Geometry
from xct.ops.resize import resize_detector
from xct.preprocess.binning import rescale_column
from xct.preprocess.enclosing_grid import enclosing_grid, find_truncated_sides, grid_for_object
from xct.scan import Scan
from xct.solvers.sart import Sart

_BAND_ASPECT = 8  # columns for each row of the band
_BAND_ROWS = 4  # to which it is binned
_SHOWS_OBJECT = 0.5  # of the highest contrast of any band
_SWEEPS = 10
_RELAXATION = 0.8
_SMOOTHING = 0.7  # pixels. Smooth views suit any lattice of voxels equally, wherever the axis falls between pixels.
_STRIDE = 0.5  # of the probe's pixels
_MOST_STRIDES = 12


def central_band(scan: Scan) -> Scan:
    """The rows nearest to the source's plane that show the object, binned to a few."""
    geometry = scan.geometry
    height = min(geometry.rows, max(geometry.cols // _BAND_ASPECT, 1))
    sample = scan.projections[:: max(len(geometry) // 8, 1), :, :: max(geometry.cols // 128, 1)]
    contrast = np.convolve(sample.std(2).mean(0), np.ones(height), "valid")
    first_rows = np.flatnonzero(contrast >= _SHOWS_OBJECT * contrast.max())

    central_row = (geometry.rows - 1) / 2
    if not geometry.is_parallel:
        central_row = geometry[0].project_points((0, 0, geometry.source[0, 2]))[1].item()
    first = int(first_rows[np.abs(first_rows + (height - 1) / 2 - central_row).argmin()])

    rows = min(height, _BAND_ROWS)
    height -= height % rows
    images = scan.projections[:, first : first + height].reshape(len(geometry), rows, -1, geometry.cols).mean(2)
    band = geometry.window(range(first, first + height), range(geometry.cols)).resized(rows, geometry.cols)
    return scan.views_alone(projections=images, geometry=band, grid=enclosing_grid(band, 1))


class Probe:
    """Rough reconstructions of a band of rows, from at most `views` views of `cols` pixels.

    Attributes:
        pixel: The width of its pixels, in the band's.
    """

    def __init__(self, band: Scan, cols: int, views: int) -> None:
        few = resize_detector(band.limit_views(views), band.geometry.rows, min(cols, band.geometry.cols))
        images = gaussian_filter1d(few.projections, _SMOOTHING, mode="nearest")
        self._scan = few.replace(projections=images)
        self._truncated_sides = find_truncated_sides(images)
        self.pixel = band.geometry.cols / few.geometry.cols

    def _geometry(self, column: float, reverse: bool) -> Geometry:
        geometry = self._scan.geometry.with_axis_column(rescale_column(column, self.pixel))
        return geometry.reversed() if reverse else geometry

    def misfit(self, column: float, reverse: bool, near: float | None = None) -> float:
        """The squared residual with the axis at a column of the band, on the grid that suits the column `near`."""
        framing = self._geometry(column if near is None else near, reverse)
        grid = grid_for_object(framing, self._truncated_sides)
        solver = Sart(self._scan.replace(geometry=self._geometry(column, reverse), grid=grid), _RELAXATION)
        return solver.relative_misfit(solver.solve(_SWEEPS)) ** 2 + 1e-8

    def best_column(self, start: float, reverse: bool) -> tuple[float, float] | None:
        """The column of the nearest minimum, and the misfit there. None if there is none nearby."""
        stride = _STRIDE * self.pixel
        misfits: dict[int, float] = {}
        position = 0
        while abs(position) <= _MOST_STRIDES:
            around = (position - 1, position, position + 1)
            for step in set(around) - misfits.keys():
                misfits[step] = self.misfit(start + step * stride, reverse, near=start)
            left, middle, right = (misfits[step] for step in around)
            if middle < min(left, right):
                offset, least = _parabola_minimum(left, middle, right)
                return start + (position + offset) * stride, least
            if left == right == middle:
                break
            position += 1 if right < left else -1
        return None


def _parabola_minimum(left: float, middle: float, right: float) -> tuple[float, float]:
    """Where it lies from the middle one of three evenly spaced values, and its value, which is kept well above 0."""
    slope = (right - left) / 2
    curvature = left + right - 2 * middle
    return -slope / curvature, max(middle - slope**2 / curvature / 2, middle / 4)
