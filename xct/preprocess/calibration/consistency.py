"""Measures how inconsistent views are: what is left of them when any volume at all may explain them.

The volume is coarse enough for the views to overdetermine it, and has no prior but the object's outline. So a pore or
a true gradient of density leaves no residual, and a fault of the scanner does.
"""

import numpy as np
import torch
from torch import Tensor

from xct.geometry import Geometry
from xct.ops.projector import Projector
from xct.ops.resize import cosine_basis
from xct.volume import Grid

# Standard deviations in pixels. The first hides what voxels as large as the pixels cannot represent. The second also
# hides the fine detail that the solve has not converged on.
_BLUR = 1.0
_FURTHER_BLUR = 1.5
_PROJECTOR_TOLERANCE = 0.25  # voxels
_SEEN_AS_AIR = 0.15  # of the views, which puts a voxel outside the object even if some of them are misaligned
_RIDGE = 1e-4  # of the usual view's sensitivity to a parameter, so that a blank view's stays 0


def _frequencies(count: int) -> Tensor:
    """Those of a cosine transform, in cycles a pixel."""
    return (torch.arange(count) + 0.5) / (2 * count)


def _gaussian_response(squared_frequencies: Tensor, sigma: float) -> Tensor:
    return torch.exp(-2 * (np.pi * sigma) ** 2 * squared_frequencies)


class ConsistencyModel:
    """Linear least squares for a coarse volume, and for some parameters that each view has to itself.

    It works on spectra [view, frequency]: weighted cosine transforms of views.

    Attributes:
        squared_frequencies: Of each entry of a spectrum.
        low_pass: Keeps those entries of a residual that are not mere lack of convergence.
    """

    def __init__(self, geometry: Geometry, grid: Grid) -> None:
        self.grid = grid
        self.set_geometry(geometry)
        x, y = (grid.origin[axis] + grid.spacing[axis] * np.arange(grid.shape[axis]) for axis in (0, 1))
        self._in_cylinder = torch.from_numpy(np.hypot(x[:, None, None], y[:, None]) <= grid.size[0] / 2).float()
        self._support = self._in_cylinder

        rows, cols = geometry.shape[1:]
        across = _frequencies(cols)[:, None]
        down = _frequencies(rows)[:, None]
        ramp = across.sqrt()  # a ramp filter, once squared, which hastens convergence
        self._across = cosine_basis(cols, cols) * _gaussian_response(across**2, _BLUR) * ramp
        self._down = (cosine_basis(rows, rows) * _gaussian_response(down**2, _BLUR)).T
        self.squared_frequencies = (across**2 + down.T**2).flatten()
        self.low_pass = _gaussian_response(self.squared_frequencies, _FURTHER_BLUR)

    def set_geometry(self, geometry: Geometry) -> None:
        self._projector = Projector(self.grid, geometry, _PROJECTOR_TOLERANCE)

    def restrict_to_hull(self, is_empty: Tensor) -> None:
        """Keep matter off the rays of these pixels [view, row, col], where it could hide an inconsistency."""
        rays = self._projector.adjoint(torch.ones(is_empty.shape))
        empty_rays = self._projector.adjoint(is_empty.float())
        self._support = self._in_cylinder * (empty_rays <= _SEEN_AS_AIR * rays)

    def spectra(self, images: Tensor) -> Tensor:
        """From [..., row, col] to [..., frequency]."""
        return (self._across @ images.mT @ self._down).flatten(-2)

    def predict(self, volume: Tensor) -> Tensor:
        return self.spectra(self._projector.forward(volume))

    def set_view_derivatives(self, derivatives: Tensor) -> None:
        """Spectra [view, parameter, frequency]: how each view changes with each parameter of its own."""
        gram = (derivatives @ derivatives.mT).double()
        ridge = _RIDGE * gram.diagonal(dim1=1, dim2=2).mean(0).clamp(min=1e-30)
        self._whitening = torch.linalg.cholesky(gram + ridge.diag()).inverse().float()
        self._view_bases = self._whitening @ derivatives

    def fit_view_parameters(self, residual: Tensor) -> Tensor:
        """The parameters [view, parameter] that best explain a residual."""
        return (self._whitening.mT @ (self._view_bases @ residual[..., None]))[..., 0]

    def explain(self, residual: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
        """The volume that best explains spectra, by conjugate gradients (CGLS), and the residual that is left."""
        residual = self._remove_view_parameters(residual)
        volume = torch.zeros(self.grid.shape)
        direction = torch.zeros(self.grid.shape)
        last_norm = 1.0
        for _ in range(iterations):
            gradient = self._backproject(residual)
            norm = squared_norm(gradient)
            direction = gradient.add_(direction, alpha=norm / last_norm)
            change = self._remove_view_parameters(self.predict(direction))
            curvature = squared_norm(change)
            if not (norm > 0 and curvature > 0):
                break
            volume.add_(direction, alpha=norm / curvature)
            residual.sub_(change, alpha=norm / curvature)
            last_norm = norm
        return volume, residual

    def _remove_view_parameters(self, residual: Tensor) -> Tensor:
        return residual - (residual[:, None] @ self._view_bases.mT @ self._view_bases)[:, 0]

    def _backproject(self, residual: Tensor) -> Tensor:
        geometry = self._projector.geometry
        columns = self._across.T @ residual.view(-1, geometry.cols, geometry.rows) @ self._down.T
        return self._projector.adjoint(columns.mT).mul_(self._support)


def squared_norm(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values)) ** 2
