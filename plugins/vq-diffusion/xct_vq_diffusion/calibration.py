"""Measures how well the spread of samples foretells the error of their mean."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

_EDGES = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0)  # of the spread, at a full scale of 1
_BRIGHTER = 3


def _correlation(a: Tensor, b: Tensor) -> float:
    return float(torch.corrcoef(torch.stack([a, b])).nan_to_num()[0, 1])


class Calibration:
    """Takes spreads and errors [case, x, y, z] a run at a time.

    Attributes:
        shown: Both of the first run, brightened for a picture.
    """

    def __init__(self) -> None:
        self.shown: dict[str, Tensor] = {}
        self._cases: list[tuple[float, float, float]] = []
        self._bins = np.zeros((3, len(_EDGES) - 1))  # voxels, squared spread, squared error

    def add(self, spread: Tensor, error: Tensor) -> None:
        error = error.abs()
        self.shown = self.shown or {
            f"spread (x{_BRIGHTER})": _BRIGHTER * spread,
            f"error (x{_BRIGHTER})": _BRIGHTER * error,
        }
        for a, b in zip(spread.flatten(1), error.flatten(1), strict=True):
            self._cases.append((_correlation(a, b), float(a.norm()), float(b.norm())))
        bins = torch.bucketize(spread.flatten(), torch.tensor(_EDGES[1:-1])).numpy()
        for total, weights in zip(self._bins, (None, spread.square(), error.square()), strict=True):
            total += np.bincount(bins, None if weights is None else weights.flatten().numpy(), len(total))

    def scores(self) -> dict[str, float]:
        """Pearson's correlations: over the voxels of a case, on average; and of the root mean squares, over cases."""
        within, spread, error = torch.tensor(self._cases).T
        between = {"uncertainty_case_correlation": _correlation(spread, error)} if len(spread) > 2 else {}
        return {"uncertainty_voxel_correlation": float(within.mean()), **between}

    def summary(self) -> str:
        parts = [
            f"{low:g} to {high:g} ({voxels / self._bins[0].sum():.1%} of voxels): "
            f"{(spread / voxels) ** 0.5:.3f} and {(error / voxels) ** 0.5:.3f}"
            for (low, high), (voxels, spread, error) in zip(pairwise(_EDGES), self._bins.T, strict=True)
            if voxels
        ]
        return f"Root mean square spread and error, where the spread is {'; '.join(parts)}."
