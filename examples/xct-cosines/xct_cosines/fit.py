"""The method itself, imported only when it is chosen."""

import torch
from torch import Tensor

import xct
from xct.method import Reconstruction
from xct.progress import Progress
from xct.scan import Scan
from xct_cosines import CosineSettings


def _cosines(waves: int, voxels: int) -> Tensor:
    """Orthonormal rows, [wave, voxel]."""
    phases = torch.outer(torch.arange(min(waves, voxels)), (torch.arange(voxels) + 0.5) * torch.pi / voxels)
    return torch.nn.functional.normalize(phases.cos())


def reconstruct(scan: Scan, settings: CosineSettings, progress: Progress) -> Reconstruction:
    bases = [_cosines(settings.waves, voxels) for voxels in scan.grid.shape]

    def volume(weights: Tensor) -> Tensor:
        return torch.einsum("abc,ax,by,cz->xyz", weights, *bases)

    weights, residual = torch.zeros([len(basis) for basis in bases]), torch.tensor(scan.projections)
    for _ in progress.steps("Fitting", settings.rounds):  # draws the bar, and ends early on Ctrl-C
        descent = torch.einsum("xyz,ax,by,cz->abc", xct.backproject(residual, scan.grid, scan.geometry), *bases)
        change = xct.project(volume(descent), scan.grid, scan.geometry)
        step = descent.square().sum() / change.square().sum().clamp(min=1e-30)
        weights, residual = weights + step * descent, residual - step * change
    return Reconstruction(
        volume(weights).numpy(),
        model={"weights": weights.contiguous().numpy()},
        details={"misfit": residual.square().mean().sqrt().item()},
    )
