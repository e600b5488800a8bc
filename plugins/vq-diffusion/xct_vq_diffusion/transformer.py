"""The transformer that predicts a volume's codes from its views, and from the codes known so far."""

import math
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from xct_vq_diffusion.blocks import Block, Pointwise, fold
from xct_vq_diffusion.lift import CHANNELS
from xct_vq_diffusion.settings import TrainSettings

_NEIGHBOUR_WIDTH = 16


@dataclass
class Condition:
    """What the views say of a batch. It does not depend on the volume's codes, so sampling works it out once.

    Attributes:
        places: What is added to each code's embedding, [batch, position, width].
        views: The views' tokens [batch, token, width], if they attend to the codes and so cannot be cached.
        memory: Otherwise each layer's keys and values of the views, [2, batch, head, token, head width].
    """

    places: Tensor
    views: Tensor | None
    memory: list[Tensor]

    def repeated(self, times: int) -> "Condition":
        """Each case `times` times in a row."""
        views = None if self.views is None else self.views.repeat_interleave(times, 0)
        memory = [pair.repeat_interleave(times, 1) for pair in self.memory]
        return Condition(self.places.repeat_interleave(times, 0), views, memory)


def _pick(tokens: Tensor, at: Tensor | None) -> Tensor:
    return tokens if at is None else tokens.gather(1, at[..., None].expand(-1, -1, tokens.shape[2]))


def _neighbours(latent: tuple[int, ...], earlier_only: bool) -> Tensor:
    """[position, neighbour] indices of the 3³ cells round each position. Outside is one past the last position."""
    count = math.prod(latent)
    padded = pad(torch.arange(count).reshape(latent), (1,) * 6, value=count)
    x, y, z = latent
    shifts = list(product(range(3), repeat=3))[: 13 if earlier_only else 27]
    return torch.stack([padded[i : i + x, j : j + y, k : k + z].flatten() for i, j, k in shifts], 1)


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, nn.Dropout(dropout)
        self.norm, self.query, self.pair = nn.LayerNorm(width), nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(
        self,
        tokens: Tensor,
        past: Tensor | None = None,
        allowed: Tensor | None = None,
        at: Tensor | None = None,
        slot: int | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The new tokens, and the keys and values that they attended to.

        Args:
            past: Keys and values of earlier tokens.
            allowed: Which keys each token may see.
            at: The only tokens whose outputs are wanted, [batch, token].
            slot: Where in `past` to write the one new token, in place of copying all of it.
        """
        normed = self.norm(tokens)
        query = self.query(_pick(normed, at)).unflatten(2, (self.heads, -1)).transpose(1, 2)
        pair = self.pair(normed).unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if past is not None and slot is not None:
            past[..., slot : slot + 1, :] = pair
            pair = past[..., : slot + 1, :]
        elif past is not None:
            pair = torch.cat([past, pair], 3)
        mixed = scaled_dot_product_attention(query, pair[0], pair[1], allowed, self.dropout.p * self.training)
        tokens = _pick(tokens, at) + self.dropout(self.out(mixed.transpose(1, 2).flatten(2)))
        return tokens + self.dropout(self.mlp(tokens)), pair


class Transformer(nn.Module):
    """Codes are [batch, position]. The code `mask` marks an unknown one, and is the autoregressive start."""

    around: Tensor

    def __init__(self, settings: TrainSettings) -> None:
        super().__init__()
        own, latent = settings.transformer, settings.volume.latent
        width = own.width
        self.positions, self.mask = math.prod(latent), settings.volume.codes
        self.autoregressive, self.cached = own.autoregressive, own.cache_views or own.autoregressive
        self.code = nn.Embedding(self.mask + 1, width)
        self.place = nn.Embedding(self.positions, width)
        self.view = nn.Linear(settings.picture.code_width, width)
        self.view_place = nn.Embedding(settings.data.views * math.prod(settings.picture.latent), width)
        self.dropout = nn.Dropout(own.dropout)
        self.layers = nn.ModuleList(Layer(width, own.heads, own.dropout) for _ in range(own.layers))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, self.mask, bias=False))
        nn.init.normal_(self.code.weight, std=0.02)
        nn.init.zeros_(self.place.weight)
        nn.init.zeros_(self.view_place.weight)

        self.local = None
        if own.neighbours:
            self.register_buffer("around", _neighbours(latent, own.autoregressive), persistent=False)
            self.neighbour = nn.Embedding(self.mask + 2, _NEIGHBOUR_WIDTH)
            self.local = nn.Linear(self.around.shape[1] * _NEIGHBOUR_WIDTH, width)
            # Positions on one line start alike, so that attention soon finds the codes along a ray.
            x, y, z = (0.3 * torch.randn(n, width) for n in latent)
            self.place.weight.data.copy_((x[:, None, None] + y[:, None] + z).flatten(0, 2))
        self.patch, self.lift = tuple(settings.data.size // n for n in latent), None
        if own.lift_blocks:
            blocks = [Block("compact", 3, width, width) for _ in range(own.lift_blocks)]
            self.lift = nn.Sequential(Pointwise(CHANNELS * math.prod(self.patch), width), *blocks)

    def condition(self, views: Tensor, lifted: Tensor | None) -> Condition:
        """Digest the views' codebook vectors [batch, view, position, code width], and what `Lift` made of them."""
        tokens = self.view(views.flatten(1, 2))
        tokens = self.dropout(tokens + self.view_place(torch.arange(tokens.shape[1], device=views.device)))
        places = self.place(torch.arange(self.positions, device=views.device)).expand(len(views), -1, -1)
        if self.lift is not None and lifted is not None:
            places = places + self.lift(fold(lifted, self.patch)).flatten(2).mT
        if not self.cached:
            return Condition(places, tokens, [])
        memory = []
        for layer in self.layers:
            tokens, pair = layer(tokens)
            memory.append(pair)
        return Condition(places, None, memory)

    def _embed(self, codes: Tensor, condition: Condition, span: slice = slice(None)) -> Tensor:
        own = pad(codes[:, :-1], (1, 0), value=self.mask) if self.autoregressive else codes
        tokens = self.code(own[:, span]) + condition.places[:, span]
        if self.local is not None:
            around = pad(codes, (0, 1), value=self.mask + 1)[:, self.around[span]]
            tokens = tokens + self.local(self.neighbour(around).flatten(2))
        return self.dropout(tokens)

    def predict(self, codes: Tensor, condition: Condition, at: Tensor | None = None) -> Tensor:
        """Logits [batch, position, code], or only those at the positions `at` [batch, n].

        The autoregressive variant predicts each code from the ones before it.
        """
        tokens, allowed = self._embed(codes, condition), None
        if condition.views is not None:  # they go last, so that positions index the sequence
            tokens = torch.cat([tokens, condition.views], 1)
            at = torch.arange(self.positions, device=codes.device).expand_as(codes) if at is None else at
        if self.autoregressive:
            seen = condition.memory[0].shape[3]
            allowed = codes.new_ones((self.positions, seen + self.positions), dtype=torch.bool).tril(seen)
        for index, layer in enumerate(self.layers):
            past = condition.memory[index] if self.cached else None
            tokens, _ = layer(tokens, past, allowed, at if layer is self.layers[-1] else None)
        return self.head(tokens).float()

    def cache(self, condition: Condition) -> list[Tensor]:
        """The views' keys and values, with room after them for those of every code."""
        return [pad(pair, (0, 0, 0, self.positions)) for pair in condition.memory]

    def next(self, codes: Tensor, condition: Condition, position: int, cache: list[Tensor]) -> Tensor:
        """Autoregressive logits [batch, code] at one position. Call it for each in turn, with the same cache."""
        token = self._embed(codes, condition, slice(position, position + 1))
        for layer, past in zip(self.layers, cache, strict=True):
            token, _ = layer(token, past, slot=past.shape[3] - self.positions + position)
        return self.head(token)[:, 0].float()

    def forward(self, codes: Tensor, views: Tensor, lifted: Tensor | None) -> Tensor:
        return self.predict(codes, self.condition(views, lifted))
