"""Tells raw detector readings from line integrals."""

from pathlib import Path

import numpy as np

from xct.errors import XctError


def refuse_counts(path: Path, images: np.ndarray, stored: np.dtype) -> None:
    """Raise if images [view, row, col] are integers, or are flat and brightest at both edges, as air would be."""
    if stored.kind != "f":
        raise XctError(f"The projections in {path} are {stored}, like raw counts. Store -log(I / I0) as floats.")
    sample, width = images[:: max(len(images) // 8, 1)].astype(np.float32), max(images.shape[2] // 32, 1)
    profile = sample.mean((0, 1))
    if len(profile) < 8:
        return
    edges, inner = profile[[0, -1]], profile[[width, -1 - width]]
    is_flat = (np.abs(edges - inner) < 0.015 * edges).all()
    is_top = np.median(sample[..., [0, -1]]) > 0.6 * np.quantile(sample, 0.999)
    if is_flat and is_top and edges.min() > 1.03 * profile[len(profile) // 4 : -len(profile) // 4].mean() > 0:
        raise XctError(f"The projections in {path} are brightest in air, like intensities. Store -log(I / I0).")
