"""Line integrals, with the geometry that they were measured in."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from xct.errors import XctError
from xct.geometry import Geometry
from xct.geometry.view_selection import select_even_views, split_views
from xct.volume import Grid, Volume

_FEWEST_ROWS = 10  # of a slice's views. The kernels take that many at no extra cost, and priors use them.
_ROUNDING = 1e-3  # pixels


@dataclass(init=False, eq=False)
class Scan:
    """What a method reconstructs. Its pixels are validated once, here; the scans derived from it are trusted.

    Attributes:
        projections: Line integrals -ln(I / I0), float32 [view, row, col].
        grid: Where to reconstruct. The default is the reference's grid, or else the geometry's.
        reference: The true volume, for scores. Methods never receive it.
        unused: Views kept for scores. Methods never receive them.
        notes: What was assumed or corrected on the way from the file.
        whole: The grid that this one was cut from, if it is a region of interest.
        placement: From the scan's frame to LPS, if that is known. Methods receive the reference's.
        per_view: Arrays with an entry for each view, by name. They follow their views through every selection.
            A scan read from a scanner's files has "number": each view's place there.
        truncated_sides: Whether the object reaches past the detector's left and right sides. None if not judged yet.
        calibration: The flaws that were measured in the views and removed, as `run.json` holds them.
    """

    projections: np.ndarray
    geometry: Geometry
    grid: Grid
    reference: Volume | None
    unused: "Scan | None"
    notes: tuple[str, ...]
    whole: Grid | None
    placement: np.ndarray | None
    per_view: dict[str, np.ndarray]
    truncated_sides: tuple[bool, bool] | None
    calibration: dict[str, Any]

    def __init__(
        self,
        projections: ArrayLike,
        geometry: Geometry,
        grid: Grid | None = None,
        reference: Volume | None = None,
        unused: "Scan | None" = None,
        notes: tuple[str, ...] = (),
        whole: Grid | None = None,
        placement: np.ndarray | None = None,
        per_view: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.projections = _as_float32(projections)
        self.geometry = geometry
        self.reference = reference
        self.unused = unused
        self.notes = notes
        self.whole = whole
        self.placement = placement
        self.per_view = {name: np.asarray(values) for name, values in (per_view or {}).items()}
        self.truncated_sides = None
        self.calibration = {}
        self._check_shapes()
        self._check_finite()
        self.grid = grid or (reference.grid if reference else geometry.default_grid())
        geometry.check(self.grid)

    def _check_shapes(self) -> None:
        if self.projections.shape != self.geometry.shape:
            raise XctError(
                f"The projections have shape {self.projections.shape} but the geometry has {self.geometry}. "
                "Give one image for each angle, ordered (view, row, column)."
            )
        for name, values in self.per_view.items():
            if values.shape[:1] != (len(self.geometry),):
                raise XctError(f"per_view[{name!r}] has shape {values.shape}. Give one entry for each view.")

    def _check_finite(self) -> None:
        for view, image in enumerate(self.projections):
            if not np.isfinite(image).all():
                raise XctError(
                    f"View {view} holds NaN or infinite values. Fill in dead pixels before taking the logarithm."
                )

    def replace(self, note: str = "", **changes: Any) -> Self:
        """A copy with some attributes changed, and a note saying why. It shares the arrays that are not changed."""
        if unknown := changes.keys() - {field.name for field in fields(self)}:
            raise TypeError(f"A Scan has no attribute {min(unknown)!r}")
        changed = copy(self)
        if "geometry" in changes:
            changed.truncated_sides = None
        vars(changed).update(changes)
        changed.projections = _as_float32(changed.projections)
        if note:
            changed.notes = (*changed.notes, note)
        changed._check_shapes()
        return changed

    def views_alone(self, **changes: Any) -> Self:
        """As `replace`, without the reference, the unused views and the notes."""
        return self.replace(**{"reference": None, "unused": None, "notes": (), "whole": None, **changes})

    def select(self, views: np.ndarray | slice) -> Self:
        """Those views alone, on the same grid."""
        return self.views_alone(
            projections=self.projections[views],
            geometry=self.geometry[views],
            per_view={name: values[views] for name, values in self.per_view.items()},
        )

    def keep_views(self, views: np.ndarray | slice, note: str = "") -> Self:
        """As `select`, but the rest of the scan stays."""
        kept = self.select(views)
        return self.replace(note, projections=kept.projections, geometry=kept.geometry, per_view=kept.per_view)

    def limit_views(self, count: int) -> Self:
        """This scan, or `count` evenly spread views of it if it has more."""
        return self.select(select_even_views(self.geometry, count)) if len(self.geometry) > count else self

    def subsample_views(self, count: int) -> Self:
        """Keep `count` views, evenly spread. Some of the others become `unused`."""
        kept, spare = split_views(self.geometry, count)
        if not len(spare):
            return self
        thinned = self.keep_views(kept, f"Kept {count} of {len(self.geometry)} views.")
        return thinned.replace(unused=self.unused or self.select(spare))

    def crop_to_grid(self, grid: Grid) -> Self:
        """The views alone on another grid, cut to those views and rows in which it shows."""
        geometry = self.geometry
        geometry.check(grid)
        outer_voxels = grid.corners - np.sign(grid.corners - grid.center) * grid.spacing / 2
        landed_rows = geometry.project_points(outer_voxels)[1]

        shows = (landed_rows.max(1) > -1) & (landed_rows.min(1) < geometry.rows)
        views = slice(None) if shows.all() or not shows.any() else np.flatnonzero(shows)

        first = np.clip(np.floor(landed_rows.min() + _ROUNDING), 0, geometry.rows - 1)
        last = np.clip(np.ceil(landed_rows.max() - _ROUNDING), 0, geometry.rows - 1)
        extra = max(_FEWEST_ROWS - (last - first), 0) // 2
        rows = range(int(max(first - extra, 0)), int(min(last + extra + 1, geometry.rows)))

        cropped = self.replace(
            projections=self.projections[:, rows.start : rows.stop],
            geometry=geometry.window(rows, range(geometry.cols)),
            grid=grid,
        )
        return cropped.select(views)

    def rescaled(self, length: float, attenuation: float) -> Self:
        """The views alone in a solver's own units: lengths times `length`, and attenuation over `attenuation`."""
        return self.views_alone(
            projections=self.projections * np.float32(length / attenuation),
            geometry=self.geometry.scaled(length),
            grid=self.grid.scaled(length),
            truncated_sides=self.truncated_sides,
        )


def _as_float32(projections: ArrayLike) -> np.ndarray:
    return np.require(projections, np.float32, ["C", "W", "E"])
