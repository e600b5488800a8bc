"""Plain PyTorch twins of the compiled kernels: slow, differentiable, and for any device and precision."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, grid_sample

from xct.geometry import Geometry
from xct.volume import Grid


def _sample(planes: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """Bilinear values of planes [n, a, b] at indices [n, m] along a and b. Zero outside."""
    at = torch.stack([(2 * second + 1) / planes.shape[2] - 1, (2 * first + 1) / planes.shape[1] - 1], -1)
    return grid_sample(planes[:, None], at[:, None], align_corners=False)[:, 0, 0]


def project(volume: Tensor, grid: Grid, geometry: Geometry) -> Tensor:
    images = []
    for view in range(len(geometry)):
        points, directions = (part.reshape(-1, 3) for part in geometry[view].rays())
        points, directions = (points - grid.origin) / grid.spacing, directions / grid.spacing
        steepest = (np.abs(directions) * (1 + 2e-9, 1 + 1e-9, 1)).argmax(1)
        image = volume.new_zeros(len(points))
        for axis in np.unique(steepest).tolist():
            rays = np.flatnonzero(steepest == axis)
            distance = (np.arange(grid.shape[axis])[:, None] - points[rays, axis]) / directions[rays, axis]
            at = volume.new_tensor(np.delete(points[rays] + distance[..., None] * directions[rays], axis, -1))
            total = _sample(volume.movedim(axis, 0), at[..., 0], at[..., 1]).sum(0)
            image[rays] = total / volume.new_tensor(np.abs(directions[rays, axis]))
        images.append(image)
    return torch.stack(images).reshape(geometry.shape)


def smear(images: Tensor, grid: Grid, geometry: Geometry, by_depth: bool = False) -> Tensor:
    voxels = np.vstack([np.indices(grid.shape).reshape(3, -1), np.ones(grid.voxels)])
    col, row, depth = images.new_tensor(geometry.cameras() @ grid.affine @ voxels).unbind(1)
    values = _sample(images, row / depth, col / depth)
    return (values / depth**2 if by_depth else values).sum(0).reshape(grid.shape)


def ssim(x: Tensor, y: Tensor) -> Tensor:
    taps = torch.softmax(-0.5 * (torch.arange(-5, 6).to(x) / 1.5) ** 2, 0)

    def blur(images: Tensor) -> Tensor:
        return conv2d(images[:, None], torch.outer(taps, taps)[None, None], padding=5)[:, 0]

    product, squares = blur(x) * blur(y), blur(x) ** 2 + blur(y) ** 2
    luminance = (2 * product + 1e-4) / (squares + 1e-4)
    structure = (2 * (blur(x * y) - product) + 9e-4) / (blur(x * x + y * y) - squares + 9e-4)
    return (luminance * structure).mean((1, 2))
