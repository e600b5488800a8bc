"""The networks. Each takes points [ray, sample, 3] in [-1, 1]³ to attenuation [ray, sample]."""

import math
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from xct_neural_fields.settings import Plan

_FEATURES = 2  # of each hash level
_PRIMES = 1, 2654435761, 805459861
_HEADS = 8
_START = -2.0  # of the output's bias: most of a grid is air


class Sines(nn.Module):
    """The position, and its sines and cosines over some octaves."""

    rates: Tensor

    def __init__(self, octaves: int) -> None:
        super().__init__()
        self.register_buffer("rates", math.pi / 2 * torch.kron(torch.eye(3), 2.0 ** torch.arange(octaves)[None]))
        self.width = 3 + 6 * octaves

    def forward(self, points: Tensor) -> Tensor:
        phases = points @ self.rates
        return torch.cat([points, phases.sin(), phases.cos()], -1)


class HashGrid(nn.Module):
    """Trilinear features from grids that double in resolution. Those too large for a table share its entries."""

    def __init__(self, levels: int, coarsest: int, table_bits: int, is_flat: bool) -> None:
        super().__init__()
        self.cells, self.width = [coarsest << level for level in range(levels)], levels * _FEATURES
        shapes = [(n + 1, n + 1, 1 if is_flat else n + 1) for n in self.cells]
        self.tables = nn.ParameterList(
            torch.empty((1, _FEATURES, *shape) if math.prod(shape) <= 2**table_bits else (2**table_bits, _FEATURES))
            for shape in shapes
        )
        for table in self.tables:
            nn.init.uniform_(table, -1e-4, 1e-4)

    @staticmethod
    def _hashed(table: Tensor, cells: int, points: Tensor) -> Tensor:
        at = (points + 1) * (cells / 2)
        low = at.floor()
        keys = [[(low[:, k].long() + side) * _PRIMES[k] for side in (0, 1)] for k in range(3)]
        shares = [[1 - part, part] for part in (at - low).unbind(1)]
        rows = torch.stack([x ^ y ^ z for x, y, z in product(*keys)], 1) & (len(table) - 1)
        weights = torch.stack([x * y * z for x, y, z in product(*shares)], 1)
        return (table.index_select(0, rows.flatten()).view(-1, 8, _FEATURES) * weights[..., None]).sum(1)

    def forward(self, points: Tensor) -> Tensor:
        flat = points.reshape(-1, 3)
        reversed_ = flat.flip(1)[None, None, None]  # grid_sample takes the last axis first
        parts = [
            self._hashed(table, cells, flat)
            if table.ndim == 2
            else functional.grid_sample(table, reversed_, padding_mode="border", align_corners=True)[0, :, 0, 0].T
            for table, cells in zip(self.tables, self.cells, strict=True)
        ]
        return torch.cat(parts, 1).view(*points.shape[:-1], self.width)


class PairAttention(nn.Module):
    """SAX-NeRF's transformer block, over each two consecutive samples of a ray."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.bias, self.merge = nn.Parameter(torch.zeros(2, 2, _HEADS)), nn.Linear(width, width)
        first, second, third = (nn.Linear(a * width, b * width, bias=False) for a, b in ((1, 4), (4, 4), (4, 1)))
        self.mix = nn.Sequential(nn.LayerNorm(width), first, nn.GELU(), second, nn.GELU(), third)
        for weight in (self.merge.weight, self.merge.bias, third.weight):  # so that it starts as the identity
            nn.init.zeros_(weight)

    def forward(self, features: Tensor) -> Tensor:
        width = features.shape[-1]
        query, key, value = self.project(features).view(-1, 2, 3, width // _HEADS, _HEADS).unbind(2)
        # A softmax over two is a sigmoid of their difference, which is several times quicker.
        lead = (
            (query * (key[:, :1] - key[:, 1:])).sum(2) / math.sqrt(width / _HEADS) + self.bias[:, 0] - self.bias[:, 1]
        )
        attended = torch.lerp(value[:, 1:], value[:, :1], lead.sigmoid()[:, :, None])
        features = features + self.merge(attended.reshape(features.shape))
        return features + self.mix(features)


class Field(nn.Module):
    """An encoding, then layers whose middle one sees the encoding again."""

    def __init__(self, method: str, plan: Plan, is_flat: bool) -> None:
        super().__init__()
        grid = method != "intratomo"
        self.encoding = HashGrid(plan.levels, plan.coarsest, plan.table_bits, is_flat) if grid else Sines(plan.levels)
        self.skip, self.is_capped, encoded = (plan.depth + 1) // 2, plan.activation == "sigmoid", self.encoding.width
        inputs = [(n > 0) * plan.width + (n in (0, self.skip)) * encoded for n in range(plan.depth)]
        self.layers = nn.ModuleList(nn.Linear(count, plan.width) for count in inputs)
        if method == "sax-nerf":
            self.layers[1] = nn.Sequential(*[self.layers[1]] * (self.skip == 1), PairAttention(plan.width))
        self.last = nn.Linear(plan.width, 1)
        nn.init.constant_(self.last.bias, _START)

    def forward(self, points: Tensor) -> Tensor:
        features = encoded = self.encoding(points)
        for n, layer in enumerate(self.layers):
            features = functional.leaky_relu_(layer(torch.cat([encoded, features], -1) if n == self.skip else features))
        raw = self.last(features)[..., 0]
        return raw.sigmoid() if self.is_capped else functional.softplus(raw)
