"""Changes the resolution of projections and volumes, keeping what they cover."""

import numpy as np
import torch
from scipy.fft import idct
from torch import Tensor
from torch.nn.functional import interpolate

from xct.ops import kernels
from xct.scan import Scan
from xct.volume import Grid


def _overlaps(old: int, new: int) -> Tensor:
    """[new, old] weights that average the old cells which each new cell covers."""
    edges = torch.linspace(0, old, new + 1, dtype=torch.float64)[:, None]
    return ((edges - torch.arange(old)).clamp(0, 1).diff(dim=0) * (new / old)).float()


def cosine_basis(size: int, count: int) -> Tensor:
    """The first `count` rows of the orthonormal discrete cosine transform."""
    return torch.from_numpy(idct(np.eye(count, size), norm="ortho")).float()


def resize_volume(volume: Tensor, shape: tuple[int, ...], sharp: bool = False) -> Tensor:
    """Interpolate linearly along axes that grow, and average along those that shrink.

    Args:
        sharp: Shrink by dropping high frequencies instead. That may ring, but adds no blur.
    """
    for axis, (old, new) in enumerate(zip(volume.shape, shape, strict=True)):
        if new == old:
            continue
        if new < old and sharp:
            weights = cosine_basis(new, new).T @ cosine_basis(old, new) * (new / old) ** 0.5
        elif new < old:
            weights = _overlaps(old, new)
        else:
            weights = interpolate(torch.eye(old)[None], new, mode="linear")[0].T
        weights = weights.to(volume.device)
        out = kernels.zeros([new if k == axis else n for k, n in enumerate(volume.shape)], volume.device)
        if axis == 0:
            torch.matmul(weights, volume.flatten(1), out=out.flatten(1))
        else:
            torch.matmul(*((weights, volume) if axis == 1 else (volume, weights.T)), out=out)
        volume = out
    return volume


def binned(scan: Scan, grid: Grid, pixel: float = 1.0, sharp: bool = False) -> Scan:
    """The scan on another grid, with pixels merged until their shadows are `pixel` voxels wide."""
    geometry = scan.geometry
    width, height = geometry.pixel_at(grid.center)
    cols = round(geometry.cols * min(1, width / (pixel * min(grid.spacing[:2]))))
    rows = round(geometry.rows * min(1, height / (pixel * grid.spacing[2])))
    geometry = geometry.resized(max(rows, 1), max(cols, 1))
    return Scan(resize_volume(torch.from_numpy(scan.projections), geometry.shape, sharp).numpy(), geometry, grid)
