"""Chooses the flaws that the views support, and their size, in a linear model of the residual."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.optimize import lsq_linear

from xct.preprocess.calibration.flaws import GEOMETRIC

# How many times larger the squared residual must be without a flaw. On simulated scans of five volumes and a dozen sets
# of balls, flaws that matter gave over 2. Absent ones reached 1.4, in thin plates and shells.
_MISALIGNMENT_SUPPORTED = 1.8
_LINEARISATION_SUPPORTED = 1.5
_NARROWEST_OBJECT = 6  # voxels. Any smoothing of a narrower one seems to help, as the voxels cannot represent it.

# Weights beside the consistency's. Each term counts relative to what is left of it.
_EVEN_MATTER = 0.3
_EVEN_AIR = 0.3
_BLUR = 0.7  # voxels
_MATTER = 0.4  # of the object's usual attenuation
_REWEIGHTINGS = 6
_FEWEST_ROWS = 100
_LEAST_UNEVENNESS = 1e-4  # of line integrals in air, below which it is rounding

Group = tuple[str, ...]  # parameters that are kept or dropped together


@dataclass(frozen=True)
class LinearModel:
    """For values v of the parameters `names`, the residual is `residuals @ (*v, 1)`.

    Attributes:
        bounds: [name, 2].
        air: [pixel, name + 1], which gives in the same way how uneven the views' air is.
        volumes: [name + 1, x, y, z], whose sum with those weights is the volume.
    """

    names: Sequence[str]
    residuals: np.ndarray
    bounds: np.ndarray
    air: np.ndarray
    volumes: np.ndarray

    def misfit(self, values: np.ndarray) -> float:
        return float(np.square(self.residuals @ np.append(values, 1)).sum())

    def solve(self, groups: Sequence[Group]) -> np.ndarray:
        """The values that leave the least residual. Those outside the groups are 0."""
        is_free = np.isin(self.names, [name for group in groups for name in group])
        values = np.zeros(len(self.names))
        if is_free.any():
            lowest, highest = self.bounds[is_free].T
            jacobian = self.residuals[:, :-1][:, is_free]
            values[is_free] = lsq_linear(jacobian, -self.residuals[:, -1], (lowest, highest), method="bvls").x.clip(
                lowest, highest
            )
        return values

    def solve_supported(self, groups: Sequence[Group], confirmed: Sequence[Group] = ()) -> np.ndarray:
        """As `solve`, after backward elimination of the groups that explain little and are not `confirmed`."""
        kept = list(groups)
        doubted = [group for group in groups if group[0] in GEOMETRIC and group not in confirmed]
        while kept:
            least = self.misfit(self.solve(kept))
            needed = [least * _MISALIGNMENT_SUPPORTED * (group in doubted) for group in kept]
            without = [self.misfit(self.solve([other for other in kept if other != group])) for group in kept]
            if all(np.greater_equal(without, needed)):
                break
            kept.pop(int(np.argmin(np.subtract(without, needed))))

        misalignments = [group for group in kept if group[0] in GEOMETRIC]
        if misalignments == kept:
            return self.solve(kept)
        values = self._solve_with_flatness(kept)
        if all(group in confirmed for group in kept if group not in misalignments):
            return values
        unlinearised = self.solve(misalignments)
        before, after = (self.misfit(each) * self._air_misfit(each) for each in (unlinearised, values))
        is_supported = before > _LINEARISATION_SUPPORTED * after
        return values if is_supported and self._object_width() >= _NARROWEST_OBJECT else unlinearised

    def _air_misfit(self, values: np.ndarray) -> float:
        """A second witness: scatter brightens the air beside an object, which no matter could do."""
        if len(self.air) < _FEWEST_ROWS:
            return 1.0
        return float(np.square(self.air @ np.append(values, 1)).mean()) + _LEAST_UNEVENNESS**2

    def _solve_with_flatness(self, groups: Sequence[Group]) -> np.ndarray:
        """Of the values that fit about alike, those under which the material and the air are most even.

        The views of a nearly round object say that it is cupped, but hardly by how much.
        """
        values = self.solve(groups)
        gradients = self._gradients_in_matter()
        for _ in range(_REWEIGHTINGS):
            weights = np.append(values, 1)
            blocks = [self.residuals]
            for share, rows in ((_EVEN_MATTER, _without_edges(gradients, weights)), (_EVEN_AIR, self.air)):
                if len(rows) >= _FEWEST_ROWS and (left := np.linalg.norm(rows @ weights)):
                    blocks.append(rows * np.sqrt(share * self.misfit(values)) / left)
            values = replace(self, residuals=np.asarray(np.linalg.qr(np.vstack(blocks), "r"))).solve(groups)
        return values

    def _gradients_in_matter(self) -> np.ndarray:
        """[axis, voxel, name + 1]."""
        volumes = gaussian_filter(self.volumes, _BLUR, axes=(1, 2, 3))
        is_matter = _find_matter(volumes[-1])
        axes = [axis for axis in (1, 2, 3) if volumes.shape[axis] > 1]
        return np.stack([np.gradient(volumes, axis=axis)[:, is_matter].T for axis in axes]).astype(float)

    def _object_width(self) -> float:
        """That of a square or cube with as many voxels."""
        is_matter = _find_matter(gaussian_filter(self.volumes[-1], _BLUR))
        return float(is_matter.sum() ** (1 / is_matter.squeeze().ndim))


def _find_matter(volume: np.ndarray) -> np.ndarray:
    volume = volume.clip(min=0)
    return volume > _MATTER * np.square(volume).sum() / max(volume.sum(), 1e-30)


def _without_edges(gradients: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Gradients [axis, voxel, name + 1] as rows of least squares that approximate a robust loss."""
    squares = np.square(gradients @ weights).sum(0)
    usual = np.quantile(squares, 0.25) if squares.size else 0
    return (gradients / (squares + usual + 1e-30)[:, None]).reshape(-1, len(weights))
