"""Finds what air reads, which is 0 only if the beam's intensity was known."""

import numpy as np

from xct.scan import Scan


def air_level(images: np.ndarray) -> float:
    """The level at the detector's left or right edge if that edge sees air, and otherwise 0.

    An edge sees air if it is faint and flat. An object that overhangs it gets thicker inwards.
    """
    width = max(images.shape[2] // 64, 1)
    if images.shape[2] < 8 * width:
        return 0.0
    sample = images[:: max(len(images) // 32, 1)]
    top = np.quantile(sample[:, :: max(images.shape[1] // 64, 1)], 0.999)
    levels = []
    for side in (sample, sample[..., ::-1]):
        outer, inner = side[..., :width].mean(-1), side[..., width : 2 * width].mean(-1)
        level = float(np.median(outer))
        faint = level < 0.5 * top
        flat = abs(np.median(inner - outer)) < 0.005 * (top - level)
        # Noise that was clipped at zero has a positive mean, and no offset.
        clipped = side.min() == 0 and (side[..., :width] == 0).mean() > 0.25
        if faint and flat:
            levels.append(0.0 if clipped else level)
    return float(np.mean(levels)) if levels and np.ptp(levels) < 0.02 * top else min(levels, default=0.0)


def without_air(scan: Scan) -> Scan:
    level, top = air_level(scan.projections), scan.projections.max()
    if np.mean(scan.projections[..., [0, -1]] > level + 0.15 * (top - level)) > 0.1:
        scan = scan.but(
            "The object reaches past the detector's sides. If it is wider than the grid, its rim reads high."
        )
    if abs(level) < 1e-3 * top:
        return scan
    return scan.but(f"Subtracted an air level of {level:.3g}.", projections=scan.projections - np.float32(level))
