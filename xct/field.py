"""A result that is defined at every point in space, not only on a grid. Importing this loads no torch."""

from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np

    from xct.geometry import Geometry
    from xct.method import MethodSpec
    from xct.volume import Grid


class Field(Protocol):
    """Attenuation in 1/mm over the scan's frame. `MethodSpec.field` names a function that makes one from a model."""

    def sample(self, grid: "Grid") -> "np.ndarray":
        """Float32 values at voxel centres, [x, y, z] in any memory order. Slabs across z must join seamlessly."""

    def project(self, geometry: "Geometry") -> "np.ndarray":
        """Float32 line integrals, [view, row, col]."""

    def write_splats(self, path: Path, placement: "np.ndarray", comment: str) -> None:
        """Write a Gaussian-splat PLY file, moved by the 4×4 `placement`."""


def of(spec: "MethodSpec", model: "dict[str, np.ndarray]") -> Field | None:
    """The field that a run's model holds, if its method has one."""
    return resolve_name(spec.field)(model) if spec.field and model else None
