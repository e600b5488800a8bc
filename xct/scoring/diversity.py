"""Density and coverage (Naeem et al., 2020): whether a set of volumes resembles the real set, and spans it."""

import torch
from torch import Tensor

from xct.ops.resize import resize_volume

EMBEDDING_VERSION = 1  # figures compare only within a version
NEIGHBOURS = 5


def embed(volume: Tensor) -> Tensor:
    """1024 numbers for a volume [x, y, z]: where its matter lies, and where its edges do.

    The volume is resized to 32³. Each of 8³ blocks gives its mean, and the root mean square of the differences
    between its neighbouring voxels, so that a blurred volume lies apart from a sharp one. Nothing is learned or random.
    """
    small = resize_volume(volume.contiguous(), (32, 32, 32))
    blocks = small.view(8, 4, 8, 4, 8, 4)
    edges = sum(blocks.diff(dim=axis).square().mean((1, 3, 5)) for axis in (1, 3, 5))
    return torch.cat([blocks.mean((1, 3, 5)).flatten(), torch.as_tensor(edges).sqrt().flatten()])


def density_and_coverage(real: Tensor, made: Tensor, neighbours: int = NEIGHBOURS) -> dict[str, float]:
    """Each real point [n, feature] has a ball that reaches its `neighbours`-th nearest other real point.

    Density is how many balls hold a made point on average, over `neighbours`. Coverage is the share of balls that
    hold any. A set scores 1 and 1 against itself.
    """
    real, made = real.double(), made.double()
    held = []
    for centres in real.split(256):
        radii = torch.cdist(centres, real).kthvalue(neighbours + 1, keepdim=True).values
        held.append((torch.cdist(centres, made) < radii * (1 - 1e-9)).sum(1))  # rounding must not admit the rim
    counts = torch.cat(held)
    return {"density": int(counts.sum()) / (neighbours * len(made)), "coverage": int((counts > 0).sum()) / len(real)}
