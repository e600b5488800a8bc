"""The Gaussians being fitted, with their optimiser's state. Lengths are in halves of the volume's longest side."""

from collections.abc import Sequence

import torch
from torch import Tensor

from xct.ops import kernels
from xct_r2_gaussian.kernels import DENSITY, MEANS, PARAMETERS, SCALES, compiled

_VALUE, _GRADIENT, _RAW, _MEAN, _SQUARE = range(5)
_BETAS = 0.9, 0.999


def _morton_order(means: Tensor) -> Tensor:
    """An order in which neighbours in the list are neighbours in space, and so share strips and cache lines."""
    cells = ((means + 1) * 64).clamp(0, 127).long()
    bits = [((cells[axis] >> bit) & 1) << (3 * bit + axis) for bit in range(7) for axis in range(3)]
    return torch.stack(bits).sum(0).argsort(stable=True)


class Model:
    """Scales are stored through a sigmoid between `bounds`, and densities through a softplus."""

    def __init__(self, table: Tensor, bounds: tuple[float, float]) -> None:
        self.bounds, self._steps = bounds, 0
        self._state = torch.zeros(5, PARAMETERS, 0)
        self.replace(table[:, :0], torch.zeros(0, dtype=torch.bool), table)

    def __len__(self) -> int:
        return self._state.shape[2]

    def replace(self, survivors: Tensor, keep: Tensor, newcomers: Tensor) -> None:
        """Give the kept Gaussians the values `survivors`, and add `newcomers` with no momentum."""
        state = torch.cat([self._state[..., keep], torch.zeros(5, *newcomers.shape)], 2)
        table, (low, high) = torch.cat([survivors, newcomers], 1), self.bounds
        table[SCALES].clamp_(1.01 * low, 0.99999 * high)
        density = table[DENSITY].clamp_(min=1e-12)
        state[_VALUE] = state[_RAW] = table
        state[_RAW, SCALES] = torch.logit((table[SCALES] - low) / (high - low))
        state[_RAW, DENSITY] = density + torch.log(-torch.expm1(-density))
        order = _morton_order(table[MEANS]).expand_as(state)
        self._state = torch.gather(state, 2, order, out=kernels.zeros(state.shape))
        self.table, self.gradient = self._state[_VALUE], self._state[_GRADIENT]

    def step(self, rates: Sequence[float]) -> None:
        """One Adam step from `gradient`, which it clears. `rates` are of means, scales, rotations and densities."""
        self._steps += 1
        means, scales, quats, density = rates
        compiled().adam_step(
            self._state, [means] * 3 + [scales] * 3 + [quats] * 4 + [density], self._steps, *_BETAS, *self.bounds
        )
