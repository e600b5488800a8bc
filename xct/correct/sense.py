"""Finds which way a circular scan turned. Files seldom say, and the wrong way doubles every edge."""

from dataclasses import replace

import numpy as np

from xct.geometry import Geometry, dot
from xct.ops.resize import binned
from xct.scan import Scan, even_views
from xct.solvers.sart import survey

_DECISIVE = 0.95  # the reversed scan must fit this much better


def reversed_sense(geometry: Geometry) -> Geometry:
    """The same circular scan with its angles negated."""
    mirror = np.array([1.0, -1.0, 1.0])
    flipped = replace(geometry, **{name: getattr(geometry, name) * mirror for name in ("source", "center", "u", "v")})
    sideways = flipped.u * (dot(flipped.center, flipped.u) / dot(flipped.u, flipped.u))[:, None]
    return replace(flipped, u=-flipped.u, center=flipped.center - 2 * sideways)


def with_fitting_sense(scan: Scan) -> Scan:
    """Negate the angles if a rough reconstruction then fits the data clearly better."""
    if scan.geometry.is_parallel:  # the other sense is a mirror image, and fits equally
        return scan
    few = scan.select(even_views(scan.geometry, min(len(scan.geometry), 60)))
    # With fewer unknowns than measurements, a wrong geometry cannot be fitted.
    size = min(int(np.clip(1.5 * len(few.geometry), 16, 64)), max(scan.grid.shape))
    few = binned(few, scan.grid.resized(size))
    misfits = []
    for geometry in (few.geometry, reversed_sense(few.geometry)):
        volume, solver = survey(few.but(geometry=geometry), sweeps=12)
        misfits.append(solver.misfit(volume))
    ratio = misfits[1] / max(misfits[0], 1e-300)
    if ratio < _DECISIVE:
        note = f"Reversed the sense of rotation: the misfit is then {ratio:.2f} of that with the file's angles."
        return scan.but(note, geometry=reversed_sense(scan.geometry))
    if ratio > 1 / _DECISIVE:
        return scan.but("Kept the sense of rotation: the file's angles fit the data better than their reverse.")
    return scan.but(
        "Kept the sense of rotation, which the data do not tell. If edges are doubled, check it and the axis."
    )
