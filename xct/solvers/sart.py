"""SART (Andersen and Kak, 1984): corrects the volume with one view at a time."""

import numpy as np
import torch
from torch import Tensor

from xct import devices
from xct.errors import XctError
from xct.ops import kernels
from xct.ops.backprojection import VoxelDrivenBackprojector
from xct.ops.projector import Projector
from xct.ops.resize import bin_to_grid
from xct.scan import Scan

_PROJECTOR_TOLERANCE = 0.35  # voxels
# Voxels much larger than pixels would see only a few noisy samples of the residual.
_FINEST_PIXEL = 0.5  # voxels. Finer pixels are binned
_BINNED_PIXEL = 0.7  # voxels
_COARSE_RELAXATION = 0.7


def _golden_order(angles: np.ndarray) -> np.ndarray:
    """An order in which each view looks from far away from those just before it."""
    golden = np.arange(len(angles)) * (np.sqrt(5) - 1) / 2 % 1
    by_direction = np.argsort(angles % np.pi, kind="stable")
    return by_direction[np.argsort(np.argsort(golden))]


class Sart:
    """Sweeps of x ← max(0, x + relaxation · B((b − A x) / ray length)) over the views of a scan.

    Args:
        spread: Take the views in golden-angle order, which converges sooner, and not by rising angle.
    """

    def __init__(self, scan: Scan, relaxation: float = 1.0, spread: bool = True) -> None:
        pixel_width = scan.geometry.pixel_size_at(scan.grid.center)[0]
        if pixel_width < _FINEST_PIXEL * min(scan.grid.spacing[:2]):
            scan = bin_to_grid(scan, scan.grid, _BINNED_PIXEL)
        geometry = scan.geometry
        self.grid = scan.grid
        self.projector = Projector(scan.grid, geometry, _PROJECTOR_TOLERANCE)
        self.measured = kernels.to_column_major(devices.put(scan.projections))
        self.measured_norm = float(self.measured.norm()) or 1.0

        ray_lengths = self.projector.forward(kernels.zeros(self.grid.shape).add_(1))
        crosses_grid = ray_lengths > min(self.grid.spacing) / 2
        self._weights = torch.where(crosses_grid, relaxation / ray_lengths, 0)

        order = _golden_order(geometry.angles) if spread else np.argsort(geometry.angles, kind="stable")
        self._views = [slice(view, view + 1) for view in order]
        self._backprojector = VoxelDrivenBackprojector(scan.grid, geometry)

    def sweep(self, volume: Tensor) -> float:
        """Correct the volume in place. Returns the norm of the residuals that were corrected, over the views'."""
        residual_norms = []
        for view in self._views:
            residual = self.projector.forward(volume, view).sub_(self.measured[view])
            residual_norms.append(residual.norm())
            correction = residual.mul_(self._weights[view]).neg_()
            self._backprojector.add(volume, correction, view, floor=0)
        return float(torch.stack(residual_norms).norm() / self.measured_norm)

    def solve(self, sweeps: int) -> Tensor:
        """The volume after so many sweeps from zero."""
        volume = kernels.zeros(self.grid.shape)
        for _ in range(sweeps):
            self.sweep(volume)
        return volume

    def residual(self, volume: Tensor) -> Tensor:
        """A x − b, [view, row, col]."""
        return self.projector.forward(volume).sub_(self.measured)

    def misfit(self, volume: Tensor) -> float:
        """‖A x − b‖."""
        return float(torch.linalg.vector_norm(self.residual(volume), dtype=torch.float64))

    def relative_misfit(self, volume: Tensor) -> float:
        """‖A x − b‖ / ‖b‖."""
        return self.misfit(volume) / self.measured_norm


def coarse_sart(scan: Scan, size: int = 64, sweeps: int = 6, views: int = 60) -> tuple[Tensor, Sart]:
    """A rough volume in a fraction of a second, on a grid of at most `size` voxels a side."""
    grid = scan.grid.resized(min(size, max(scan.grid.shape)))
    solver = Sart(bin_to_grid(scan.limit_views(views), grid), _COARSE_RELAXATION)
    return solver.solve(sweeps), solver


def mass_quantile(volume: Tensor, share: float) -> float:
    """The attenuation below which `share` of an object's mass lies."""
    values = np.sort(volume.cpu().numpy(), axis=None)
    mass = np.cumsum(values, dtype=np.float64)
    if not mass[-1] > 0:
        raise XctError(
            "The projections show nothing inside the grid. Check that they are -log(I / I0), and the offsets."
        )
    return float(values[np.searchsorted(mass, share * mass[-1])])
