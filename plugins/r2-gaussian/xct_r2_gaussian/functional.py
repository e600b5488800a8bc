"""Radiative Gaussians as differentiable torch functions.

The field is the sum of `densities * exp(-|S⁻¹ Rᵀ (x - means)|² / 2)`, with S from `scales` and R from `quats`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from xct.errors import XctError
from xct.geometry import Geometry
from xct.ops.kernels import expect_shape, runs_compiled
from xct.volume import Grid
from xct_r2_gaussian import reference
from xct_r2_gaussian.kernels import CUTOFF, Rasterizer, Voxelizer


def _table(means: Tensor, scales: Tensor, quats: Tensor, densities: Tensor) -> Tensor:
    count = len(means)
    for name, tensor, shape in (
        ("means", means, [3]),
        ("scales", scales, [3]),
        ("quats", quats, [4]),
        ("densities", densities, []),
    ):
        expect_shape(tensor, [count, *shape], name)
    table = torch.cat([means.T, scales.T, quats.T, densities[None]]).contiguous()
    if not (table.isfinite().all() and (scales > 0).all() and quats.any(1).all()):
        raise XctError("Some Gaussians are not valid. Give finite values, positive scales and non-zero quaternions.")
    return table


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, rasterizer: Rasterizer, views: int) -> Tensor:
        ctx.save_for_backward(table)
        ctx.rasterizer = rasterizer
        images = table.new_empty(views, *rasterizer.shape)
        for view, image in enumerate(images):
            rasterizer.forward(table.detach(), view, image)
        return images

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_images: Tensor) -> tuple[Tensor, None, None]:
        table = ctx.saved_tensors[0].detach()
        gradient = torch.zeros_like(table)
        for view, d_image in enumerate(d_images.contiguous()):
            ctx.rasterizer.backward(table, view, d_image, gradient)
        return gradient, None, None


class _Voxelize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, voxelizer: Voxelizer) -> Tensor:
        ctx.save_for_backward(table)
        ctx.voxelizer = voxelizer
        return voxelizer.forward(table.detach())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_volume: Tensor) -> tuple[Tensor, None]:
        table = ctx.saved_tensors[0].detach()
        gradient = torch.zeros_like(table)
        ctx.voxelizer.backward(table, d_volume.contiguous(), gradient)
        return gradient, None


def rasterize(
    means: Tensor,
    scales: Tensor,
    quats: Tensor,
    densities: Tensor,
    geometry: Geometry,
    *,
    cutoff: float = CUTOFF,
    blur: float = 0.0,
    rectified: bool = True,
) -> Tensor:
    """Line integrals [view, row, col] of the field. Exact for parallel rays; locally affine for a cone.

    Args:
        means: Centres in mm, [n, 3].
        scales: Standard deviations in mm, [n, 3].
        quats: Rotations (w, x, y, z) of any length, [n, 4].
        densities: Peak attenuation in 1/mm, [n].
        cutoff: Standard deviations beyond which a Gaussian may be left out.
        blur: Variance of the detector's response, in pixels².
        rectified: If False, densities are drawn with no length of path, as in visible-light splatting.
    """
    table = _table(means, scales, quats, densities)
    if not runs_compiled(table):
        return reference.rasterize(table, geometry, blur, rectified)
    return _Rasterize.apply(table, Rasterizer(geometry, cutoff, blur, rectified), len(geometry))


def voxelize(
    means: Tensor, scales: Tensor, quats: Tensor, densities: Tensor, grid: Grid, *, cutoff: float = CUTOFF
) -> Tensor:
    """The field at voxel centres, [x, y, z]. Arguments are as for `rasterize`."""
    table = _table(means, scales, quats, densities)
    if not runs_compiled(table):
        return reference.voxelize(table, grid)
    return _Voxelize.apply(table, Voxelizer.of(grid, cutoff))
