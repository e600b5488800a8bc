"""The transformer's losses, in bits a code."""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from xct_vq_diffusion.transformer import Condition, Transformer


def surprise(logits: Tensor, codes: Tensor, masked: Tensor | float = 1.0) -> Tensor:
    """For each case, the bits of its masked codes, divided by the number of all its codes."""
    nats = cross_entropy(logits.flatten(0, 1), codes.flatten(), reduction="none").view_as(codes)
    return (nats * masked).mean(1) / math.log(2)


def corrupt(noise: Tensor, when: Tensor) -> tuple[Tensor, Tensor]:
    """Which codes are masked at a time t from 1 to T, the number of codes; and the re-weighted ELBO's weight.

    Args:
        noise, when: Uniform numbers, [case, position] and [case].
    """
    total = noise.shape[1]
    time = (when * total).floor() + 1
    return noise < (time / total)[:, None], (total - time + 1) / total


@torch.no_grad()
def bound(network: Transformer, condition: Condition, codes: Tensor, noise: Tensor, when: Tensor) -> Tensor:
    """For each case, an unbiased estimate of the bound on -log p(codes | views). It is exact if autoregressive.

    Exactly m codes are masked, m being uniform from 1 to all. That varies less than masking each by chance.
    """
    if network.autoregressive:
        return surprise(network.predict(codes, condition), codes)
    total = codes.shape[1]
    count = (when * total).floor() + 1
    masked = noise.argsort(1) < count[:, None]
    return surprise(network.predict(codes.masked_fill(masked, network.mask), condition), codes, masked) * total / count
