"""Line integrals through a voxel grid (Joseph's method), and the exact adjoint."""

from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xct.geometry import Geometry, norm
from xct.ops import kernels, reference
from xct.volume import Grid


class Projector:
    """The linear map from a grid to a scan's pixels, for float32 tensors on the CPU or a CUDA device.

    Args:
        tolerance: How far along z, in voxels, a sample may stray from its ray. A few tenths make upright scans
            about twice as fast on the CPU. `adjoint` is exact for any value.
    """

    def __init__(self, grid: Grid, geometry: Geometry, tolerance: float = 0.0) -> None:
        geometry.check(grid)
        self.grid, self.geometry = grid, geometry
        still = np.zeros_like(geometry.u)
        if geometry.is_parallel:
            vectors = [geometry.corner - grid.origin, geometry.u, geometry.v, geometry.source, still, still]
        else:
            vectors = [
                geometry.source - grid.origin,
                still,
                still,
                geometry.corner - geometry.source,
                geometry.u,
                geometry.v,
            ]
        self._views = np.ascontiguousarray(np.stack(vectors, 1) / grid.spacing)
        self._placed: dict[torch.device, Tensor] = {}
        self._group = self._planes_per_group(tolerance) if geometry.is_upright else 0

    def _planes_per_group(self, tolerance: float) -> int:
        """How many planes may share a resampling along z.

        It is 0 if some ray is too steep to step horizontally, and -1 if a few slices can each be worked alone.
        """
        direction, per_col, per_row = (self._views[:, k, None] for k in (3, 4, 5))
        top = direction + np.arange(self.geometry.cols)[:, None] * per_col
        ends = np.stack([top, top + (self.geometry.rows - 1) * per_row])
        climb = (np.abs(ends[..., 2]) / np.maximum(np.abs(ends[..., :2]).max(-1), 1e-300)).max()
        if climb < 1e-9 and kernels.is_thin(self.grid.shape):
            return -1
        if climb > 1:
            return 0
        if not self.geometry.is_parallel:  # the steepest rays may miss the grid
            height = np.abs(self._views[:, 0, 2] - (self.grid.shape[2] - 1) / 2) + self.grid.shape[2] / 2
            distance = norm(self._views[:, 0, :2] - np.divide(self.grid.shape[:2], 2))
            climb = min(climb, (height / distance).max())
        return max(group for group in (1, 2, 4, 8) if (group - 1) / 2 * climb <= tolerance)

    def of_views(self, views: slice) -> "Projector":
        """The rows of this very map that belong to some of the views."""
        part = copy(self)
        part.geometry, part._views, part._placed = self.geometry[views], self._views[views].copy(), {}
        return part

    def _run(self, kernel: Any, volume: Tensor, images: Tensor, views: slice) -> None:
        if volume.device not in self._placed:
            self._placed[volume.device] = torch.from_numpy(self._views).to(volume.device)
        chosen = self._placed[volume.device][views]
        kernels.expect_shape(volume, self.grid.shape, "the volume")
        kernels.expect_shape(images, (len(chosen), *self.geometry.shape[1:]), "the projections")
        kernel(volume, images.mT, chosen, self.grid.spacing, self._group)

    def forward(self, volume: Tensor, views: slice = slice(None), add_to: Tensor | None = None) -> Tensor:
        """Line integrals [view, row, col] of a run of views. They, and `add_to`, are stored by column."""
        if add_to is None:
            add_to = kernels.zeros((len(self._views[views]), self.geometry.cols, self.geometry.rows), volume.device).mT
        self._run(kernels.load().project, volume.contiguous(), add_to, views)
        return add_to

    def adjoint(self, images: Tensor, views: slice = slice(None), add_to: Tensor | None = None) -> Tensor:
        """The transpose of `forward`."""
        volume = kernels.zeros(self.grid.shape, images.device) if add_to is None else add_to
        self._run(kernels.load().adjoint, volume, kernels.by_column(images), views)
        return volume


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, apply: Any, transpose: Any) -> Tensor:
        ctx.maps = transpose, apply
        return apply(values.detach()).contiguous()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Linear.apply(gradient, *ctx.maps), None, None


def project(volume: Tensor, grid: Grid, geometry: Geometry) -> Tensor:
    """Integrate attenuation along the ray to each pixel's centre.

    Args:
        volume: Attenuation in 1/mm, [x, y, z], sampled on `grid`.
    Returns:
        Line integrals [view, row, col]. Differentiable in `volume`.
    """
    volume = kernels.as_floats(volume)
    kernels.expect_shape(volume, grid.shape, "the volume")
    if not kernels.runs_compiled(volume):
        return reference.project(volume, grid, geometry)
    projector = Projector(grid, geometry)
    return _Linear.apply(volume, projector.forward, projector.adjoint)


def backproject(images: Tensor, grid: Grid, geometry: Geometry) -> Tensor:
    """The exact adjoint of `project`: [view, row, col] to [x, y, z]. Differentiable in `images`."""
    images = kernels.as_floats(images)
    kernels.expect_shape(images, geometry.shape, "the projections")
    if not kernels.runs_compiled(images):
        _, transpose = torch.func.vjp(lambda v: reference.project(v, grid, geometry), images.new_zeros(grid.shape))[:2]
        return transpose(images)[0]
    projector = Projector(grid, geometry)
    return _Linear.apply(images, projector.adjoint, projector.forward)
