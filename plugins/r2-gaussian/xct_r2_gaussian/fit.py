"""The optimisation loop, on a scan in the method's own units."""

import numpy as np
import torch
from torch import Tensor

from xct.ops import kernels
from xct.ops.ssim import image_loss_gradient
from xct.progress import Progress
from xct.scan import Scan
from xct.volume import Grid
from xct_r2_gaussian import control
from xct_r2_gaussian.kernels import Rasterizer, Voxelizer
from xct_r2_gaussian.model import Model
from xct_r2_gaussian.settings import Plan


def tv_gradient(patch: Tensor, weight: float) -> Tensor:
    """The gradient of `weight` times the mean absolute difference between neighbours."""
    values = patch.numpy()
    gradient, terms = np.zeros_like(values), 0
    for axis in range(3):
        steps = np.sign(np.diff(values, axis=axis)).swapaxes(0, axis)
        gradient.swapaxes(0, axis)[1:] += steps
        gradient.swapaxes(0, axis)[:-1] -= steps
        terms += steps.size
    return torch.from_numpy(gradient * np.float32(weight / max(terms, 1)))


def _random_patch(grid: Grid, side: int, cutoff: float, rng: np.random.Generator) -> Voxelizer:
    shape = np.minimum(grid.shape, side)
    origin = grid.origin + rng.random(3) * (grid.shape - shape) * grid.spacing
    return Voxelizer(tuple(shape), tuple(origin), grid.spacing, cutoff)


def fit(model: Model, scan: Scan, settings: Plan, rng: np.random.Generator, progress: Progress) -> int:
    """Fit one view a step. Returns the number of steps taken."""
    rasterizer = Rasterizer(scan.geometry, settings.cutoff, rectified=settings.rectified)
    targets = torch.from_numpy(scan.projections)
    image, d_image = kernels.zeros((2, *rasterizer.shape))
    rates = np.array([settings.rate_means, settings.rate_scales, settings.rate_quats, settings.rate_density])
    generator = torch.Generator().manual_seed(settings.seed)
    pull, step = torch.zeros(2, len(model)), 0
    queue: list[int] = []

    for index in progress.steps("Fitting Gaussians", settings.steps):
        step = index + 1
        queue = queue or rng.permutation(len(targets)).tolist()
        view = queue.pop()
        rasterizer.forward(model.table, view, image)
        image_loss_gradient(image, targets[view], settings.ssim_weight, d_image)
        rasterizer.backward(model.table, view, d_image, model.gradient, pull)
        if settings.tv_weight:
            patch = _random_patch(scan.grid, settings.tv_patch, settings.cutoff, rng)
            patch.backward(model.table, tv_gradient(patch.forward(model.table), settings.tv_weight), model.gradient)
        model.step(rates * 0.1 ** min(step / settings.schedule, 1))

        due = settings.control_from <= step < settings.schedule / 2 and step % settings.control_every == 0
        if due and step < settings.steps:
            control.adapt(model, pull, scan.grid, settings, generator)
            pull = torch.zeros(2, len(model))
    return step
