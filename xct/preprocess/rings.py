"""Suppresses ring artefacts, which come from stripes in the sinogram: pixels that read high or low in every view."""

import numpy as np
from scipy.ndimage import maximum_filter, median_filter, minimum_filter

from xct.geometry.view_selection import measure_arc
from xct.preprocess.base import subtract, with_unused_views
from xct.scan import Scan
from xct.solvers.noise import estimate_noise

_SPAN = 7  # columns. Stripes under half as wide are found; a longer span takes in the object too
_SAMPLE_VIEWS = 128
# Judgements, checked on simulated stripes, wires and tubes
_FEWEST_VIEWS = 20
_LEAST_ARC = np.radians(165)  # Over less, an edge of the object can stand still in the views.
_HALF_VIEWS = 32
_JUDGED_ROWS = 48
_LEAST_CORRELATION = 0.5  # between the stripes of the scan's two halves
_LEAST_STRIPES = 0.3  # of the noise. Fainter ones draw no rings that can be seen.
_MIRROR_TOLERANCE = 3  # pixels


def measure_stripes(images: np.ndarray) -> np.ndarray:
    """Each pixel's lasting error [row, col], from line integrals [view, row, col].

    A step from one column to the next that most views share is the detector's. The edge of a centred cylinder is
    shared too, but it does not step back, so the last median keeps it.
    """
    sample = images[:: max(len(images) // _SAMPLE_VIEWS, 1)]
    steps = np.array([np.median(np.diff(sinogram, axis=1), 0) for sinogram in sample.swapaxes(0, 1)])
    steps -= median_filter(steps, (1, _SPAN), mode="nearest")
    profile = np.pad(steps.cumsum(1), ((0, 0), (1, 0)))
    return profile - median_filter(profile, (1, _SPAN), mode="mirror")


@with_unused_views
def suppress_rings(scan: Scan, in_place: bool = False) -> Scan:
    """Subtract the sinogram's stripes."""
    return _subtract_stripes(scan, measure_stripes(scan.projections), in_place)


def _without_mirrored(stripes: np.ndarray, axis_column: float) -> np.ndarray:
    """Less those that have a twin across the axis, as a tube centred on it or a wire along it does."""
    mirrored_columns = np.rint(2 * axis_column - np.arange(stripes.shape[1])).astype(int)
    has_twin = (mirrored_columns >= 0) & (mirrored_columns < stripes.shape[1])
    twins = stripes.take(mirrored_columns, 1, mode="clip") * has_twin
    nearby = (1, _MIRROR_TOLERANCE)
    strongest_twin = np.where(stripes > 0, maximum_filter(twins, nearby), -minimum_filter(twins, nearby))
    return np.where(strongest_twin > np.abs(stripes) / 2, 0, stripes)


@with_unused_views
def suppress_evident_rings(scan: Scan, in_place: bool = False) -> Scan:
    """Subtract the stripes that both halves of a circular scan show, and that no part of the object could cause."""
    geometry = scan.geometry
    if not geometry.is_circular or len(geometry) < _FEWEST_VIEWS:
        return scan
    along_arc, _ = measure_arc(geometry.angles)
    if np.ptp(along_arc) < _LEAST_ARC:
        return scan
    halves = np.array_split(np.argsort(along_arc), 2)
    halves = [half[:: max(len(half) // _HALF_VIEWS, 1)] for half in halves]
    middle = slice(max(geometry.rows - _JUDGED_ROWS, 0) // 2, (geometry.rows + _JUDGED_ROWS) // 2)
    first, second = (measure_stripes(scan.projections[half, middle]) for half in halves)
    first, second = (_without_mirrored(stripes, geometry.axis_column) for stripes in (first, second))
    shared = float(np.mean(first * second))
    faintest = _LEAST_STRIPES * estimate_noise(scan.projections[halves[0], middle])
    if shared <= max(_LEAST_CORRELATION * first.std() * second.std(), faintest**2):
        return scan
    stripes = _without_mirrored(measure_stripes(scan.projections), geometry.axis_column)
    return _subtract_stripes(scan, stripes, in_place)


def _subtract_stripes(scan: Scan, stripes: np.ndarray, in_place: bool) -> Scan:
    return subtract(scan, stripes, f"Suppressed rings: the stripes measured {stripes.std():.2g} on average.", in_place)
