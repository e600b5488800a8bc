"""Makes line integrals proportional to thickness again, after beam hardening, scatter and a missing dark level.

Each lowers what is measured through thick matter.
"""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

# Line integrals over which the soft part of a spectrum is used up. Any real spectrum's curve lies between the two.
_BROAD_SPECTRUM = 1.0
_NARROW_SPECTRUM = 8.0
_SCATTER_WIDTH = 0.2  # the scatter kernel's standard deviation, over the detector's longer side: a judgement


@dataclass(frozen=True)
class Linearisation:
    """The weights of the terms that are added to a line integral p.

    Attributes:
        quadratic: Of p².
        broad_spectrum, narrow_spectrum: Of curves that start as p², and straighten as the beam becomes hard.
        hard_tail: Of exp(p) − 1 − p, for a part of the spectrum that passes almost anything.
        scatter: Of the scattered photons over the direct ones, if all that leave a ray were scattered forwards.
        dark_level: Of exp(p) − 1: what the detector reads with no beam, as a share of the open beam.
    """

    quadratic: float = 0.0
    broad_spectrum: float = 0.0
    narrow_spectrum: float = 0.0
    hard_tail: float = 0.0
    scatter: float = 0.0
    dark_level: float = 0.0

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def apply(self, images: Tensor, ceiling: float) -> Tensor:
        """Correct line integrals [view, row, col]. Those above `ceiling` are mostly noise, and change as it does."""
        if not self:
            return images
        clipped = images.clamp(0, ceiling)
        corrected = images.clone()
        for field in fields(self):
            if weight := getattr(self, field.name):
                corrected.add_(term(clipped, field.name), alpha=weight)
        return corrected


def term(images: Tensor, name: str) -> Tensor:
    """What a unit of one of `Linearisation`'s weights adds to line integrals [view, row, col] that are not negative."""
    if name == "quadratic":
        return images.square()
    if name == "scatter":
        return _scattered_photons(images).mul_(images.exp())
    if name == "dark_level":
        return images.exp().sub_(1)
    if name == "hard_tail":
        return images.exp().sub_(1).sub_(images)
    depth = _BROAD_SPECTRUM if name == "broad_spectrum" else _NARROW_SPECTRUM
    return (images / -depth).exp_().sub_(1).mul_(depth).add_(images).mul_(2 * depth)


def _scattered_photons(images: Tensor) -> Tensor:
    """A share p exp(−p) of a ray's photons is scattered once, and spread widely (Ohnesorge et al., 1999)."""
    rows, cols = images.shape[1:]
    sigma = _SCATTER_WIDTH * max(rows, cols)
    return _gaussian_matrix(rows, sigma) @ images.neg().exp_().mul_(images) @ _gaussian_matrix(cols, sigma)


def _gaussian_matrix(count: int, sigma: float) -> Tensor:
    offsets = torch.arange(count) - torch.arange(count)[:, None]
    kernel = torch.exp(-0.5 * (offsets / sigma) ** 2)
    return kernel / kernel.sum(1).max()
