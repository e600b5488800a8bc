"""Turns a volume the right way up, and moves values between its grid and the cube around it."""

from dataclasses import replace

import numpy as np
import torch
from nibabel import orientations
from torch import Tensor

from xct import resampling
from xct.volume import Grid, Volume

_PADDED = 0.8  # a grid that fills this share of the cube's side keeps its voxels


def upright(volume: Volume) -> Volume:
    """Swap and reverse axes so that x runs to the patient's left, y to the back and z to the head.

    Nothing is resampled, and the placement keeps every voxel where it was.
    """
    affine = volume.placement @ volume.grid.affine
    turn = orientations.io_orientation(affine)
    values = orientations.apply_orientation(volume.values, turn)
    affine = affine @ orientations.inv_ornt_aff(turn, volume.grid.shape)
    grid = Grid(values.shape, np.take(volume.grid.spacing, np.argsort(turn[:, 0])), volume.grid.center)
    return replace(volume, values=values, grid=grid, placement=affine @ np.linalg.inv(grid.affine))


def upright_axes(placement: np.ndarray) -> np.ndarray:
    """The swaps and reversals that come nearest to a placement, as a matrix [new axis, old axis]."""
    order, signs = orientations.io_orientation(placement).T
    return np.eye(3)[:, order.astype(int)] * signs


def turned(values: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Values [x, y, z] in the frame that such a matrix leads to."""
    turn = np.stack([abs(axes).argmax(0), axes.sum(0)], 1)
    return np.ascontiguousarray(orientations.apply_orientation(values, turn))


def cube_around(grid: Grid, size: int) -> Grid:
    """A cube of `size` voxels a side that holds the whole grid.

    It is the smallest one, unless padding alone makes a cube that is little larger, as from 28³ to 32³.
    """
    if np.allclose(grid.spacing, grid.spacing[0]) and _PADDED * size <= max(grid.shape) <= size:
        odd = np.subtract(size, grid.shape) % 2
        return Grid(size, grid.spacing[0], grid.center + odd * grid.spacing[0] / 2)
    return Grid(size, grid.size.max() / size, grid.center)


def regrid(values: Tensor, old: Grid, new: Grid) -> Tensor:
    """Values [x, y, z] on another grid of the same frame. What lies outside the old grid is 0."""
    if old == new:
        return values
    for axis in range(3):
        shares = resampling.coverage(old, new, axis) * resampling.weights(old, new, axis).toarray()
        values = torch.tensordot(values, torch.from_numpy(shares).to(values), ([0], [1]))
    return values
