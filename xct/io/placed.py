"""What the volume formats share: an array with an affine."""

import math
from pathlib import Path

import numpy as np

from xct import memory
from xct.errors import XctError
from xct.volume import Grid, Volume


def check_size(path: Path, shape: tuple[int, ...]) -> None:
    """Judge a volume by its header, before it is read."""
    if len(shape) < 2 or math.prod(shape[3:]) != 1:
        raise XctError(f"{path} holds an array of shape {tuple(shape)}. Save one 3D volume.")
    memory.require(12 * math.prod(map(int, shape)), f"Reading {path}", "Crop or shrink it first.")


def placed(path: Path, values: np.ndarray, affine: np.ndarray, peak: float | None = None) -> Volume:
    """Centre the array on the scan's origin, and keep its `affine` to LPS mm as the placement."""
    if values.dtype.kind not in "biuf":
        raise XctError(f"{path} holds {values.dtype} values. Save real numbers.")
    values = values.reshape((*values.shape, 1)[:3])
    try:
        grid = Grid(values.shape, np.linalg.norm(affine[:3, :3], axis=0))
        return Volume(values, grid, affine @ np.linalg.inv(grid.affine), peak)
    except XctError as error:
        raise XctError(f"{path}: {error}") from None
