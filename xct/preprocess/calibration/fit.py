"""Finds the flaws that make a scan's views consistent, by Gauss-Newton steps with variable projection.

The volume and the views' shifts are eliminated from each step, so it sees only the part of a flaw that neither could
stand for. The constants were chosen on simulated scans of a shell, a block of bone, a skull and a fly.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from xct.preprocess.calibration.coarse_views import CoarseViews
from xct.preprocess.calibration.consistency import ConsistencyModel, squared_norm
from xct.preprocess.calibration.flaws import GEOMETRIC, Flaws
from xct.preprocess.calibration.linearisation import term
from xct.preprocess.calibration.selection import Group, LinearModel
from xct.preprocess.enclosing_grid import find_truncated_sides, grid_for_object
from xct.scan import Scan

_ITERATIONS = 30  # of conjugate gradients, for each solve
_DERIVATIVE_ITERATIONS = 20
_MOST_ROUNDS = 8
_MATCHING_ROUNDS = 4
_FINITE_DIFFERENCE = 3e-3

# How far a round moved the views, in coarse pixels.
_SETTLED = 0.01
_RESTART = 0.02  # A volume that was fitted to inconsistent views keeps their errors for long, so it is solved anew.
_NOT_LINEAR = 0.3  # the derivatives are taken again

_LARGEST_MISALIGNMENT = 0.15  # radians, or share of the arc
_LARGEST_PARALLEL_TILT = 0.034  # radians. Beyond 2° the scan is laminography, which `fdk` refuses.
_LARGEST_CORRECTION = 1.5  # that stray light adds to a line integral: 78 % of what was measured
_LARGEST_HARDENING = 1.0  # of p²: half the variance of attenuation over the spectrum, relative to its squared mean
_LARGEST_DARK_LEVEL = 0.15  # of the open beam
# Times the squared residual, that the shifts must explain. Half a pixel of jitter gives over 100. Steady scans of a
# plate over 90°, of a wide box and of beads smaller than a coarse pixel reached 2.4.
_SHIFTS_SUPPORTED = 4.0


@dataclass(frozen=True)
class _Derivative:
    """With respect to a parameter.

    Attributes:
        spectra: Of the residual, less `gain` times the views.
        air: Of the unevenness of the views' air.
        volume, unexplained: The part of that which a volume can stand for, and the rest.
    """

    spectra: Tensor
    gain: float
    air: Tensor
    volume: Tensor
    unexplained: Tensor


class Fit:
    """Estimates the flaws of some views, on a detector of `columns` columns.

    Args:
        known: The flaws to start from. Parameters outside `groups` keep their values, and a group that has some
            is only refined.
        moves: Whether the views' shifts are sought across the detector, and down it.

    Attributes:
        flaws: The estimate so far.
        misfit: The squared residual that it leaves, as a share of the views'.
    """

    def __init__(self, scan: Scan, known: Flaws, groups: Sequence[Group], moves: Sequence[bool], columns: int) -> None:
        self._views = CoarseViews(scan, columns)
        self._groups = groups
        self._confirmed = [group for group in groups if any(known.parameters[name] for name in group)]
        self._names = [name for group in groups for name in group]
        self._moves = torch.tensor([*moves, True, True])[:, None]
        self.flaws = replace(known, ceiling=float(self._views.images.max()))
        self.misfit = np.inf

        geometry = self._views.geometry(known)
        sides = find_truncated_sides(self._views.shrink(self._views.images).numpy())
        self._model = ConsistencyModel(geometry, grid_for_object(geometry, sides))
        self._volume = torch.zeros(self._model.grid.shape)

    def run(self, most_rounds: int = _MOST_ROUNDS) -> Flaws:
        """Iterate until the estimate settles."""
        change = moved = np.inf
        for _ in range(most_rounds):
            self._measured = self._measure(self._views, self.flaws)
            if moved > _NOT_LINEAR:
                self._is_air, is_empty = self._views.find_air(self._views.aligned(self.flaws))
                self._model.restrict_to_hull(is_empty)
            if moved > _NOT_LINEAR or change > _RESTART:
                self._volume.zero_()
            update, residual = self._model.explain(self._measured - self._model.predict(self._volume), _ITERATIONS)
            self._volume += update
            if moved > _NOT_LINEAR:
                derivatives = [self._differentiate(name) for name in self._names]
                moved = 0

            before = self.flaws
            self._step(residual, derivatives)
            change = self._distance_from(before)
            moved += change
            if change < _SETTLED:
                break
        return self.flaws

    def supports_shifts(self) -> bool:
        """Whether the views fit clearly worse without their shifts, whatever the volume."""
        model = self._model
        derivatives = self._view_derivatives
        effect = (torch.from_numpy(self.flaws.shifts).float()[..., None] * derivatives[:, :2]).sum(1)
        needed = _SHIFTS_SUPPORTED * self.misfit * squared_norm(self._measured * model.low_pass)
        if squared_norm(effect * model.low_pass) <= needed:
            return False
        model.set_view_derivatives(derivatives[:, 2:])
        return squared_norm(model.explain(effect, _ITERATIONS)[1] * model.low_pass) > needed

    def match(self, scan: Scan, start: Flaws) -> np.ndarray:
        """The shifts of other views of the scan, by projection matching with the volume that was fitted."""
        views = CoarseViews(scan, self._views.shape[1])
        self._model.set_geometry(views.geometry(start))
        predicted = self._model.predict(self._volume)
        flaws = start
        for _ in range(_MATCHING_ROUNDS):
            update = self._model.fit_view_parameters(self._measure(views, flaws) - predicted)[:, :2].numpy()
            flaws = flaws.with_shifts(flaws.shifts + update)
            if np.abs(update / views.pixel).max() < _RESTART:
                break
        return flaws.shifts

    def _measure(self, views: CoarseViews, flaws: Flaws) -> Tensor:
        """The spectra of views without these flaws. The model is set up for them."""
        model = self._model
        corrected = self._corrected = views.corrected(flaws)
        self._view_derivatives = model.spectra(views.view_derivatives(corrected)) * self._moves
        model.set_geometry(views.geometry(flaws))
        model.set_view_derivatives(self._view_derivatives)
        return model.spectra(views.shrink(corrected))

    def _differentiate(self, name: str) -> _Derivative:
        gain = 0.0
        air = torch.zeros(int(self._is_air.sum()))
        if name in GEOMETRIC:
            spectra = self._effect_of_nudge(name) / _FINITE_DIFFERENCE
        else:
            images = self._views.aligned(self.flaws).clamp(0, self.flaws.ceiling)
            added = term(images, name)
            air = self._views.unevenness(added, self._is_air)
            spectra = self._model.spectra(self._views.shrink(added))
            # The solve's own error grows with the views' fine detail. Unless that is held fixed, any smooth term
            # would seem to help.
            detail = self._measured * self._model.squared_frequencies**4
            gain = float((spectra * detail).sum() / (self._measured * detail).sum())
            spectra -= gain * self._measured
        volume, unexplained = self._model.explain(spectra, _DERIVATIVE_ITERATIONS)
        if name not in GEOMETRIC:  # what all the views share could as well be a round part of the object
            unexplained -= unexplained.mean(0)
        return _Derivative(spectra, gain, air, volume, unexplained)

    def _effect_of_nudge(self, name: str) -> Tensor:
        """On the residual. Roll moves the views, and the other misalignments move the rays."""
        model = self._model
        nudged = self.flaws.with_parameters({name: self.flaws.parameters[name] + _FINITE_DIFFERENCE})
        if name == "roll":
            return model.spectra(self._views.shrink(self._views.corrected(nudged))) - self._measured
        model.set_geometry(self._views.geometry(nudged))
        predicted = model.predict(self._volume)
        model.set_geometry(self._views.geometry(self.flaws))
        return model.predict(self._volume) - predicted

    def _bounds(self, name: str) -> tuple[float, float]:
        if name == "tilt" and self._views.stated.is_parallel:
            return -_LARGEST_PARALLEL_TILT, _LARGEST_PARALLEL_TILT
        if name in GEOMETRIC:
            return -_LARGEST_MISALIGNMENT, _LARGEST_MISALIGNMENT
        if name in ("hard_tail", "scatter", "dark_level"):
            largest_term = float(term(self._views.images[::4].clamp(min=0), name).max())
            most = _LARGEST_CORRECTION / max(largest_term, 1)
            return 0, min(most, _LARGEST_DARK_LEVEL) if name == "dark_level" else most
        return 0, _LARGEST_HARDENING

    def _linear_model(self, residual: Tensor, derivatives: list[_Derivative], current: np.ndarray) -> LinearModel:
        """From changes about the `current` values to the values themselves."""

        def columns(part: str, now: Tensor) -> Tensor:
            changes = [getattr(derivative, part) for derivative in derivatives]
            at_zero = now - sum(value * change for value, change in zip(current.tolist(), changes, strict=True))
            return torch.stack([*changes, at_zero])

        residuals = (columns("unexplained", residual) * self._model.low_pass).flatten(1).double().T
        return LinearModel(
            self._names,
            residuals=torch.linalg.qr(residuals, mode="r")[1].numpy(),
            bounds=np.array([self._bounds(name) for name in self._names]),
            air=columns("air", self._views.unevenness(self._corrected, self._is_air)).double().T.numpy(),
            volumes=columns("volume", self._volume).numpy(),
        )

    def _step(self, residual: Tensor, derivatives: list[_Derivative]) -> None:
        model = self._model
        current = np.array([self.flaws.parameters[name] for name in self._names])
        linear = self._linear_model(residual, derivatives, current)
        values = linear.solve_supported(self._groups, self._confirmed)
        self.misfit = linear.misfit(values) / squared_norm(self._measured * model.low_pass)

        measured = self._measured.clone()
        gain = 1.0
        for change, derivative in zip((values - current).tolist(), derivatives, strict=True):
            measured += change * derivative.spectra
            self._volume += change * derivative.volume
            gain += change * derivative.gain
        update = model.fit_view_parameters(measured - model.predict(self._volume))[:, :2].numpy()
        self._volume *= gain

        shifts = _without_rigid_motion(self.flaws.shifts + update, self._views.stated.angles)
        parameters = dict(zip(self._names, values.tolist(), strict=True))
        self.flaws = self.flaws.with_parameters(parameters).with_shifts(shifts)

    def _distance_from(self, before: Flaws) -> float:
        """About how far the last step moved the views' content, in coarse pixels."""
        shifts = np.sqrt(np.square((self.flaws.shifts - before.shifts) / self._views.pixel).sum(1).mean())
        changes = {name: abs(value - before.parameters[name]) for name, value in self.flaws.parameters.items()}
        angle = max(changes["roll"], changes["tilt"], changes["arc_error"] * np.ptp(before.turned) / 2)
        sample = self._views.images[:: max(len(before.turned) // 4, 1)]
        old, new = (normalize(flaws.linearise(sample).flatten(), dim=0) for flaws in (before, self.flaws))
        values = float((new - old).norm())
        return float(shifts + angle * self._views.shape[1] / 4 + values / 2)


def _without_rigid_motion(shifts: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Shifts less the part that would only move the object."""
    basis = np.stack([np.cos(angles), np.sin(angles), np.ones_like(angles)], 1)
    amplitudes = np.linalg.lstsq(basis, shifts[:, 0], rcond=None)[0]
    sideways = shifts[:, 0] - basis[:, :2] @ amplitudes[:2]
    return np.stack([sideways, shifts[:, 1] - shifts[:, 1].mean()], 1)
