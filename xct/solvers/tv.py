"""The `tv` method's solver: it chooses a forward model, a data term and a prior for a scan, and solves coarse to fine.

Its constants were tuned on simulated scans of the benchmark's volumes, without the abdomen.
"""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from xct.distributed import solver_group
from xct.errors import XctError
from xct.geometry import Geometry
from xct.geometry.view_selection import measure_arc
from xct.ops import kernels
from xct.ops.regularisation import blur
from xct.ops.resize import bin_to_grid, resize_volume
from xct.progress import Progress
from xct.scan import Scan
from xct.settings.solver import TvSettings
from xct.solvers.data_fidelity import RampWeightedLeastSquares, norm_over_ranks
from xct.solvers.forward_model import ForwardModel
from xct.solvers.noise import estimate_noise, estimate_reliability
from xct.solvers.priors import StructureTensorTV
from xct.solvers.proximal_gradient import MOMENTUM, STEP, ProximalGradient, lipschitz_constant
from xct.solvers.sart import coarse_sart, mass_quantile
from xct.volume import Grid

# Iterations
_ITERATIONS = {"draft": 25, "standard": 100, "best": 300}  # on the full grid, for up to `_FEW_VIEWS`
_FEW_VIEWS = 25
_MOST_SAVING = 3  # times fewer iterations, with many views
_FEWEST_ITERATIONS = 15
_COARSE_SHARE = 0.7  # of the full grid's iterations, on each coarse one
_FEWEST_COARSE_ITERATIONS = 30
_MOST_FOR_A_WEDGE = 3  # times more coarse iterations, where angles are missing
_CONVERGED = 50  # iterations
# Feeding the residual back without end fits the scan's small biases: 800 iterations then lost 0.5 dB to 100.
_FEEDBACK_STEPS = _ITERATIONS["standard"]

# Grids
_SMALLEST_GRID = 40  # voxels a side
_STEP_GRID = 96  # voxels a side, at most, of the grid on which the step size is measured
_COARSE_BLUR = 0.15  # voxels²
_PROJECTOR_TOLERANCE = 0.4  # voxels
_SHORTEST_ARC = 0.5  # radians: narrower arcs are weighted as this one

# The prior, for values of which the object's dense parts have 1
_DENSE_QUANTILE = 0.95  # of the object's mass
_USUAL_NOISE = 0.0035  # that one step carries into a voxel: it calls for a strength of 1
_NOISELESS_STRENGTH = 0.4
_WEIGHT = 0.005  # at a strength of 1, times the step
_EDGE = 0.012  # at a strength of 1
_EDGE_EXPONENT = 0.4
_COARSE_EDGE = 2  # times the full grid's
_BLUR_RESPONSE = (0.73, 0.27)  # of the default softness: a + b cos(2π f), at f cycles a pixel

# The duals of a strong prior move slowly. Left to lag behind the momentum, they make the volume ripple.
_STRONG_PRIOR = 3  # the strength from which it takes several dual iterations
_STRENGTH_PER_DUAL_ITERATION = 1.5
_MOST_DUAL_ITERATIONS = 6
_VERY_STRONG_PRIOR = 8  # the strength from which the momentum falls
_LEAST_MOMENTUM = 0.6
_MISSING_WEDGE = 1.2  # half a turn over the arc. Beyond it, a prior that is solved exactly draws edges of its own.


def _views_per_radian(geometry: Geometry) -> float:
    """How densely the directions that a scan covers are sampled."""
    along, is_closed = measure_arc(geometry.angles)
    covered = np.pi if is_closed else float(np.clip(along.max(), _SHORTEST_ARC, np.pi))
    return len(along) / covered


class _Level:
    """The forward model and the data term on one grid. Ranks that share a reconstruction each take some views.

    Args:
        line_integral_unit: Turns the scan's projections into -ln(I / I0).

    Attributes:
        scan: With pixels as large as the voxels.
        sampling: The Lipschitz constant, divided by this, is about the same on every grid.
    """

    def __init__(self, scan: Scan, grid: Grid, line_integral_unit: float, feedback_steps: float = math.inf) -> None:
        self.scan = bin_to_grid(scan, grid, sharp=True)
        geometry = self.scan.geometry
        ranks = solver_group.world_size()
        if len(geometry) < ranks:
            raise XctError(f"{ranks} ranks cannot share {len(geometry)} views. Start fewer processes.")
        own_views = slice(solver_group.rank(), None, ranks)

        width, height = geometry.pixel_size_at(grid.center)
        self.sampling = float(np.prod(grid.spacing) / (width * height))
        self.model = ForwardModel(grid, geometry, tolerance=_PROJECTOR_TOLERANCE).select(own_views)
        # Above this frequency, neighbouring views no longer overlap in the Fourier plane.
        knee = 2 * _views_per_radian(scan.geometry) / grid.size[:2].max()
        reliability = estimate_reliability(self.scan.projections, line_integral_unit)
        self.data_fidelity = RampWeightedLeastSquares(
            self.scan.projections[own_views],
            knee * width,
            feedback_steps,
            None if reliability is None else reliability[own_views],
        )

    def noise_in_a_step(self, step: float) -> float:
        """The standard deviation of the noise that one gradient step carries into a voxel."""
        constant, swing = _BLUR_RESPONSE
        response = self.data_fidelity.gains * (constant + swing * np.cos(2 * np.pi * self.data_fidelity.frequencies))
        rays_per_voxel = len(self.scan.geometry) * self.sampling
        gain = np.sqrt(np.mean(response**2) * rays_per_voxel * min(self.scan.grid.spacing[:2]))
        return estimate_noise(self.scan.projections) * float(gain) * step / self.sampling


@dataclass(frozen=True)
class _Schedule:
    """How long and how boldly to iterate."""

    iterations: int
    coarse_iterations: int
    dual_iterations: int
    momentum: float


def _choose_schedule(geometry: Geometry, settings: TvSettings, strength: float) -> _Schedule:
    """More views need fewer iterations. A missing wedge fills slowly, and coarse grids fill it cheaply."""
    views = len(geometry)
    usual = _ITERATIONS[settings.quality]
    saving = np.clip(views / _FEW_VIEWS, 1, _MOST_SAVING**2) ** -0.5
    wedge = np.pi * _views_per_radian(geometry) / views
    coarse_iterations = max(_COARSE_SHARE * usual * saving, _FEWEST_COARSE_ITERATIONS)

    dual_iterations = 1
    if strength >= _STRONG_PRIOR and wedge <= _MISSING_WEDGE:
        dual_iterations = min(math.ceil(strength / _STRENGTH_PER_DUAL_ITERATION), _MOST_DUAL_ITERATIONS)
    damping = (1 - MOMENTUM) * (strength / _VERY_STRONG_PRIOR) ** 3

    return _Schedule(
        iterations=settings.iterations or math.ceil(max(usual * saving, _FEWEST_ITERATIONS)),
        coarse_iterations=math.ceil(coarse_iterations * min(wedge**2, _MOST_FOR_A_WEDGE)),
        dual_iterations=dual_iterations,
        momentum=float(np.clip(1 - damping, _LEAST_MOMENTUM, MOMENTUM)),
    )


class TvSolver:
    """TV weighted by the structure tensor, with the regularisation set from the scan's noise, contrast and views.

    Attributes:
        initial_volume: The attenuation that it starts from, on a small grid.
        curves: The relative misfit at each iteration, by grid.
        unit: The attenuation of the object's dense parts. Inside, values are divided by it.
        strength: How much regularisation the scan calls for. About 1 for 25 views of a body at 1e5 photons.
    """

    def __init__(self, scan: Scan, settings: TvSettings) -> None:
        self.initial_volume = solver_group.broadcast(coarse_sart(scan)[0])
        self.curves: dict[str, list[float]] = {}
        self.unit = mass_quantile(self.initial_volume, _DENSE_QUANTILE)
        self._size = max(scan.grid.shape)
        self._softness = settings.softness

        scaled = scan.rescaled(1 / scan.grid.size.max(), self.unit)
        self._line_integral_unit = self.unit * scan.grid.size.max()
        self._full = _Level(scaled, scaled.grid, self._line_integral_unit, _FEEDBACK_STEPS)
        small = self._level(min(self._size, _STEP_GRID))
        self._step = STEP * small.sampling / lipschitz_constant(small.model, small.data_fidelity)

        # The prior must outweigh the noise, or takes it for edges.
        noise = self._full.noise_in_a_step(self._step)
        self.strength = math.hypot(noise / _USUAL_NOISE, _NOISELESS_STRENGTH) * settings.smoothing
        self._weight = _WEIGHT * self.strength
        self._edge = max(_EDGE * self.strength**_EDGE_EXPONENT, self._weight)
        self._schedule = _choose_schedule(scan.geometry, settings, self.strength)

    def solve(self, progress: Progress) -> Tensor:
        """Attenuation on the scan's grid."""
        return self.refine(self.solve_coarse(progress), progress)

    def solve_coarse(self, progress: Progress) -> Tensor:
        """Attenuation at half the resolution, in an eighth of the time. A small grid gets only a rough guess."""
        halvings = (self._size // _SMALLEST_GRID).bit_length() - 1
        volume = self.initial_volume
        for halving in range(halvings, 0, -1):
            level = self._level(self._size >> halving)
            iterations = self._schedule.coarse_iterations
            volume = self._iterate(level, volume, iterations, _COARSE_BLUR, _COARSE_EDGE * self._edge, progress)
            volume.mul_(self.unit)
        return volume

    def refine(self, start: Tensor, progress: Progress) -> Tensor:
        """Attenuation on the scan's grid, from a start of any resolution."""
        iterations = self._schedule.iterations
        average_from = _CONVERGED if iterations > _ITERATIONS["standard"] else None
        sharp = self._iterate(self._full, start, iterations, self._softness, self._edge, progress, average_from)
        # It is the blurred volume that was fitted to the views.
        return blur(sharp, [self._softness] * 3).mul_(self.unit)

    def misfit(self, volume: Tensor) -> float:
        """The norm of the residual of a volume on the scan's grid, in the solver's own units."""
        predicted = self._full.model.forward(volume / self.unit)
        return norm_over_ranks(self._full.data_fidelity.residual(predicted))

    def details(self) -> dict[str, float]:
        """What the solver chose."""
        return {"iterations": self._schedule.iterations, "prior_strength": float(self.strength)}

    def _level(self, size: int) -> _Level:
        if size == self._size:
            return self._full
        return _Level(self._full.scan, self._full.scan.grid.resized(size), self._line_integral_unit)

    def _iterate(
        self,
        level: _Level,
        start: Tensor,
        iterations: int,
        softness: float,
        edge: float,
        progress: Progress,
        average_from: int | None = None,
    ) -> Tensor:
        """From attenuation at any resolution to a volume on the level's grid, in the solver's own units."""
        grid = level.scan.grid
        start = kernels.zeros(grid.shape).copy_(resize_volume(start, grid.shape)).div_(self.unit)
        step = self._step / level.sampling
        solver = ProximalGradient(
            level.model.with_blur(softness),
            level.data_fidelity,
            StructureTensorTV(grid, self._weight / step, edge, self._schedule.dual_iterations),
            step,
            self._schedule.momentum,
        )
        side = max(grid.shape)
        self.curves[f"Misfit on voxels, {side} a side"] = solver.misfits
        return solver.solve(iterations, start, progress, f"Voxels, {side} a side", average_from, in_place=True)
