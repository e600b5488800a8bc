"""Line integrals, with the geometry that they were measured in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from xct.errors import XctError
from xct.geometry import Geometry
from xct.volume import Grid, Volume


@dataclass(init=False, eq=False)
class Scan:
    """What a method reconstructs.

    Attributes:
        projections: Line integrals -ln(I / I0), float32 [view, row, col].
        grid: Where to reconstruct. The default is the reference's grid, or else the geometry's.
        reference: The true volume, for scores. Methods never receive it.
        unused: Views kept for scores. Methods never receive them.
        notes: What was assumed or corrected on the way from the file.
    """

    projections: np.ndarray
    geometry: Geometry
    grid: Grid
    reference: Volume | None
    unused: "Scan | None"
    notes: tuple[str, ...]

    def __init__(
        self,
        projections: ArrayLike,
        geometry: Geometry,
        grid: Grid | None = None,
        reference: Volume | None = None,
        unused: "Scan | None" = None,
        notes: tuple[str, ...] = (),
    ) -> None:
        self.projections = np.require(projections, np.float32, ["C", "W", "E"])
        self.geometry, self.reference, self.unused, self.notes = geometry, reference, unused, notes
        if self.projections.shape != geometry.shape:
            raise XctError(
                f"The projections have shape {self.projections.shape} but the geometry has {geometry}. "
                "Give one image for each angle, ordered (view, row, column)."
            )
        for view, image in enumerate(self.projections):
            if not np.isfinite(image).all():
                raise XctError(
                    f"View {view} holds NaN or infinite values. Fill in dead pixels before taking the logarithm."
                )
        self.grid = grid or (reference.grid if reference else geometry.default_grid())
        geometry.check(self.grid)

    def but(self, note: str = "", **changes: Any) -> "Scan":
        """A copy with some attributes changed, and a note saying why."""
        return Scan(**{**vars(self), "notes": (*self.notes, note) if note else self.notes, **changes})

    def select(self, views: np.ndarray) -> "Scan":
        """Those views alone, on the same grid."""
        return Scan(self.projections[views], self.geometry[views], self.grid)

    def thinned(self, count: int) -> "Scan":
        """Keep `count` views, evenly spread by angle. Some of the others become `unused`."""
        total = len(self.geometry)
        if count > total:
            raise XctError(f"{count} views were asked for and the scan has {total}. Use --views {total} or fewer.")
        if count == total:
            return self
        kept = even_views(self.geometry, count)
        spare = np.setdiff1d(np.arange(total), kept)
        spare = spare[even_views(self.geometry[spare], min(len(spare), 50))]
        return self.but(
            f"Kept {count} of {total} views.",
            projections=self.projections[kept],
            geometry=self.geometry[kept],
            unused=self.unused or self.select(spare),
        )


def arc(angles: np.ndarray) -> tuple[np.ndarray, bool]:
    """Each angle's distance along the arc that they cover, and whether that arc is a full turn.

    The arc is open if its widest gap is wider than views scattered round a full turn would leave.
    """
    order = np.argsort(angles)
    gaps = np.diff(angles[order], append=angles.min() + 2 * np.pi)
    widest = int(gaps.argmax())
    others = np.delete(gaps, widest)
    if len(others) and gaps[widest] <= max(3.1 * others.max(), 0.1) and gaps[widest] < 0.95 * np.pi:
        regular = np.ptp(others[others > 1e-4]) < 0.2 * others.max()
        if not regular or gaps[widest] <= max(2.1 * others.max(), 0.1):
            return (angles - angles[0]) % (2 * np.pi), True
    return (angles - angles[order[(widest + 1) % len(order)]]) % (2 * np.pi), False


def even_views(geometry: Geometry, count: int) -> np.ndarray:
    """Indices of `count` views, in their stored order, that are nearest to evenly spaced angles."""
    along, closed = arc(geometry.angles)
    period = 2 * np.pi if closed else np.inf
    span = along.max()
    if geometry.is_parallel and span > np.pi * (1 - 1.5 / len(along)):
        along, period = along % np.pi, np.pi  # opposite parallel views hold the same rays
    targets = np.linspace(0, span, count) if period == np.inf else np.arange(count) * period / count
    free = np.ones(len(along), bool)
    for target in targets:
        distance = np.abs(along - target)
        distance = np.round(np.minimum(distance, period - distance), 4)
        free[np.where(free, distance, np.inf).argmin()] = False
    return np.flatnonzero(~free)
