"""Adaptive density control: more Gaussians where the images pull hardest, and none where they do nothing."""

import torch
from torch import Tensor

from xct.volume import Grid
from xct_r2_gaussian.kernels import DENSITY, MEANS, QUATS, SCALES
from xct_r2_gaussian.model import Model
from xct_r2_gaussian.reference import rotations
from xct_r2_gaussian.settings import Plan


def _children(parents: Tensor, generator: torch.Generator) -> Tensor:
    """Two smaller Gaussians drawn from each parent."""
    children = parents.repeat(1, 2)
    offsets = torch.randn(3, children.shape[1], generator=generator) * children[SCALES]
    children[MEANS] += torch.einsum("nij,jn->in", rotations(children[QUATS].T), offsets)
    children[SCALES] /= 1.6
    return children


def _useful(table: Tensor, grid: Grid, faintest: float) -> Tensor:
    inside = (table[MEANS].T - torch.tensor(grid.center)).abs() <= torch.from_numpy(grid.size) / 2
    # A thin grid, such as a fan beam's single slice, holds the centres of few of the Gaussians that cross it.
    inside |= torch.tensor(grid.shape) < 8
    return inside.all(1) & (table[DENSITY] >= faintest)


def adapt(model: Model, pull: Tensor, grid: Grid, settings: Plan, generator: torch.Generator) -> None:
    """Clone or split the Gaussians whose mean `pull` is high, halving their density. Then prune."""
    table, score = model.table.clone(), pull[0] / pull[1].clamp(min=1)
    grow = score >= settings.grow_threshold
    if int(grow.sum()) > (room := max(int(settings.max_growth * settings.count) - len(model), 0)):
        grow = torch.zeros_like(grow).index_fill_(0, score.topk(room).indices, True)
    split = grow & (table[SCALES].amax(0) > settings.split_scale)
    table[DENSITY, grow] /= 2
    newcomers = torch.cat([table[:, grow & ~split], _children(table[:, split], generator)], 1)
    keep = ~split & _useful(table, grid, settings.prune_density)
    model.replace(table[:, keep], keep, newcomers[:, _useful(newcomers, grid, settings.prune_density)])
