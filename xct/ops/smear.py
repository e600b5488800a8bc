"""Voxel-driven backprojection. Smoother than the projector's adjoint, and what FDK and SART are defined with."""

import numpy as np
import torch
from torch import Tensor

from xct.geometry import Geometry
from xct.ops import kernels
from xct.volume import Grid


def smear(
    volume: Tensor, images: Tensor, grid: Grid, geometry: Geometry, by_depth: bool = False, floor: float = -np.inf
) -> Tensor:
    """Add to each voxel, in place, every image's value where that voxel lands. Then raise it to `floor`.

    Args:
        by_depth: Divide each term by the square of the voxel's depth from the source.
    """
    kernels.expect_shape(volume, grid.shape, "the volume")
    kernels.expect_shape(images, geometry.shape, "the projections")
    cameras = torch.from_numpy((geometry.cameras() @ grid.affine).astype(np.float32)).to(volume.device)
    kernels.load().smear(volume, kernels.by_column(images).mT, cameras, geometry.is_upright, by_depth, floor)
    return volume
