"""The generator and the discriminator.

Every 3D feature is [case, channel, x, y, z], whichever view it came from, so fusing the views is a plain mean. Channels
lie last in memory, where convolutions are fastest.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, leaky_relu

from xct_x2ct_gan.settings import GanSettings, TrainSettings


def planes(views: Tensor) -> Tensor:
    """Views [case, view, row, col] along the volume's axes: the frontal as [x, z], and the lateral as [y, z]."""
    return views.flip(-2).mT


def smear(plane: Tensor, view: int) -> Tensor:
    """Repeat a view's features [case, channel, side, side] along its rays. Nothing is copied."""
    return plane.unsqueeze(3 - view).expand(-1, -1, *[plane.shape[-1]] * 3)


def _join(*features: Tensor) -> Tensor:
    return torch.cat([each.movedim(1, -1) for each in features], -1).movedim(-1, 1)


class InstanceNorm(nn.Module):
    """Batch normalisation of each case alone. It keeps the channels last, where torch's own layers are much slower."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, features: Tensor) -> Tensor:
        last = features.movedim(1, -1)
        cases = [batch_norm(case, None, None, self.weight, self.bias, True) for case in last.flatten(1, -2).unbind()]
        return torch.stack(cases).view(last.shape).movedim(-1, 1)


def _active(width: int) -> tuple[nn.Module, ...]:
    return InstanceNorm(width), nn.ReLU()


def _conv(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)


class DenseLayer(nn.Sequential):
    def __init__(self, inputs: int, growth: int) -> None:
        neck = 4 * growth
        super().__init__(*_active(inputs), _conv(inputs, neck, 1), *_active(neck), _conv(neck, growth, 3))

    def forward(self, features: Tensor) -> Tensor:
        return _join(features, super().forward(features))


class Encoder(nn.Module):
    """From one view to the coarsest volume, and to a skip for each level of its decoder."""

    def __init__(self, settings: GanSettings, size: int) -> None:
        super().__init__()
        self.side, width = size // settings.stride, settings.stem
        self.stem = _conv(1, width, 7)
        self.skips, self.stages = nn.ModuleList(), nn.ModuleList()
        for level, (layers, out) in enumerate(zip(settings.dense_layers, reversed(settings.widths), strict=True), 1):
            # What is repeated along an axis has the same three slices under a 3³ kernel, so that kernel is 3² here.
            skip = _conv(width, out, 1), *_active(out), _conv(out, out, 3), *_active(out)
            self.skips.append(nn.Sequential(*skip))
            stage = [*_active(width), _conv(width, width, 3, 2)]
            stage += [DenseLayer(width + layer * settings.growth, settings.growth) for layer in range(layers)]
            width += layers * settings.growth
            if level < len(settings.widths):
                stage += [*_active(width), _conv(width, width // 2, 1)]
                width //= 2
            self.stages.append(nn.Sequential(*stage))
        pooled = *_active(width), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        linear = nn.Linear(width, self.side**3 * settings.bridge)
        self.bridge = nn.Sequential(*pooled, linear, nn.Dropout(settings.dropout), nn.ReLU())

    def forward(self, plane: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The skips run from coarse to fine."""
        features, skips = self.stem(plane[:, None]), []
        for skip, stage in zip(self.skips, self.stages, strict=True):
            skips.append(skip(features))
            features = stage(features)
        return self.bridge(features).unflatten(1, (*[self.side] * 3, -1)).movedim(-1, 1), skips[::-1]


class Level(nn.Module):
    """One doubling of a decoder, which then takes in other features of its new size and width."""

    def __init__(self, inputs: int, width: int, convolutions: int) -> None:
        super().__init__()
        self.up = nn.Sequential(nn.ConvTranspose3d(inputs, width, 3, 2, 1, 1, bias=False), *_active(width))
        self.mix = nn.Sequential()
        for given in [2 * width] + [width] * (convolutions - 1):
            self.mix.extend(nn.Sequential(nn.Conv3d(given, width, 3, padding=1, bias=False), *_active(width)))

    def forward(self, coarse: Tensor, other: Tensor) -> Tensor:
        return self.mix(_join(self.up(coarse), other))


class Generator(nn.Module):
    """An encoder and a decoder for each view, and a further decoder that reads their mean at each level."""

    def __init__(self, settings: TrainSettings) -> None:
        super().__init__()
        gan, views = settings.gan, settings.data.views
        self.encoders = nn.ModuleList(Encoder(gan, settings.data.size) for _ in range(views))
        self.levels: Any = nn.ModuleList(
            nn.ModuleList(Level(inputs, width, convolutions) for _ in range(views + 1))
            for (inputs, width), convolutions in zip(pairwise((gan.bridge, *gan.widths)), gan.convolutions, strict=True)
        )
        self.last = nn.Conv3d(gan.widths[-1], 1, gan.last_kernel, padding=gan.last_kernel // 2)
        # A faint, even start, as most of a volume is.
        nn.init.normal_(self.last.weight, std=1e-3)
        nn.init.constant_(self.last.bias, 0.05)  # type: ignore[arg-type]

    def forward(self, views: Tensor) -> Tensor:
        """From [case, view, row, col] to float32 [case, x, y, z], both on a scale of 0 to 1."""
        encoded = [encoder(plane) for encoder, plane in zip(self.encoders, planes(views).unbind(1), strict=True)]
        fused = mean = _mean([coarsest for coarsest, _ in encoded])
        for level, (*decoders, fusing) in enumerate(self.levels):
            mean = _mean([decoder(mean, smear(encoded[view][1][level], view)) for view, decoder in enumerate(decoders)])
            fused = fusing(fused, mean)
        volumes = self.last(fused)[:, 0].float()
        # Volumes are mostly air. Without a leak, one large step can leave a ReLU at 0 everywhere, and for good.
        return leaky_relu(volumes) if self.training else volumes.relu()


def _mean(features: list[Tensor]) -> Tensor:
    return features[0].lerp(features[1], 0.5) if len(features) > 1 else features[0]


class Discriminator(nn.Module):
    """A PatchGAN that sees a volume beside its views, each repeated along its rays."""

    def __init__(self, settings: TrainSettings) -> None:
        super().__init__()
        gan = settings.gan
        widths = [gan.critic_width * min(2**layer, 8) for layer in range(gan.critic_layers + 1)]
        layers = [nn.Conv3d(1 + settings.data.views, widths[0], 4, 2, 1), nn.LeakyReLU(0.2)]
        for layer, (inputs, width) in enumerate(pairwise(widths), 1):
            conv = nn.Conv3d(inputs, width, 4, 2 if layer < gan.critic_layers else 1, 1, bias=False)
            layers += [conv, InstanceNorm(width), nn.LeakyReLU(0.2)]
        # Padded apart: in bf16, torch's CPU kernel gives a wrong weight gradient if the kernel is wider than its input.
        self.body = nn.Sequential(*layers, nn.ZeroPad3d(1), nn.Conv3d(widths[-1], 1, 4))

    def forward(self, volumes: Tensor, views: Tensor) -> Tensor:
        """A verdict on each patch, [case, 1, ...]: 1 for real and 0 for generated."""
        smeared = (smear(plane, view) for view, plane in enumerate(planes(views).split(1, 1)))
        return self.body(_join(volumes[:, None], *smeared)).float()
