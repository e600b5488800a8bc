"""The compiled kernels. They take Gaussians as `params` [11, n]: one column a Gaussian, with the rows named here."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from xct import Grid, devices
from xct.geometry import Geometry
from xct.ops import kernels

MEANS = slice(0, 3)
SCALES = slice(3, 6)
QUATS = slice(6, 10)
DENSITY = 10
PARAMETERS = 11

CUTOFF = 3.5  # standard deviations: what lies beyond is under 0.22 % of an image's mass and 0.66 % of a volume's
RESULT_CUTOFF = 4.0  # for results, which are drawn once and can afford more of the tails


def load_kernels() -> kernels.Kernels:
    return kernels.load("xct_r2_gaussian", "xct_r2_gaussian.cuda:GaussianLaunchers")


class Rasterizer:
    """Draws the line integrals of Gaussians in the views of a geometry, on the current device.

    Args:
        cutoff: Standard deviations beyond which a Gaussian may be left out.
        blur: Variance of the detector's response, in pixels².
        rectified: If False, the density is drawn with no length of path, as in visible-light splatting.

    Attributes:
        projection_matrices: One for each view, [view, 3, 4].
    """

    def __init__(self, geometry: Geometry, cutoff: float = CUTOFF, blur: float = 0.0, rectified: bool = True) -> None:
        self.shape = (geometry.rows, geometry.cols)
        self.projection_matrices = devices.put(geometry.projection_matrices().astype(np.float32))
        self._options = (cutoff, blur, rectified)

    def forward(self, params: Tensor, camera: Tensor, out: Tensor) -> int | None:
        """Write to `out` [row, col] what one camera sees. The CPU returns its count of Gaussian-pixel evaluations."""
        return load_kernels().rasterize(params, out, camera, *self._options)

    def backward(
        self, params: Tensor, camera: Tensor, grad_image: Tensor, add_to: Tensor, grad_accum: Tensor | None = None
    ) -> None:
        """Add the gradient of `params` to `add_to` [11, n].

        Args:
            grad_accum: [2, n]. For each Gaussian in view, the first row gains the norm of the gradient of its
                projected centre, and the second gains 1.
        """
        load_kernels().rasterize_backward(params, grad_image, camera, *self._options, add_to, grad_accum)


@dataclass(frozen=True)
class Voxelizer:
    """Samples Gaussians at voxel centres. `origin` is the centre of the first voxel, and lies on the device."""

    shape: tuple[int, ...]
    origin: Tensor
    spacing: tuple[float, ...]
    cutoff: float = CUTOFF

    @classmethod
    def from_grid(cls, grid: Grid, cutoff: float = CUTOFF) -> Self:
        return cls(grid.shape, devices.put(grid.origin.astype(np.float32)), grid.spacing, cutoff)

    def forward(self, params: Tensor) -> Tensor:
        """The volume [x, y, z]."""
        volume = kernels.zeros(self.shape, params.device)
        load_kernels().voxelize(params, volume, self.origin, self.spacing, self.cutoff)
        return volume

    def backward(self, params: Tensor, grad_volume: Tensor, add_to: Tensor) -> None:
        """Add the gradient of `params` to `add_to` [11, n]."""
        load_kernels().voxelize_backward(params, grad_volume, self.origin, self.spacing, self.cutoff, add_to)


def anisotropic_tv_gradient(patch: Tensor, weight: float) -> Tensor:
    """The gradient of `weight` times the mean absolute difference between neighbours in a patch [x, y, z]."""
    pairs = sum(patch.numel() // side * (side - 1) for side in patch.shape)
    out = torch.empty_like(patch)
    load_kernels().anisotropic_tv_gradient(patch, weight / max(pairs, 1), out)
    return out
