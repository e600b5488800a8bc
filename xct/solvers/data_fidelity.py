"""Data terms: how far predicted views are from the measured ones."""

import math

import numpy as np
from torch import Tensor

from xct import devices
from xct.distributed import solver_group
from xct.errors import XctError
from xct.ops import kernels
from xct.ops.resize import cosine_basis

_FEEDBACK_RATE = 0.03  # a step. It must stay under 1 - momentum, or the volume rings.


def norm_over_ranks(images: Tensor) -> float:
    """The L2 norm of the views of all the ranks that share a reconstruction."""
    return float(solver_group.all_reduce(images.norm().double().square()).sqrt())


class LeastSquares:
    """½ ‖y − b‖² of predicted views y and measured views b, both [view, row, col].

    Another data term subclasses it. Its methods work in place, as the views may be large.
    """

    def __init__(self, measured: np.ndarray) -> None:
        self.measured = kernels.as_float32(measured)
        if self.measured.ndim != 3:
            raise XctError(f"The projections have shape {tuple(measured.shape)}. Give them as (view, row, column).")
        self.measured = kernels.to_column_major(self.measured)
        self.measured_norm = norm_over_ranks(self.measured) or 1.0
        if not math.isfinite(self.measured_norm):
            raise XctError("The projections hold NaN or infinite values. Fill in dead pixels first.")

    def residual(self, predicted: Tensor) -> Tensor:
        return predicted.sub_(self.measured)

    def weigh(self, images: Tensor) -> Tensor:
        """Multiply by the term's Hessian, or by a bound on it. The step size is found from this."""
        return images

    def gradient(self, residual: Tensor) -> Tensor:
        """With respect to the predicted views. A solver asks for it once a step."""
        return self.weigh(residual)

    def descent(self, residual: Tensor, step: float) -> Tensor:
        """−step times the gradient. Override it only to save a pass over the views."""
        return kernels.as_float32(self.gradient(residual)).mul_(-step)


class RampWeightedLeastSquares(LeastSquares):
    """Least squares, preconditioned by a ramp filter along the detector's rows.

    Low frequencies are measured by many views and high ones by one. The filter rises like a ramp until the views stop
    overlapping and is flat from there, so that one step size suits every frequency. Left at that, low frequencies would
    count for too little, and the prior would spread mass into the air. So the part of their residual that the filter
    holds back is summed and added to later steps, as in Bregman iteration.

    Args:
        knee: The frequency from which the filter is flat, in cycles a pixel.
        feedback_steps: For how many steps the sum grows.
        reliability: Each ray's [view, row, col], up to 1: the usual noise over its own. Its square weighs the ray.

    Attributes:
        frequencies: Those of the cosines along a row, in cycles a pixel.
        gains: The filter's at each of them.
    """

    def __init__(
        self, measured: np.ndarray, knee: float, feedback_steps: float = math.inf, reliability: np.ndarray | None = None
    ) -> None:
        super().__init__(measured)
        self._reliability = None if reliability is None else kernels.to_column_major(kernels.as_float32(reliability))
        views, rows, cols = measured.shape
        self.frequencies = (np.arange(cols) + 0.5) / (2 * cols)
        self.gains = np.sin(np.pi / 2 * np.minimum(self.frequencies / knee, 1))
        self._feedback_steps_left = feedback_steps

        # The filter differs from 1 only below the knee, so only those cosines are transformed.
        below_knee = max(int((self.frequencies < knee).sum()), 1)
        self._cosines = devices.put(cosine_basis(cols, below_knee))
        self._low_gains = devices.put(self.gains[:below_knee, None]).float()
        self._residual_sum = kernels.zeros((views, below_knee, rows))

    def residual(self, predicted: Tensor) -> Tensor:
        """Each ray's is multiplied by its reliability."""
        return self._discount(super().residual(predicted))

    def weigh(self, images: Tensor) -> Tensor:
        low = self._cosines @ self._discount(images).mT
        return self._discount(self._add_cosines(images, low.mul_(self._low_gains - 1), 1))

    def _discount(self, images: Tensor) -> Tensor:
        return images if self._reliability is None else images.mul_(self._reliability)

    def gradient(self, residual: Tensor) -> Tensor:
        return self._scaled_gradient(residual, 1)

    def descent(self, residual: Tensor, step: float) -> Tensor:
        return self._scaled_gradient(residual, -step)

    def _scaled_gradient(self, residual: Tensor, factor: float) -> Tensor:
        low = self._cosines @ residual.mT
        if self._feedback_steps_left > 0:
            self._feedback_steps_left -= 1
            self._update_residual_sum(low)
        change = low.mul_(self._low_gains - 1).addcmul_(self._low_gains, self._residual_sum)
        return self._discount(self._add_cosines(residual, change, factor))

    def _update_residual_sum(self, low: Tensor) -> None:
        held_back = (self._residual_sum + low).mul_(1 - self._low_gains)
        self._residual_sum.lerp_(held_back, _FEEDBACK_RATE)

    def _add_cosines(self, images: Tensor, amplitudes: Tensor, factor: float) -> Tensor:
        """Add cosines [view, cosine, row] to the images, and scale the sum."""
        cosines = self._cosines.T.expand(len(images), -1, -1)
        return images.mT.baddbmm_(cosines, amplitudes, beta=factor, alpha=factor).mT
