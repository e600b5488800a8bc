"""The optional discriminator, and the adaptive augmentation (ADA) of all that it sees."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import affine_grid, grid_sample, interpolate
from torch.nn.utils.parametrizations import spectral_norm

from xct.training import Step
from xct_vq_diffusion.blocks import conv

_TARGET, _MOST, _EVERY = 0.6, 0.8, 4  # the mean sign of real logits; the greatest chance; batches between changes
_TURN, _STRETCH = math.radians(15), 0.2 * math.log(2)

Draw = Callable[..., Tensor]


def augment(values: Tensor, chance: Tensor | float, rand: Draw, randn: Draw) -> Tensor:
    """Each transform hits each of [case, 1, *axes] with that chance. Differentiable, and the input is left alone.

    Args:
        rand, randn: Give uniform and normal numbers [case, *shape].
    """
    axes = values.ndim - 2

    def hit(*shape: int) -> Tensor:
        return rand(*shape) < chance

    def signed(*shape: int) -> Tensor:
        return 2 * rand(*shape) - 1

    spin = (signed(axes, axes) * _TURN * hit(1, 1)).triu(1)
    scales = (_STRETCH * randn(1) * hit(1)).exp().expand(-1, axes)
    if axes == 3:
        scales = scales * (_STRETCH * randn(3) * hit(1)).exp() * torch.where(hit(3) & (rand(3) < 0.5), -1, 1)
    shift = signed(axes, 1) * hit(1, 1) * (0.25 if axes == 2 else 0)  # of a picture 2 wide
    matrix = torch.cat([torch.matrix_exp(spin - spin.mT) * scales[:, None], shift], 2)
    grid = affine_grid(matrix, list(values.shape), align_corners=False)
    if axes == 2:
        grid = grid / (1 + (grid * signed(1, 1, 2) * 0.1 * hit(1, 1, 1)).sum(-1, keepdim=True))
    moved = grid_sample(values, grid, align_corners=False)

    change = 0.5 * signed(1, *([2, 2] if axes == 2 else [1, 1, 1])) * hit(*[1] * (axes + 1))
    if axes == 2:
        change = interpolate(change, values.shape[2:], mode="bilinear", align_corners=True)
    return moved + change * (moved - moved.mean(tuple(range(2, axes + 2)), keepdim=True))


class _Halve(nn.Module):
    def __init__(self, axes: int, inputs: int, outputs: int) -> None:
        super().__init__()

        def layer(*sizes: int) -> list[nn.Module]:
            return [spectral_norm(conv(axes, *sizes)), nn.LeakyReLU(0.2)]

        pool, mean = (nn.AvgPool2d, nn.AdaptiveAvgPool2d) if axes == 2 else (nn.AvgPool3d, nn.AdaptiveAvgPool3d)
        self.deep = nn.Sequential(*layer(inputs, outputs, 4, 2), *layer(outputs, outputs, 3))
        self.shallow = nn.Sequential(pool(2), *layer(inputs, outputs, 1))
        self.gate = nn.Sequential(mean(1), *layer(inputs, outputs, 1), layer(outputs, outputs, 1)[0], nn.Sigmoid())

    def forward(self, features: Tensor) -> Tensor:
        return (self.deep(features) + self.shallow(features)) / 2 * self.gate(features)


class Critic(nn.Module):
    """Gives a logit for each patch of an augmented picture or volume.

    Attributes:
        chance: How often each transform is applied. It rises while the critic is too sure of real cases.
        tally: The sum of the real logits' signs since `chance` last changed, their cases, and their batches.
    """

    chance: Tensor
    tally: Tensor

    def __init__(self, axes: int) -> None:
        super().__init__()
        last = (nn.Conv2d if axes == 2 else nn.Conv3d)(256, 1, 4)
        self.layers = nn.Sequential(
            *(spectral_norm(conv(axes, 1, 16)), nn.LeakyReLU(0.2)),
            *(_Halve(axes, 16, 32), _Halve(axes, 32, 64)),
            *(spectral_norm(conv(axes, 64, 256, 1)), nn.LeakyReLU(0.2), spectral_norm(last)),
        )
        self.register_buffer("chance", torch.zeros(()))
        self.register_buffer("tally", torch.zeros(3))

    def forward(self, values: Tensor, step: Step) -> Tensor:
        with torch.autocast(values.device.type, enabled=False):  # bfloat16 coordinates would miss whole voxels
            return self.layers(augment(values.float(), self.chance, step.rand, step.randn))

    def adapt(self, real_logits: Tensor, step: Step, cases: int) -> None:
        """Note a batch's logits of real cases. `chance` takes that many `cases` to go from 0 to 1."""
        sign = step.mean(real_logits.sign().mean()).item()
        self.tally += self.tally.new_tensor([sign * step.size, step.size, 1])
        signs, seen, batches = self.tally.tolist()
        if batches >= _EVERY:
            self.chance.add_(math.copysign(seen / cases, signs / seen - _TARGET)).clamp_(0, _MOST)
            self.tally.zero_()
