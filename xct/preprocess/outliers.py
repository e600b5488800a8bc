"""Removes outliers that show in one view alone: zingers, which are bright, and dropouts, which are dark.

A wire or a crack is a line and no spot, and a pore or a particle comes back in the next view, so they stay. The
thresholds are judgements, checked on simulated zingers, wires, pores and particles, and on two neutron scans.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from xct.geometry import Geometry
from xct.io.frames import Frames
from xct.preprocess.bad_pixels import SAMPLE_VIEWS
from xct.preprocess.base import HIGHEST_LINE_INTEGRAL, with_unused_views
from xct.scan import Scan
from xct.solvers.noise import NoiseCurve

BRIGHT = -1
DARK = 1

# A pixel is compared with 5×5 others, `stride` apart. A line through it runs through four of them.
_REACH = 2
_REACH_IN_A_ROW = 4
_LARGE_STRIDE = 3  # for spots up to about six pixels wide

# What is natural
_SIGMAS = 4.0  # of the noise
_TEXTURE = 1.0  # times the spread of the neighbours
_ONE_PIXEL = 3.0  # of matter adds the highest line integral times this over the columns, if the object fills a third
_EVIDENT = 8.0  # times that: no pore is so bright
_DEAD = 3.0  # in -ln(I / I0): one pixel of matter does not stop 95 % of the beam and spare the next

# How far a particle's image may move to the next view: half the detector's width for each radian, and along the axis
# by jitter and by the change in magnification.
_JITTER = 3.0  # pixels
_CHANGE_IN_HEIGHT = 0.15  # of the detector's, for each radian
_SAME_PARTICLE = 0.3  # of its contrast, which it keeps wherever it falls between pixels


class _Spots(NamedTuple):
    """Pixels that stand out from a `background`.

    Attributes:
        excess: Over all but a few of the neighbours. `limit` is the most that is natural.
        prominence: By which a spot is known again in another view.
    """

    rows: np.ndarray
    cols: np.ndarray
    background: np.ndarray
    noise: np.ndarray
    excess: np.ndarray
    limit: np.ndarray
    prominence: np.ndarray


class OutlierFilter:
    """For line integrals [row, col] like those of a `sample` [view, row, col].

    Attributes:
        removed: How many pixels it has found to be outliers.
    """

    def __init__(self, sample: np.ndarray) -> None:
        self.removed = 0
        self._noise = NoiseCurve.measure(sample)
        rows, cols = sample.shape[1:]
        self._one_pixel = _ONE_PIXEL * max(float(np.quantile(sample[..., ::2], 0.999)), 0) / cols
        self._has_rows = rows > 2 * _REACH
        reach = _REACH if self._has_rows else _REACH_IN_A_ROW
        steps = np.arange(-reach, reach + 1)
        down, across = np.meshgrid(steps if self._has_rows else 0, steps)
        is_neighbour = (down != 0) | (across != 0)
        self._down = down[is_neighbour]
        self._across = across[is_neighbour]
        self._is_adjacent = np.maximum(np.abs(self._down), np.abs(self._across)) <= reach // 2

    def remove_evident(self, image: np.ndarray) -> None:
        """In place, those that one view is enough to tell: strong zingers, and pixels that read next to nothing."""
        bright = self._find_spots(image, BRIGHT)
        is_evident = self._is_brighter_than_air(image, bright)
        if self._has_rows:  # in one row, a crack that lies along the rays looks the same
            is_evident |= bright.excess > bright.limit + _EVIDENT * self._one_pixel
        self._replace(image, bright, is_evident & (bright.excess > bright.limit))
        if _DEAD < image.max() < HIGHEST_LINE_INTEGRAL:
            dark = self._find_spots(image, DARK)
            self._replace(image, dark, dark.excess > dark.limit + _DEAD)

    def remove_transient(self, images: np.ndarray, geometry: Geometry) -> None:
        """In place, the spots in views [view, row, col] that the neighbouring views do not show."""
        self._remove_transient(images, geometry, DARK, stride=1)
        if self._has_rows:
            self._remove_transient(images, geometry, BRIGHT, stride=1)
        if geometry.rows > _REACH * _LARGE_STRIDE:
            self._remove_transient(images, geometry, BRIGHT, _LARGE_STRIDE)

    def _remove_transient(self, images: np.ndarray, geometry: Geometry, sign: int, stride: int) -> None:
        spots = [self._find_spots(image, sign, stride) for image in images]
        angles = geometry.angles
        order = np.argsort(angles)
        for place, view in enumerate(order):
            own = spots[view]
            stands_out = own.excess > own.limit
            if not stands_out.any():
                continue
            returns = []
            for other in (order[place - 1], order[(place + 1) % len(order)]):
                turn = abs(np.angle(np.exp(1j * (angles[other] - angles[view]))))
                reach = _JITTER + turn * np.array([_CHANGE_IN_HEIGHT * geometry.rows, geometry.cols / 2])
                returns.append(_comes_back(own, spots[other], reach))
            # Zingers can be so many that one lies near another by chance.
            is_real = np.any(returns, 0) if sign == DARK else np.all(returns, 0)
            is_real &= ~self._is_brighter_than_air(images[view], own)
            self._replace(images[view], own, stands_out & ~is_real, with_halo=stride > 1)

    def _find_spots(self, image: np.ndarray, sign: int, stride: int = 1) -> _Spots:
        """Candidates that are BRIGHT or DARK."""
        one_pixel = stride * self._one_pixel
        rows, cols = _beyond_both_sides(image, sign, _REACH * stride, one_pixel + _SIGMAS * self._noise.least)
        around = image[_neighbours(rows, cols, stride * self._down, stride * self._across, image.shape)]
        ranked = np.sort(sign * around, 1)
        median = ranked[:, len(self._down) // 2]
        rival = ranked[:, -2 * _REACH if self._has_rows else -2]
        noise = self._noise(sign * median)
        limit = one_pixel + _SIGMAS * noise + _TEXTURE * (rival - median)
        background = np.median(around[:, self._is_adjacent], 1)
        values = sign * image[rows, cols]
        # A bead's excess depends on where it falls between pixels. Any gap between two parts would pass for a pore.
        prominence = values - (median if sign == DARK else rival)
        return _Spots(rows, cols, background, noise, values - rival, limit, prominence)

    def _is_brighter_than_air(self, image: np.ndarray, spots: _Spots) -> np.ndarray:
        return image[spots.rows, spots.cols] < np.minimum(spots.background, 0) - spots.limit

    def _replace(self, image: np.ndarray, spots: _Spots, chosen: np.ndarray, with_halo: bool = False) -> None:
        rows = spots.rows[chosen]
        cols = spots.cols[chosen]
        image[rows, cols] = spots.background[chosen]
        self.removed += len(rows)
        if with_halo:  # a large zinger fades into its surroundings
            halo = _neighbours(rows, cols, self._down, self._across, image.shape)
            np.maximum.at(image, halo, (spots.background - 2 * spots.noise)[chosen, None])


def _beyond_both_sides(image: np.ndarray, sign: int, distance: int, margin: float) -> tuple[np.ndarray, ...]:
    """A quick pass: the rows and columns of the pixels that stand out from those so far to their left and right."""
    padded = np.pad(image, ((0, 0), (distance, distance)), "reflect")
    left = padded[:, : -2 * distance]
    right = padded[:, 2 * distance :]
    if sign == DARK:
        return np.nonzero(image - np.maximum(left, right) > margin)
    return np.nonzero(np.minimum(left, right) - image > margin)


def _neighbours(
    rows: np.ndarray, cols: np.ndarray, down: np.ndarray, across: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, ...]:
    """Indices [pixel, neighbour], reflected at the image's edges."""
    pairs = zip((rows[:, None] + down, cols[:, None] + across), np.subtract(shape, 1), strict=True)
    return tuple(np.abs(last - np.abs(last - np.abs(indices))).clip(max=last) for indices, last in pairs)


def _comes_back(spots: _Spots, later: _Spots, reach: np.ndarray) -> np.ndarray:
    """Whether each spot has one like it in another view, within so many rows and columns."""
    tree = KDTree(np.stack([later.rows, later.cols], 1) / reach)
    nearby = tree.query_ball_point(np.stack([spots.rows, spots.cols], 1) / reach, 1, p=np.inf)
    return np.array([later.prominence[near].max(initial=0) for near in nearby]) > _SAME_PARTICLE * spots.prominence


def remove_transient_spots(scan: Scan, found_before: int = 0) -> Scan:
    """The second half of `remove_outliers`. It overwrites the scan's projections."""
    outliers = OutlierFilter(Frames.of(scan.projections).sample(SAMPLE_VIEWS))
    outliers.remove_transient(scan.projections, scan.geometry)
    count = found_before + outliers.removed
    return scan.replace(f"Removed zingers and other outliers from {count:,} of the pixels." if count else "")


@with_unused_views
def remove_outliers(scan: Scan) -> Scan:
    """Replace zingers and dropouts by the median of their neighbours."""
    scan = scan.replace(projections=scan.projections.copy())
    outliers = OutlierFilter(Frames.of(scan.projections).sample(SAMPLE_VIEWS))
    for image in scan.projections:
        outliers.remove_evident(image)
    return remove_transient_spots(scan, outliers.removed)
