"""A grid of voxels in space, and values on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from xct.errors import XctError


@dataclass(frozen=True, init=False)
class Grid:
    """Voxels along x, y and z of the scan's frame. `spacing` and `center` are in mm."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    center: tuple[float, ...]

    def __init__(self, shape: ArrayLike, spacing: ArrayLike = 1.0, center: ArrayLike = 0.0) -> None:
        for name, given, kind in (("shape", shape, int), ("spacing", spacing, float), ("center", center, float)):
            values = np.asarray(given, float)
            if values.shape not in ((), (3,)) or not np.isfinite(values).all():
                raise XctError(f"The grid's {name} is {given}. Give one finite number, or one each for x, y and z.")
            object.__setattr__(self, name, tuple(kind(value) for value in np.broadcast_to(values, 3)))
        if min(self.shape) < 1 or min(self.spacing) <= 0:
            raise XctError(f"The grid has shape {self.shape} and spacing {self.spacing}. Make both positive.")

    def __str__(self) -> str:
        spacing = dict.fromkeys([f"{step:.4g}" for step in self.spacing])
        sides = spacing if len(spacing) == 1 else [f"{step:.4g}" for step in self.spacing]
        return f"{'×'.join(map(str, self.shape))} voxels of {'×'.join(sides)} mm"

    @property
    def voxels(self) -> int:
        return math.prod(self.shape)

    @property
    def size(self) -> np.ndarray:
        """Edge lengths of the whole box, mm."""
        return np.multiply(self.shape, self.spacing)

    @property
    def origin(self) -> np.ndarray:
        """Centre of the first voxel, mm."""
        return self.center - (self.size - self.spacing) / 2

    @property
    def affine(self) -> np.ndarray:
        """Takes (i, j, k, 1) to (x, y, z, 1)."""
        matrix = np.diag([*self.spacing, 1.0])
        matrix[:3, 3] = self.origin
        return matrix

    @property
    def corners(self) -> np.ndarray:
        """The box's corners, [8, 3]."""
        return self.center + np.array(list(product((-0.5, 0.5), repeat=3))) * self.size

    def scaled(self, factor: float) -> "Grid":
        """The same grid with every length multiplied."""
        return Grid(self.shape, np.multiply(self.spacing, factor), np.multiply(self.center, factor))

    def window(self, box: Sequence[range]) -> "Grid":
        """The voxels with these indices along x, y and z. They may lie outside this grid."""
        middle = np.array([(span.start + span.stop - 1) / 2 for span in box])
        return Grid([len(span) for span in box], self.spacing, self.origin + middle * self.spacing)

    def is_like(self, other: "Grid") -> bool:
        """Whether the voxels are the same, but for rounding."""
        return self.shape == other.shape and np.allclose(self.corners, other.corners, 0, 1e-2 * min(self.spacing))

    def resized(self, longest: int) -> "Grid":
        """The same box with `longest` voxels on the axis that has most, and the others in proportion."""
        shape = np.maximum(np.rint(np.multiply(self.shape, longest / max(self.shape))), 1)
        shape[np.equal(self.shape, 1)] = 1
        return Grid(shape, self.size / shape, self.center)


@dataclass(frozen=True, eq=False)
class Volume:
    """Attenuation in 1/mm, float32 [x, y, z].

    `placement` takes the scan's frame to the LPS frame of a file, so that a result overlays the volume it was
    simulated from. `peak` is the value that scores treat as full scale; the default is the maximum. `notes`
    say what was assumed or corrected on the way from the file.
    """

    values: np.ndarray
    grid: Grid
    placement: np.ndarray = field(default_factory=lambda: np.eye(4))
    peak: float | None = None
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", np.require(self.values, np.float32, ["C", "W", "E"]))
        if self.values.shape != self.grid.shape:
            raise XctError(f"The volume is {self.values.shape} and its grid {self.grid.shape}. Make them agree.")
        if not np.isfinite(self.values).all():
            raise XctError("The volume holds NaN or infinite values. Replace them, with air if they lie outside it.")

    @property
    def full_scale(self) -> float:
        return self.peak or float(self.values.max())
