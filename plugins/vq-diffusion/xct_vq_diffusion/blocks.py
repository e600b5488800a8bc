"""The layers of the autoencoders, for pictures and volumes alike. Features are [batch, channel, *axes]."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from xct_vq_diffusion.settings import BlockKind


class _Conv3d(nn.Conv3d):
    def forward(self, features: Tensor) -> Tensor:
        if features.is_cpu and min(features.shape[2:]) < self.kernel_size[0]:
            with torch.autocast("cpu", enabled=False):  # in bfloat16, torch 2.13 gets this weight gradient wrong
                return super().forward(features.float())
        return super().forward(features)


def conv(
    axes: int, inputs: int, outputs: int, size: int = 3, stride: int | tuple[int, ...] = 1, groups: int = 1
) -> nn.Conv2d | nn.Conv3d:
    """A convolution that keeps the size, or divides it by the stride."""
    kind = nn.Conv2d if axes == 2 else _Conv3d
    return kind(inputs, outputs, size, stride, (size - 1) // 2, groups=groups)  # type: ignore[arg-type]


def group_norm(width: int) -> nn.GroupNorm:
    return nn.GroupNorm(32 if width > 32 and width % 32 == 0 else 1, width, eps=1e-6)


def fold(values: Tensor, patch: Sequence[int]) -> Tensor:
    """Move each patch into the channels, which come out last in memory, where convolutions are fastest."""
    axes, sides = len(patch), [n // p for n, p in zip(values.shape[2:], patch, strict=True)]
    split = values.reshape(*values.shape[:2], *(n for pair in zip(sides, patch, strict=True) for n in pair))
    order = (0, *range(2, 2 + 2 * axes, 2), 1, *range(3, 3 + 2 * axes, 2))
    return split.permute(order).reshape(len(values), *sides, -1).movedim(-1, 1)


def unfold(features: Tensor, patch: Sequence[int]) -> Tensor:
    """The inverse of `fold`, for values with one channel."""
    axes, sides = len(patch), features.shape[2:]
    split = features.movedim(1, -1).reshape(len(features), *sides, *patch)
    order = (0, *(n for axis in range(1, axes + 1) for n in (axis, axis + axes)))
    return split.permute(order).reshape(len(features), 1, *(n * p for n, p in zip(sides, patch, strict=True)))


class ChannelNorm(nn.LayerNorm):
    """Normalises each position alone, so that air has the same features whatever lies elsewhere."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.movedim(1, -1)).movedim(-1, 1)


class Pointwise(nn.Linear):
    """A 1-wide convolution as a matrix product."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.movedim(1, -1)).movedim(-1, 1)


class Block(nn.Module):
    """A residual block. "standard" and "light" are the published ones."""

    def __init__(self, kind: BlockKind, axes: int, inputs: int, outputs: int) -> None:
        super().__init__()
        layers: list[nn.Module]
        if kind == "standard":
            layers = [group_norm(inputs), nn.SiLU(), conv(axes, inputs, outputs)]
            layers += [group_norm(outputs), nn.SiLU(), conv(axes, outputs, outputs)]
        elif kind == "light":
            layers = [ChannelNorm(inputs), nn.GELU(), Pointwise(inputs, outputs)]
            layers += [ChannelNorm(outputs), nn.GELU(), conv(axes, outputs, outputs, groups=outputs)]
        elif kind == "compact":
            layers = [ChannelNorm(inputs), conv(axes, inputs, outputs), nn.GELU(), Pointwise(outputs, outputs)]
        else:
            layers = [ChannelNorm(inputs), Pointwise(inputs, 2 * outputs), nn.GELU(), Pointwise(2 * outputs, outputs)]
        self.body = nn.Sequential(*layers)
        self.skip = nn.Identity() if inputs == outputs else Pointwise(inputs, outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.skip(features) + self.body(features)


class Attention(nn.Module):
    """One head across all positions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.into, self.out = group_norm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        query, key, value = torch.chunk(self.into(self.norm(features).flatten(2).mT)[:, None], 3, -1)
        mixed = self.out(scaled_dot_product_attention(query, key, value)[:, 0])
        return features + mixed.mT.unflatten(2, features.shape[2:])
