"""The VQ-VAE: turns a picture or a volume into a grid of codes, and back."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, l1_loss, mse_loss, smooth_l1_loss
from vector_quantize_pytorch import VectorQuantize

from xct.training import Step
from xct_vq_diffusion.blocks import Attention, Block, ChannelNorm, Pointwise, conv, fold, group_norm, unfold
from xct_vq_diffusion.settings import AutoencoderSettings, BlockKind

_PUBLISHED = ("standard", "light")


def _strides(shape: Sequence[int], settings: AutoencoderSettings) -> tuple[tuple[int, ...], list[tuple[int, ...]]]:
    """The patch that the first layer reads, and the stride of each later level: together, shape / latent."""
    left, strides = [n // m for n, m in zip(shape, settings.latent, strict=True)], []
    for _ in settings.multipliers[1:]:
        strides.append(tuple(2 - n % 2 for n in left))
        left = [n // step for n, step in zip(left, strides[-1], strict=True)]
    return tuple(left), strides


def _level(settings: AutoencoderSettings, kind: BlockKind, inputs: int, width: int, attend: bool) -> list[nn.Module]:
    layers: list[nn.Module] = []
    for before, after in pairwise([inputs] + [width] * settings.blocks):
        layers += [Block(kind, len(settings.latent), before, after), *([Attention(width)] if attend else [])]
    return layers


def _middle(settings: AutoencoderSettings, kind: BlockKind, width: int) -> list[nn.Module]:
    if settings.attention == "none":
        return []
    axes = len(settings.latent)
    return [Block(kind, axes, width, width), Attention(width), Block(kind, axes, width, width)]


def _ends(kind: BlockKind, axes: int, inputs: int, outputs: int) -> nn.Module:
    """A first or last layer. The published blocks come with 3-wide ones."""
    return conv(axes, inputs, outputs) if kind in _PUBLISHED else Pointwise(inputs, outputs)


def _norm(kind: BlockKind, width: int) -> nn.Module:
    return group_norm(width) if kind in _PUBLISHED else ChannelNorm(width)


def _encoder(settings: AutoencoderSettings, patch: int, strides: list[tuple[int, ...]]) -> nn.Sequential:
    axes, kind, width = len(settings.latent), settings.encoder, settings.width
    layers = [_ends(kind, axes, patch, width)]
    for multiplier, stride in zip(settings.multipliers, [*strides, None], strict=True):
        inputs, width = width, settings.width * multiplier
        layers += _level(settings, kind, inputs, width, stride is None and settings.attention == "coarsest")
        layers += [conv(axes, width, width, stride=stride)] if stride else _middle(settings, kind, width)
    return nn.Sequential(*layers, _norm(kind, width), _ends(kind, axes, width, settings.code_width))


def _decoder(settings: AutoencoderSettings, strides: list[tuple[int, ...]]) -> nn.Sequential:
    """All but the last layer."""
    axes, kind, width = len(settings.latent), settings.decoder, settings.width * settings.multipliers[-1]
    layers = [_ends(kind, axes, settings.code_width, width), *_middle(settings, kind, width)]
    for level, (multiplier, stride) in enumerate(zip(settings.multipliers[::-1], [*strides[::-1], None], strict=True)):
        inputs, width = width, settings.width * multiplier
        layers += _level(settings, kind, inputs, width, level == 0 and settings.attention == "coarsest")
        layers += [nn.Upsample(scale_factor=stride), conv(axes, width, width)] if stride else []
    return nn.Sequential(*layers, _norm(kind, width))


def _quantiser(settings: AutoencoderSettings) -> VectorQuantize:
    sizes = {"dim": settings.code_width, "codebook_size": settings.codes, "sync_codebook": False}
    if settings.codebook == "average":
        # Most positions are air and share one code, so a code far rarer than the mean may still be of use.
        return VectorQuantize(
            **sizes,
            commitment_weight=0,
            decay=0.95,
            rotation_trick=False,
            dead_code_threshold_ratio=0.004,
            reset_cluster_size_ratio=0.02,
        )
    # Gradients are routed in `forward`, so that the two halves of the loss can have their published weights.
    quantiser = VectorQuantize(
        **sizes, commitment_weight=0, learnable_codebook=True, ema_update=False, route_gradients_to_input=False
    )
    nn.init.uniform_(next(quantiser.parameters()), -1 / settings.codes, 1 / settings.codes)
    return quantiser


class Autoencoder(nn.Module):
    """Values are [batch, 1, *shape] in [0, 1]. Codes are [batch, position], in raster order.

    Args:
        binary: Whether values are all 0 or 1. The decoder then gives logits.
    """

    def __init__(self, settings: AutoencoderSettings, shape: Sequence[int], binary: bool = False) -> None:
        super().__init__()
        self.settings, self.binary = settings, binary
        self.patch, strides = _strides(shape, settings)
        self.encoder = _encoder(settings, math.prod(self.patch), strides)
        self.quantiser = _quantiser(settings)
        self.decoder = _decoder(settings, strides)
        reach = 3 if settings.decoder in _PUBLISHED else 1
        self.last = conv(len(shape), settings.width * settings.multipliers[0], math.prod(self.patch), reach)
        if binary:  # most of a mask is empty, and a bias takes long to get this far
            nn.init.constant_(self.last.get_parameter("bias"), -4)

    def _quantise(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The encoder's vectors, the nearest of the codebook, and their codes."""
        vectors = self.encoder(fold(values * self.settings.gain, self.patch)).flatten(2).mT
        with torch.autocast(values.device.type, enabled=False):  # bfloat16 cannot tell near codes apart
            nearest, codes, _ = self.quantiser(vectors.float(), freeze_codebook=self.settings.codebook == "average")
        return vectors, nearest, codes

    def _features(self, vectors: Tensor) -> Tensor:
        return self.decoder(vectors.unflatten(1, self.settings.latent).movedim(-1, 1))

    def draw(self, last: Tensor) -> Tensor:
        """The decoder's raw output, from that of its last layer."""
        return unfold(last, self.patch).float() / (1 if self.binary else self.settings.gain)

    def forward(self, values: Tensor, step: Step | None = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The last layer's input and output, the codes, and the quantiser's loss. A `step` moves the codebook."""
        vectors, nearest, codes = self._quantise(values)
        if step and self.settings.codebook == "average":
            # Every rank learns from the whole batch with the same draws, so that all revive the same dead codes.
            with torch.no_grad(), torch.autocast(values.device.type, enabled=False), step.shared():
                self.quantiser.update_indices(step.gather(vectors.float()), step.gather(codes))
        loss = self.settings.commitment * mse_loss(vectors.float(), nearest.detach())
        if self.settings.codebook == "gradient":
            loss = loss + 0.25 * mse_loss(nearest, vectors.detach().float())
        features = self._features(vectors + (nearest.to(vectors.dtype) - vectors).detach())
        return features, self.last(features), codes, loss

    def error(self, raw: Tensor, values: Tensor) -> Tensor:
        """The reconstruction loss."""
        if self.binary:
            return binary_cross_entropy_with_logits(raw, values)
        if self.settings.loss == "squared":
            return self.settings.gain**2 * mse_loss(raw, values)
        smooth = smooth_l1_loss(raw, values, beta=1 / 9) if len(self.patch) == 3 else 0
        return smooth + self.settings.absolute_weight * l1_loss(raw, values)

    def shown(self, raw: Tensor) -> Tensor:
        """Values, not yet clipped, from the decoder's raw output."""
        return raw.sigmoid() if self.binary else raw

    @torch.no_grad()
    def encode(self, values: Tensor) -> Tensor:
        return self._quantise(values)[2]

    def vectors(self, codes: Tensor) -> Tensor:
        """The codebook's vector for each code."""
        return self.quantiser.codebook.detach()[codes.long()]

    @torch.no_grad()
    def decode(self, codes: Tensor) -> Tensor:
        return self.shown(self.draw(self.last(self._features(self.vectors(codes))))).clamp(0, 1)
