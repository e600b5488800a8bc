"""Tells views from rows when an array has as many of each."""

import numpy as np

from xct.geometry import Geometry
from xct.scan import Scan
from xct.solvers.fdk import is_circular
from xct.solvers.sart import survey

_DECISIVE = 0.6  # the swapped array must fit this much better


def fits_better_swapped(images: np.ndarray, geometry: Geometry) -> bool:
    """Whether a rough reconstruction explains line integrals clearly better with their first two axes exchanged."""
    candidates, profile = [geometry], np.maximum(images.mean((0, 1)), 0)
    if is_circular(geometry) and profile.any():  # the axis and the sense have not been checked yet
        candidates.append(geometry.with_axis_at(np.average(np.arange(geometry.cols), weights=profile)))
        candidates += [] if geometry.is_parallel else [candidate.reversed() for candidate in candidates]
    # With fewer unknowns than measurements, a wrong order cannot be fitted.
    size = int(np.clip(len(images), 12, 32))

    def misfit(stack: np.ndarray) -> float:
        fits = (survey(Scan(stack, candidate), size, sweeps=5, views=40) for candidate in candidates)
        return min(solver.misfit(volume) for volume, solver in fits)

    return misfit(images.swapaxes(0, 1)) < _DECISIVE * misfit(images)
