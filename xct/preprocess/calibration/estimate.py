"""Decides which flaws a scan can show, in which views and at what resolution to seek them, and which to keep."""

from dataclasses import replace

import numpy as np
import torch

from xct.errors import XctError
from xct.geometry import Geometry
from xct.geometry.view_selection import select_even_views
from xct.preprocess.base import HIGHEST_LINE_INTEGRAL
from xct.preprocess.calibration.fit import Fit
from xct.preprocess.calibration.flaws import Flaws
from xct.preprocess.calibration.linearisation import Linearisation
from xct.preprocess.calibration.selection import Group
from xct.scan import Scan
from xct.settings.calibration import CalibrationSettings

# Judgements that weigh time against accuracy
_FEWEST_VIEWS = 12
_FEWEST_PIXELS = 24  # along an axis of the detector, for a shift along it to show
_MOST_VIEWS = 64  # that are fitted together
_VIEWS_OF_A_LONG_SCAN = 48  # The rest are matched to their volume.
_MATCHED_AT_ONCE = 128
_COLUMNS = 32  # of the coarse views in which flaws are sought
_FINE_BINNING = 3.5  # of those in which they are then refined, within the next two limits
_COLUMNS_A_VIEW = 2
_MOST_COARSE_VOXELS = 52**3
_WORTH_REFINING = 1.25  # times the columns
_WIDE_DETECTOR = 200  # columns. Coarse views of it may hide a shift or a roll that matters.
_ROUNDS_TO_REFINE = 3
_ROUNDS_TO_COMPARE = 2
_SAMPLE_VIEWS = 8

# Less than this changes nothing that can be seen, and is not worth a resampling.
_LEAST_MOVEMENT = 0.08  # pixels
_LEAST_LINEARISATION = 0.02  # of the highest line integral
_LONGEST_TURN = 2.1 * np.pi  # over which an error in the arc is sought


def can_calibrate(geometry: Geometry) -> bool:
    return geometry.is_circular and len(geometry) >= _FEWEST_VIEWS and geometry.cols >= _FEWEST_PIXELS


def given_flaws(scan: Scan, settings: CalibrationSettings) -> Flaws:
    """Those that the user states."""
    if (settings.scatter or settings.dark_level) and scan.projections.max() > HIGHEST_LINE_INTEGRAL:
        raise XctError("--scatter and --dark-level need -ln(I / I0), and these views are far higher. Rescale them.")
    values = {
        "roll": np.radians(settings.roll or 0),
        "tilt": np.radians(settings.tilt or 0),
        "arc_error": (settings.arc_error or 0) / 100,
        "quadratic": settings.hardening or 0,
        "scatter": settings.scatter or 0,
        "dark_level": settings.dark_level or 0,
    }
    return Flaws.none(scan).with_parameters(values)


def _choose_groups(scan: Scan, settings: CalibrationSettings, turned: np.ndarray, moves_views: bool) -> list[Group]:
    """The parameters that the user has left open, and that the scan can show."""
    has_rows = scan.geometry.rows >= _FEWEST_PIXELS
    misalignments = {
        "roll": settings.roll is None and has_rows,
        "tilt": settings.tilt is None and has_rows,
        "arc_error": settings.arc_error is None and np.ptp(turned) < _LONGEST_TURN,
    }
    linearisation = {
        "broad_spectrum": settings.hardening is None,
        "narrow_spectrum": settings.hardening is None,
        "hard_tail": settings.hardening is None and settings.dark_level is not None,  # they differ only in scale
        "scatter": settings.scatter is None,
        "dark_level": settings.dark_level is None,
    }
    groups: list[Group] = [(name,) for name, is_open in misalignments.items() if is_open and moves_views]
    if scan.projections.max() < HIGHEST_LINE_INTEGRAL:
        groups.append(tuple(name for name, is_open in linearisation.items() if is_open))
    return list(filter(None, groups))


def _fine_columns(geometry: Geometry) -> int:
    affordable = (_MOST_COARSE_VOXELS * geometry.cols / geometry.rows) ** (1 / 3)
    return int(min(geometry.cols / _FINE_BINNING, affordable, _COLUMNS_A_VIEW * len(geometry)))


def _has_shifts(fit: Fit) -> bool:
    return bool(np.sqrt(np.square(fit.flaws.shifts).sum(1).mean()) > _LEAST_MOVEMENT and fit.supports_shifts())


def _fit_coarse_to_fine(scan: Scan, given: Flaws, groups: list[Group], moves: tuple[bool, bool]) -> tuple[Fit, bool]:
    """The finished fit, and whether the views support its shifts."""
    geometry = scan.geometry
    columns = min(_COLUMNS, _COLUMNS_A_VIEW * len(geometry))
    fit = Fit(scan, given, groups, moves, columns)
    found = fit.run()
    has_shifts = _has_shifts(fit)

    is_wide = geometry.cols >= _WIDE_DETECTOR
    present = [group for group in groups if any(found.parameters[name] for name in group)]
    if _fine_columns(geometry) < _WORTH_REFINING * columns or not (present or has_shifts or is_wide):
        return fit, has_shifts
    groups = [group for group in groups if group in present or (is_wide and group == ("roll",))]
    start = found if has_shifts else found.with_shifts(given.shifts)
    fit = Fit(scan, start, groups, moves, _fine_columns(geometry))
    fit.run(_ROUNDS_TO_REFINE)
    return fit, has_shifts or _has_shifts(fit)


def estimate_flaws(scan: Scan, settings: CalibrationSettings, moves_views: bool = True) -> Flaws:
    """The flaws that the user states, and those others that the views support. Some may be of the geometry."""
    given = given_flaws(scan, settings)
    geometry = scan.geometry
    if settings.calibrate is False or not can_calibrate(geometry):
        return given
    groups = _choose_groups(scan, settings, given.turned, moves_views)
    seeks_shifts = moves_views and settings.align_views
    if not (groups or seeks_shifts):
        return given

    is_long = len(geometry) > _MOST_VIEWS
    chosen = select_even_views(geometry, _VIEWS_OF_A_LONG_SCAN) if is_long else np.arange(len(geometry))
    moves = (seeks_shifts, seeks_shifts and geometry.rows >= _FEWEST_PIXELS)
    fit, has_shifts = _fit_coarse_to_fine(scan.select(chosen) if is_long else scan, given.select(chosen), groups, moves)
    found = fit.flaws

    flaws = replace(found, shifts=given.shifts, turned=given.turned)
    if has_shifts:
        flaws = flaws.with_shifts(_shifts_of_all_views(scan, fit, flaws, chosen) if is_long else found.shifts)
    flaws = _without_negligible(flaws, given, geometry)
    return flaws.at_effective_energy(torch.from_numpy(scan.limit_views(_SAMPLE_VIEWS).projections).clamp(min=0))


def misfit_once_aligned(scan: Scan) -> float:
    """The squared residual that is left after the views' shifts and the roll, as a share of the views'."""
    has_rows = scan.geometry.rows >= _FEWEST_PIXELS
    groups: list[Group] = [("roll",), ("narrow_spectrum",)] if has_rows else [("narrow_spectrum",)]
    fit = Fit(scan, Flaws.none(scan), groups, (True, has_rows), min(_COLUMNS, _COLUMNS_A_VIEW * len(scan.geometry)))
    fit.run(_ROUNDS_TO_COMPARE)
    return fit.misfit


def _shifts_of_all_views(scan: Scan, fit: Fit, flaws: Flaws, chosen: np.ndarray) -> np.ndarray:
    order = np.argsort(flaws.turned[chosen])
    guesses = [np.interp(flaws.turned, flaws.turned[chosen][order], shifts[order]) for shifts in fit.flaws.shifts.T]
    start = flaws.with_shifts(np.stack(guesses, 1))
    batches = [slice(first, first + _MATCHED_AT_ONCE) for first in range(0, len(scan.geometry), _MATCHED_AT_ONCE)]
    return np.concatenate([fit.match(scan.select(batch), start.select(batch)) for batch in batches])


def _without_negligible(flaws: Flaws, given: Flaws, geometry: Geometry) -> Flaws:
    radius = max(geometry.rows, geometry.cols) / 2
    movements = {"roll": radius, "tilt": radius, "arc_error": radius * np.ptp(flaws.turned)}
    values = flaws.parameters
    negligible = [name for name, pixels in movements.items() if abs(values[name]) * pixels < _LEAST_MOVEMENT]
    thickest = torch.full((1, 1, 1), flaws.ceiling)
    if float(flaws.linearise(thickest)) < (1 + _LEAST_LINEARISATION) * flaws.ceiling:
        negligible += vars(Linearisation())
    return flaws.with_parameters({name: given.parameters[name] for name in negligible})
