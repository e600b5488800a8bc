"""Finds a circular scan's centre and sense of rotation, and decides whether the views are sure enough of them.

Misfits here are squared, as shares of the signal's square. The thresholds are judgements, checked on simulated scans
with a misplaced axis and on measured ones: a tooth in a parallel beam, and a walnut in a cone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xct.preprocess.calibration.estimate import can_calibrate, misfit_once_aligned
from xct.preprocess.centre_of_rotation.opposite_rays import guess_from_opposite_rays, has_opposite_rays
from xct.preprocess.centre_of_rotation.probe import Probe, central_band
from xct.scan import Scan

SEARCH_VIEWS = 36
_FEWEST_VIEWS = 5
_FEWEST_COLS = 16

# Columns of a probe. With many more unknowns than measurements, a wrong geometry could be fitted too.
_COLS_A_VIEW = 2.5
_COLS = (16, 56)
_FINE_COLS_A_VIEW = 8
_MOST_FINE_COLS = 192
_COARSE_PIXEL = 3  # of the scan's: with larger pixels, a finer probe looks again

# How many times worse the scan's own value must fit, to be replaced.
_UNSTATED = 1.08
_STATED = 1.3
_LIMITED_ARC = 1.7  # over less than half a turn, beam hardening and scatter can pass for a wrong geometry
_OTHER_SENSE = 1.2
_STATED_SENSE = 2.0  # reversing mirrors the volume

_CHANCE = 1e-4  # what the few rows of a cone's probe may add to a misfit, whatever the sense
_UNSTEADY = 2e-4  # a misfit that jitter of a tenth of a pixel of the probe may cause
_DESPITE_SHIFTS = 1.5  # times, that the other sense must still fit better once the views are aligned
_BEYOND_DRIFT = 3.0  # times, that one sense must fit better for drift to be ruled out
_POOR = 0.01  # a misfit far above that of noise
_LEAST_SHIFT = {False: 0.2, True: 0.5}  # pixels, by whether the axis was stated


@dataclass(frozen=True)
class Finding:
    """The column of the centre of rotation, and whether to reverse the angles. None where the views do not tell."""

    column: float | None = None
    reverse: bool | None = None
    fits: bool = True  # whether even the best geometry explains the views


@dataclass(frozen=True)
class _Fit:
    """For one sense of rotation: the misfit at the scan's own column, the least misfit, and the column that has it."""

    at_own: float
    least: float
    column: float | None


def _with_unused_views(scan: Scan) -> Scan:
    """A scan that was thinned to very few views is searched with the help of those that were set aside."""
    unused = scan.unused
    if not unused or len(scan.geometry) >= SEARCH_VIEWS or unused.geometry.shape[1:] != scan.geometry.shape[1:]:
        return scan
    unused = unused.limit_views(SEARCH_VIEWS)
    geometry = scan.geometry.concatenate(unused.geometry)
    if not geometry.is_circular:
        return scan
    projections = np.concatenate([scan.projections, unused.projections])
    return scan.views_alone(projections=projections, geometry=geometry, per_view={})


class _Search:
    """Measures how well each geometry fits a band of a scan's rows."""

    def __init__(self, scan: Scan, guesses: Sequence[float]) -> None:
        self.views = len(scan.geometry)
        self.own_column = scan.geometry.axis_column
        self.has_half_turn = has_opposite_rays(scan)
        self._band = central_band(scan)
        self._guesses = guesses
        self.probe = Probe(self._band, int(np.clip(_COLS_A_VIEW * self.views, *_COLS)), SEARCH_VIEWS)

    def needed_ratio(self, is_stated: bool) -> float:
        if not self.has_half_turn:
            return _LIMITED_ARC
        return _STATED if is_stated else _UNSTATED

    def fit(self, reverse: bool, move_axis: bool) -> _Fit:
        at_own = self.probe.misfit(self.own_column, reverse)
        found = self.probe.best_column(self._best_start(at_own, reverse), reverse) if move_axis else None
        if found is None:
            return _Fit(at_own, at_own, None)
        column, misfit = found
        return _Fit(at_own, min(misfit, at_own), column)

    def _best_start(self, at_own: float, reverse: bool) -> float:
        guesses = list(self._guesses)
        if self.has_half_turn:
            band = self._band.replace(geometry=self._band.geometry.reversed()) if reverse else self._band
            if (guess := guess_from_opposite_rays(band)) is not None:
                guesses.insert(0, guess)
        misfits = {self.own_column: at_own}
        for column in guesses:
            if abs(column - self.own_column) > self.probe.pixel:
                misfits[column] = self.probe.misfit(column, reverse)
        return min(misfits, key=misfits.__getitem__)

    def refine(self, fit: _Fit, reverse: bool, needed_ratio: float) -> _Fit:
        """Look again with finer pixels. They also judge a gain that the coarse ones left in doubt."""
        assert fit.column is not None
        fine = Probe(self._band, min(_FINE_COLS_A_VIEW * self.views, _MOST_FINE_COLS), SEARCH_VIEWS)
        found = fine.best_column(fit.column, reverse)
        if found is None:
            return fit
        column, misfit = found
        if fit.at_own < needed_ratio * fit.least:
            return _Fit(fine.misfit(self.own_column, reverse, near=column), misfit, column)
        return _Fit(fit.at_own, fit.least, column)


def _decide_sense(kept: _Fit, reversed_: _Fit, needed_ratio: float, chance: float) -> bool | None:
    if kept.least - chance > needed_ratio * reversed_.least:
        return True
    if reversed_.least - chance > _OTHER_SENSE * kept.least:
        return False
    return None


def _may_be_drift(kept: _Fit, reversed_: _Fit, reverse: bool | None) -> bool:
    """Shifts of the views can mimic the other sense of rotation, or hide it. They then leave a misfit under both."""
    worse, better = sorted((kept.least, reversed_.least), reverse=True)
    return reverse is True or (better > _UNSTEADY and worse < _BEYOND_DRIFT * better)


def _once_aligned(scan: Scan, fit: _Fit, reverse: bool) -> _Fit:
    """The fit of a sense of rotation, if each view may be shifted."""
    geometry = scan.geometry if fit.column is None else scan.geometry.with_axis_column(fit.column)
    misfit = misfit_once_aligned(scan.views_alone(geometry=geometry.reversed() if reverse else geometry))
    return _Fit(misfit, misfit, fit.column)


def _decide_column(search: _Search, fit: _Fit, reverse: bool, is_stated: bool) -> float | None:
    """The best column if it is clearly better than the scan's own, that one if it is confirmed, and else None."""
    if fit.column is None:
        return None
    probe = search.probe
    needed_ratio = search.needed_ratio(is_stated)
    least_shift = _LEAST_SHIFT[is_stated]
    one_pixel_off = probe.misfit(fit.column + probe.pixel, reverse, near=fit.column)
    is_firm = fit.least < _POOR and one_pixel_off > search.needed_ratio(False) * fit.least

    if search.has_half_turn and abs(fit.column - search.own_column) > least_shift and probe.pixel > _COARSE_PIXEL:
        fit = search.refine(fit, reverse, needed_ratio)
    assert fit.column is not None
    shift = abs(fit.column - search.own_column)
    if shift > least_shift and fit.at_own > needed_ratio * fit.least:
        return fit.column
    return search.own_column if is_firm and shift < 1 else None


def search_geometry(
    scan: Scan, axis: bool, sense: bool, axis_stated: bool, sense_stated: bool, guesses: Sequence[float] = ()
) -> Finding:
    """Search for the `axis`, the `sense` or both. Where the views agree with the geometry, its own value is returned.

    Args:
        guesses: More columns to start from.
    """
    scan = _with_unused_views(scan)
    views = len(scan.geometry)
    shows_matter = scan.projections[:: max(views // 8, 1)].max() > 0
    if views < _FEWEST_VIEWS or scan.geometry.cols < _FEWEST_COLS or not shows_matter:
        return Finding()

    search = _Search(scan, guesses)
    fit = search.fit(reverse=False, move_axis=axis)
    reverse = None
    if sense:
        reversed_fit = search.fit(reverse=True, move_axis=axis)
        needed_ratio = _STATED_SENSE if sense_stated else max(search.needed_ratio(False), _OTHER_SENSE)
        chance = _CHANCE if scan.geometry.rows > 1 else 0
        reverse = _decide_sense(fit, reversed_fit, needed_ratio, chance)
        if _may_be_drift(fit, reversed_fit, reverse) and can_calibrate(scan.geometry):
            kept, other = (_once_aligned(scan, *each) for each in ((fit, False), (reversed_fit, True)))
            reverse = _decide_sense(kept, other, _DESPITE_SHIFTS if reverse else _STATED_SENSE, chance=0)
        if reverse:
            fit = reversed_fit
    return Finding(_decide_column(search, fit, bool(reverse), axis_stated), reverse, fits=fit.least < _POOR)
