"""Finds what air reads, which is 0 only if the beam's intensity was known, and subtracts it.

An edge of the detector sees air if it is faint and flat. An object that overhangs it gets thicker inwards. The
thresholds are judgements, checked on simulated scans with air, truncated objects and plates at their edges.
"""

import numpy as np

from xct.errors import XctError
from xct.geometry import Geometry
from xct.preprocess.base import subtract, with_unused_views
from xct.preprocess.detector_edges import edges_of, is_flat, sample_quantile, sample_views
from xct.scan import Scan

# The contrast is the range of the line integrals. A slope is the rise over one strip, as a share of that.
FLAT_SLOPE = 0.005
_FLAT_SLOPE_OF_COUNTS = 0.002
_FAINT = 0.5  # of the contrast
_SIDES_AGREE = 0.02  # of the contrast
_FLAT_FIELD_ERROR = 0.05  # flats are out by this much often enough
_FLAT_BEYOND_DOUBT = 0.001  # of the level: the rise allowed where the flats are out by more
_CLIPPED = 0.25  # of an edge's pixels are exactly 0, if noise was clipped there
_GLIMPSE = 0.08  # the faintest share of an edge, which may see air though the rest does not
_GLIMPSE_IS_FAINTER = 0.15  # of the contrast
_NEGLIGIBLE = 1e-3  # of the highest line integral
_FEWEST_VIEWS = 5  # from which a plate can be told
_PLATE_EXPLAINS = 0.5  # of the scatter of the edges' level is left, at most, if it is a plate's


def measure_air_level(
    images: np.ndarray, floor: float = 0.0, is_known: bool = False, share: float = 1.0, slope: float = FLAT_SLOPE
) -> float | None:
    """The level of line integrals [view, row, col] at the detector's left or right edge. None if neither sees air.

    Args:
        floor: The level from which faintness is judged.
        is_known: Air should read 0, so an edge that reads far more must be flat beyond doubt.
        share: Judge only this faintest part of the edge.
        slope: What counts as flat.
    """
    top = sample_quantile(images, 0.999)
    levels = []
    for edge in edges_of(sample_views(images)):
        depth = edge.outer + edge.inner
        faintest = depth <= np.quantile(depth, share)
        level = float(np.median(edge.outer[faintest]))
        is_suspect = is_known and level > _FLAT_FIELD_ERROR
        allowed_rise = _FLAT_BEYOND_DOUBT * level if is_suspect else slope * (top - level)
        is_faint = level - floor < _FAINT * (top - floor)
        if is_faint and is_flat((edge.inner - edge.outer)[faintest], allowed_rise):
            # Noise that was clipped at zero has a positive mean, and no offset.
            is_clipped = edge.pixels.min() == 0 and (edge.pixels == 0).mean() > _CLIPPED
            levels.append(0.0 if is_clipped else level)
    if not levels:
        return None
    return float(np.mean(levels)) if np.ptp(levels) < _SIDES_AGREE * (top - floor) else min(levels)


def measure_air_level_of_counts(images: np.ndarray, is_known: bool) -> float | None:
    """As `measure_air_level`, for the logarithm of counts. If nothing else tells, a glimpse of air will do."""
    floor = sample_quantile(images, 0.005)
    level = measure_air_level(images, floor, is_known, slope=_FLAT_SLOPE_OF_COUNTS)
    if is_known:
        return level
    glimpse = measure_air_level(images, floor, share=_GLIMPSE, slope=_FLAT_SLOPE_OF_COUNTS)
    if level is None or glimpse is None:
        return glimpse if level is None else level
    contrast = sample_quantile(images, 0.999) - floor
    return glimpse if level - glimpse > _GLIMPSE_IS_FAINTER * contrast else level


def _median_deviation(values: np.ndarray) -> np.ndarray:
    return np.median(np.abs(values - np.median(values, -1, keepdims=True)), -1)


def _follows_a_plate(images: np.ndarray, angles: np.ndarray) -> bool:
    """Whether the level at the edges changes from view to view as the path through a turning plate does."""
    edges = edges_of(images)
    if not edges or len(images) < _FEWEST_VIEWS:
        return False
    levels = np.median(np.mean([edge.outer for edge in edges], 0), 1)
    if not levels.min() > 0:
        return False
    normals = np.radians(np.arange(0, 180, 0.5))[:, None]
    cosines = np.maximum(np.abs(np.cos(angles - normals)), 1e-3)
    log_thickness = np.log(levels * cosines)  # [normal, view]: constant for the plate's true normal
    return bool(_median_deviation(log_thickness).min() < _PLATE_EXPLAINS * _median_deviation(np.log(levels)))


def _is_negligible(images: np.ndarray, level: float) -> bool:
    return not level or abs(level) < _NEGLIGIBLE * images.max()


def is_a_plate(scan: Scan, level: float) -> bool:
    """Whether flat edges that read this level see matter, and not a beam that was weaker than in the flats."""
    return edges_see_a_plate(scan.projections, scan.geometry, level)


def edges_see_a_plate(images: np.ndarray, geometry: Geometry, level: float) -> bool:
    """Only an object that turns about an upright axis shows it. Seen at a slant, a plate reads alike in every view."""
    if level < 0 or _is_negligible(images, level):
        return False
    if not (geometry.is_circular or geometry.is_helical):
        return True
    return _follows_a_plate(images, geometry.angles)


def note_on_plate(level: float) -> str:
    return f"The edges of the views read {level:.3g}, and were taken for matter, not air."


@with_unused_views
def subtract_air_level(scan: Scan, level: float | None = None, in_place: bool = False) -> Scan:
    """Make air read 0. Default `level`: what the edges read, if they see air."""
    if level is None:
        level = measure_air_level(scan.projections) or 0.0
        if is_a_plate(scan, level):
            return scan.replace(note_on_plate(level))
    if not np.isfinite(level):
        raise XctError(f"The air level is {level}. Give a finite number.")
    if _is_negligible(scan.projections, level):
        return scan
    return subtract(scan, np.float32(level), f"Subtracted an air level of {level:.3g}.", in_place)
