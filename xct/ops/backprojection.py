"""Voxel-driven backprojection. Smoother than the projector's adjoint, and what FDK and SART are defined with."""

import numpy as np
import torch
from torch import Tensor

from xct.geometry import Geometry
from xct.ops import kernels
from xct.volume import Grid

# The CPU's vectors run along z. Along y they must gather their pixels, which pays only for this few slices.
_MAX_SLICES_TO_SWAP = 4


class VoxelDrivenBackprojector:
    """`backproject_voxel_driven`, set up once for a solver that takes a few views at a time."""

    def __init__(self, grid: Grid, geometry: Geometry) -> None:
        self._volume_shape = grid.shape
        self._view_shape = geometry.shape[1:]
        self._swap_yz = kernels.is_thin(grid.shape) and grid.shape[2] <= _MAX_SLICES_TO_SWAP
        self._is_upright = geometry.is_upright and not self._swap_yz
        affine = grid.affine[:, (0, 2, 1, 3)] if self._swap_yz else grid.affine
        self._cameras = torch.from_numpy((geometry.projection_matrices() @ affine).astype(np.float32))

    def add(
        self, volume: Tensor, images: Tensor, views: slice, by_depth: bool = False, floor: float = -np.inf
    ) -> Tensor:
        self._cameras = self._cameras.to(volume.device)
        cameras = self._cameras[views]
        kernels.expect_shape(volume, self._volume_shape, "the volume")
        kernels.expect_shape(images, (len(cameras), *self._view_shape), "the projections")
        columns = kernels.to_column_major(images).mT
        with kernels.transposed_copies(volume, wanted=self._swap_yz) as (target,):
            kernels.load().backproject_voxel_driven(target, columns, cameras, self._is_upright, by_depth, floor)
        return volume


def backproject_voxel_driven(
    volume: Tensor, images: Tensor, grid: Grid, geometry: Geometry, by_depth: bool = False, floor: float = -np.inf
) -> Tensor:
    """Add to each voxel, in place, every image's value at the voxel's projection. Then clamp it below at `floor`.

    Args:
        volume: [x, y, z], on `grid`.
        images: [view, row, col].
        by_depth: Divide each term by the square of the voxel's depth from the source.
    """
    return VoxelDrivenBackprojector(grid, geometry).add(volume, images, slice(None), by_depth, floor)
