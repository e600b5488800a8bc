"""The flaws of a scanner that calibration knows, and how they are taken out of views."""

from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np
from torch import Tensor

from xct.geometry import Geometry
from xct.preprocess.calibration.linearisation import Linearisation
from xct.preprocess.calibration.misalignment import Misalignment, resample
from xct.scan import Scan

SPECTRAL = ("broad_spectrum", "narrow_spectrum", "hard_tail")
GEOMETRIC = tuple(each.name for each in fields(Misalignment))


def measure_turn(scan: Scan) -> np.ndarray:
    """Each view's angle from the first that was taken, in radians."""
    order = np.argsort(scan.per_view.get("number", np.arange(len(scan.geometry))))
    turned = np.empty(len(order))
    turned[order] = np.unwrap(scan.geometry.angles[order])
    return turned - turned[order[0]]


@dataclass(frozen=True)
class Flaws:
    """Of some views.

    Attributes:
        shifts: [view, 2], by which each view's detector was displaced, in columns and rows.
        turned: Each view's stated angle from the scan's first, in radians.
        ceiling: The highest line integral that the linearisation was fitted to.
        gain: By which the linearised views are multiplied.
    """

    shifts: np.ndarray
    turned: np.ndarray
    ceiling: float = np.inf
    misalignment: Misalignment = field(default_factory=Misalignment)
    linearisation: Linearisation = field(default_factory=Linearisation)
    gain: float = 1.0

    @classmethod
    def none(cls, scan: Scan) -> Self:
        return cls(np.zeros((len(scan.geometry), 2)), measure_turn(scan))

    @property
    def parameters(self) -> dict[str, float]:
        """Those that all the views share, by name."""
        return vars(self.misalignment) | vars(self.linearisation)

    def with_parameters(self, values: dict[str, float]) -> Self:
        geometric = {name: value for name, value in values.items() if name in GEOMETRIC}
        others = {name: value for name, value in values.items() if name not in GEOMETRIC}
        misalignment = replace(self.misalignment, **geometric)
        return replace(self, misalignment=misalignment, linearisation=replace(self.linearisation, **others))

    def with_shifts(self, shifts: np.ndarray) -> Self:
        return replace(self, shifts=shifts)

    def select(self, views: np.ndarray | slice) -> Self:
        return replace(self, shifts=self.shifts[views], turned=self.turned[views])

    def corrected_geometry(self, stated: Geometry) -> Geometry:
        return self.misalignment.corrected_geometry(stated, self.turned)

    def linearise(self, images: Tensor) -> Tensor:
        linearised = self.linearisation.apply(images, self.ceiling)
        return linearised if self.gain == 1 else linearised * self.gain

    def at_effective_energy(self, images: Tensor) -> Self:
        """With the gain under which the hardening that was measured leaves the sum of some views as it was.

        The views hardly tell the attenuation of the unfiltered spectrum, as that rests on the thinnest paths alone.
        """
        unhardened = self.with_parameters(dict.fromkeys(SPECTRAL, 0.0))
        return replace(self, gain=float(unhardened.linearise(images).sum() / self.linearise(images).sum()))

    def align(self, images: Tensor, stated: Geometry, sharp: bool = True) -> Tensor:
        """Views [view, row, col] as the corrected geometry's detector would have read them.

        They may have larger pixels than `stated`, in whose pixels the shifts are.
        """
        if stated.is_upright and not (self.shifts.any() or self.misalignment.roll or self.misalignment.tilt):
            return images
        rows, cols = images.shape[1:]
        actual = self.misalignment.actual_geometry(stated, self.turned, self.shifts)
        return resample(images, actual.resized(rows, cols), self.corrected_geometry(stated).resized(rows, cols), sharp)
