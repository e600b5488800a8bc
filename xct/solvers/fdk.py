"""Filtered backprojection for circular scans: cone (FDK), fan and parallel beam."""

from typing import Literal

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from xct.errors import XctError
from xct.geometry import Geometry, dot, norm
from xct.ops import kernels
from xct.ops.smear import smear
from xct.progress import Progress
from xct.scan import Scan, arc

Window = Literal["ramp", "shepp-logan", "cosine", "hann"]
_BATCH_BYTES = 2**27  # of filtered views held at once


def is_circular(geometry: Geometry) -> bool:
    """Whether the views are one upright, square-on detector turned about z."""
    if not geometry.is_upright:
        return False
    back = np.exp(-1j * geometry.angles)
    source = geometry.source / norm(geometry.source)[:, None] if geometry.is_parallel else geometry.source
    for vectors in (source, geometry.center, geometry.u, geometry.v):
        turned = np.stack([(vectors[:, 0] + 1j * vectors[:, 1]) * back, vectors[:, 2]], 1)
        if np.abs(turned - turned[0]).max() > 1e-4 * norm(vectors).max():
            return False
    askew = dot(geometry.u, source) / (norm(geometry.u) * norm(source))
    tilt = source[:, 2] if geometry.is_parallel else 0
    return bool(max(np.abs(askew).max(), np.abs(tilt).max(), abs(geometry.u[0, 2]) / norm(geometry.u[0])) < 0.02)


def _smoothstep(x: np.ndarray) -> np.ndarray:
    return np.sin(np.pi / 2 * np.clip(x, 0, 1)) ** 2


def _ray_weights(geometry: Geometry, axis_col: float) -> np.ndarray:
    """[view, col]: the angle that a view stands for, shared out among the rays that measure the same line.

    Smooth tapers at the ends of a short scan and at the near edge of an offset detector do the work of Parker's
    and Wang's weights.
    """
    along, closed = arc(geometry.angles)
    order = np.argsort(along)
    gaps = np.diff(along[order])
    ends = 2 * np.pi - along.max() if closed else np.median(gaps) if len(gaps) else np.pi
    share = np.empty(len(along))
    share[order] = (np.append(ends, gaps) + np.append(gaps, ends)) / 2

    offset = np.arange(geometry.cols) - axis_col
    fan = np.zeros(geometry.cols)
    if not geometry.is_parallel:
        handed = np.sign(np.cross(geometry.source[0], geometry.u[0])[2])
        fan = handed * np.arctan(offset * norm(geometry.u[0]) / dot(geometry.beam, geometry.normal)[0])

    def in_arc(angle: np.ndarray) -> np.ndarray:
        if closed:
            return np.ones_like(angle)
        inside = (angle + ends / 2) % (2 * np.pi)
        return _smoothstep(np.minimum(inside, along.max() + ends - inside) / max(0.3, 2 * ends))

    def on_detector(distance: np.ndarray) -> np.ndarray:
        left, right = axis_col + 0.5, geometry.cols - 0.5 - axis_col
        return _smoothstep(np.minimum(left + distance, right - distance) / max(min(left, right) / 2, 1))

    this = in_arc(along[:, None]) * on_detector(offset) + 1e-30
    opposite = in_arc(along[:, None] + np.pi - 2 * fan) * on_detector(-offset)
    return share[:, None] * this / (this + opposite)


def _ramp(length: int, window: Window) -> Tensor:
    """The spectrum of the band-limited ramp. Sampling |f| itself would lose the mean value."""
    lag = np.minimum(np.arange(length), length - np.arange(length))
    taps = np.where(lag % 2, -1 / (np.pi * np.maximum(lag, 1)) ** 2, 0.25 * (lag == 0))
    f = np.fft.rfftfreq(length)
    taper = {"ramp": 1, "shepp-logan": np.sinc(f), "cosine": np.cos(np.pi * f), "hann": np.cos(np.pi * f) ** 2}
    return torch.from_numpy(np.fft.rfft(taps).real * taper[window]).float()


def _cosines(geometry: Geometry) -> Tensor:
    """[row, col]: of the angle between each ray and the detector's normal."""
    if geometry.is_parallel:
        return torch.ones(())
    first = geometry[0]
    to_corner, u, v = (first.corner - first.source)[0], first.u[0], first.v[0]
    top, down = to_corner + np.arange(first.cols)[:, None] * u, np.arange(first.rows)[:, None] * v
    squared = dot(top, top) + dot(down, down)[:, None] + 2 * down[:, 2:] * top[:, 2]
    return torch.from_numpy(dot(first.beam, first.normal) / np.sqrt(squared)).float()


def fdk(scan: Scan, window: Window = "ramp", progress: Progress | None = None) -> Tensor:
    """Attenuation [x, y, z]. Negative values are kept. One pass is short, so it is never cut off."""
    geometry, grid = scan.geometry, scan.grid
    if not is_circular(geometry):
        raise XctError(
            "Filtered backprojection needs a circular scan about z with an upright detector. Use sart or r2gs."
        )
    on_axis = geometry.cameras()[0, :, 3]
    axis_col = on_axis[0] / on_axis[2]
    # on_axis[2] is the source's distance to the axis, which cancels the smear's 1 / depth² there.
    gain = on_axis[2] ** 2 / geometry.pixel_at((0, 0, 0))[0]
    weights, cosines = torch.from_numpy(gain * _ray_weights(geometry, axis_col)).float(), _cosines(geometry)

    # The filter's response reaches past the near edge of an offset detector, and voxels land there.
    margin = min(round(abs(2 * axis_col - geometry.cols + 1)), geometry.cols)
    cols = geometry.cols + 2 * margin
    wide = Geometry(**{**vars(geometry), "cols": cols})
    length = next_fast_len(2 * cols, real=True)
    ramp, padded = _ramp(length, window), torch.zeros(geometry.rows, length)

    volume, images = kernels.zeros(grid.shape), torch.from_numpy(scan.projections)
    batch = min(max(_BATCH_BYTES // (4 * geometry.rows * cols), 1), len(geometry))
    filtered = kernels.zeros((batch, cols, geometry.rows)).mT
    for first in range(0, len(geometry), batch):
        views = range(first, min(first + batch, len(geometry)))
        for view in views:
            torch.mul(images[view], cosines, out=padded[:, margin : cols - margin]).mul_(weights[view])
            filtered[view - first] = torch.fft.irfft(torch.fft.rfft(padded).mul_(ramp), length)[:, :cols]
        smear(volume, filtered[: len(views)], grid, wide[first : views.stop], by_depth=True)
        if progress:
            progress.advance("Backprojecting", views.stop, len(geometry))
    return volume
