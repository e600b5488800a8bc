"""What the steps share."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

import numpy as np

from xct.errors import XctError
from xct.scan import Scan

P = ParamSpec("P")

HIGHEST_LINE_INTEGRAL = 16.0  # -ln(I / I0) that a detector can measure. Views with more are in other units.
IS_UNUSED = "is_unused"  # in `Scan.per_view`, while the unused views are corrected together with the others


class AmbiguousScanError(XctError):
    """The images are sound, but the user must say something about them."""


def subtract(scan: Scan, offsets: np.ndarray | np.float32, note: str, in_place: bool) -> Scan:
    """`in_place` overwrites the scan's projections, which saves a copy of them."""
    projections = np.subtract(scan.projections, offsets, out=scan.projections if in_place else None)
    return scan.replace(note, projections=projections)


def split_off_unused(scan: Scan) -> Scan:
    """Move the views that `IS_UNUSED` marks, which come last, to `Scan.unused`."""
    per_view = dict(scan.per_view)
    used = np.count_nonzero(~per_view.pop(IS_UNUSED))
    scan = scan.replace(per_view=per_view)
    unused = scan.select(slice(used, None)) if used < len(scan.geometry) else None
    return scan.keep_views(slice(used)).replace(unused=unused)


def _join_unused(scan: Scan, unused: Scan) -> Scan:
    per_view = {name: np.concatenate([values, unused.per_view[name]]) for name, values in scan.per_view.items()}
    per_view[IS_UNUSED] = np.repeat([False, True], [len(scan.geometry), len(unused.geometry)])
    return scan.replace(
        projections=np.concatenate([scan.projections, unused.projections]),
        geometry=scan.geometry.concatenate(unused.geometry),
        per_view=per_view,
        unused=None,
    )


def with_unused_views(step: Callable[Concatenate[Scan, P], Scan]) -> Callable[Concatenate[Scan, P], Scan]:
    """Make a step correct a scan's unused views as it does the others. Scores would be wrong otherwise."""

    @wraps(step)
    def on_all_views(scan: Scan, /, *args: P.args, **kwargs: P.kwargs) -> Scan:
        if not isinstance(scan, Scan):
            raise XctError(f"{step.__name__} takes a Scan, not a {type(scan).__name__}. Wrap it in xct.Scan.")
        unused = scan.unused
        if unused is None:
            return step(scan, *args, **kwargs)
        same_detector = unused.geometry.shape[1:] == scan.geometry.shape[1:]
        if same_detector and unused.per_view.keys() == scan.per_view.keys():
            return split_off_unused(step(_join_unused(scan, unused), *args, **kwargs))
        return step(scan, *args, **kwargs).replace(unused=step(unused, *args, **kwargs))

    return on_all_views
