"""Lays out line charts, in per cent of the plot's width and height."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_POINTS = 512


def chart(lines: Sequence[ArrayLike], linear: bool = False) -> dict[str, Any]:
    """Lines of equal length on one axis, which is logarithmic if they are positive and span a decade."""
    values = np.array(lines, float)
    finite = np.isfinite(values)
    low, high = (values[finite].min(), values[finite].max()) if finite.any() else (0.0, 0.0)
    is_log = not linear and 0 < 10 * low <= high
    if is_log:
        values, low, high = np.log10(np.where(finite, values, 1)), np.log10(low), np.log10(high)
    ticks = np.linspace(high, low, 3)
    heights = 100 * (high - values) / (high - low) if high > low else np.full(values.shape, 50)
    last = max(values.shape[1] - 1, 1)
    points = []
    for line, known in zip(heights, finite, strict=True):
        steps = np.flatnonzero(known)
        steps = steps[np.linspace(0, len(steps) - 1, min(len(steps), _POINTS)).round().astype(int)]
        points.append(" ".join(f"{100 * step / last:.2f},{line[step]:.1f}" for step in steps))
    return {
        "lines": points,
        "ticks": [f"{tick:.3g}" for tick in (10**ticks if is_log else ticks)],
        "count": values.shape[1],
        "is_log": is_log,
    }
