"""Draws a volume's codes from the transformer."""

import math
from functools import cache

import numpy as np
import torch
from scipy.stats.qmc import Halton
from torch import Tensor

from xct_vq_diffusion.settings import Order
from xct_vq_diffusion.transformer import Condition, Transformer


@cache
def halton_order(latent: tuple[int, ...]) -> np.ndarray:
    """Every position once, in an order that keeps any run of them far apart."""
    sequence, cells = Halton(len(latent), scramble=False), np.zeros(0, int)
    while len(np.unique(cells)) < math.prod(latent):
        points = (sequence.random(4 * math.prod(latent)) * latent).astype(int)
        cells = np.append(cells, np.ravel_multi_index(tuple(points.T), latent))
    return cells[np.sort(np.unique(cells, return_index=True)[1])]


def schedule(positions: int, steps: int, order: Order, rng: np.random.Generator) -> list[int]:
    """How many codes each call of the network reveals. Steps that would reveal none are left out."""
    if order == "random":  # revealing each masked code with probability 1/t gives every code a uniform step
        counts = rng.multinomial(positions, np.full(steps, 1 / steps))
    else:
        masked = np.floor(positions * np.cos(np.linspace(0, np.pi / 2, min(steps, positions) + 1)))
        counts = -np.diff(masked)
    return [int(count) for count in counts if count]


def _orders(latent: tuple[int, ...], samples: int, order: Order, rng: np.random.Generator) -> np.ndarray:
    """[sample, position]: the order in which each sample's codes are revealed."""
    if order != "halton":
        return rng.permuted(np.tile(np.arange(math.prod(latent)), (samples, 1)), axis=1)
    cells = np.array(np.unravel_index(halton_order(latent), latent))
    shifted = cells[:, None] + rng.integers(latent, size=(samples, 3)).T[..., None]
    return np.ravel_multi_index(tuple(shifted), latent, mode="wrap")


def _draw(logits: Tensor, temperature: float, rng: np.random.Generator) -> Tensor:
    """One code for each row of logits. Temperature 0 takes the likeliest."""
    if temperature == 0:
        return logits.argmax(-1)
    running = (logits / temperature).softmax(-1).cumsum(-1)
    chance = torch.from_numpy(rng.random((*logits.shape[:-1], 1), np.float32)).to(logits.device)
    return (running <= chance * running[..., -1:]).sum(-1).clamp(max=logits.shape[-1] - 1)


@torch.no_grad()
def sample(
    network: Transformer,
    condition: Condition,
    latent: tuple[int, ...],
    rng: np.random.Generator,
    *,
    steps: int,
    order: Order,
    temperature: float,
) -> Tensor:
    """Codes [batch, position]. `steps` and `order` mean nothing to the autoregressive variant."""
    batch, device = len(condition.places), condition.places.device
    codes = torch.full((batch, network.positions), network.mask, device=device)
    if network.autoregressive:
        memory = network.cache(condition)
        for position in range(network.positions):
            codes[:, position] = _draw(network.next(codes, condition, position, memory), temperature, rng)
        return codes

    masked = torch.from_numpy(_orders(latent, batch, order, rng)).to(device)
    counts = schedule(network.positions, steps, order, rng)
    for step, count in enumerate(counts, 1):
        logits = network.predict(codes, condition, masked if order == "confidence" else masked[:, :count])
        drawn = _draw(logits, temperature, rng)
        if order == "confidence":
            noise = torch.from_numpy(rng.gumbel(size=drawn.shape)).to(logits) * (1 - step / len(counts))
            rank = (logits.log_softmax(-1).gather(2, drawn[..., None])[..., 0] + noise).argsort(descending=True)
            masked, drawn = masked.gather(1, rank), drawn.gather(1, rank[:, :count])
        codes.scatter_(1, masked[:, :count], drawn)
        masked = masked[:, count:]
    return codes
