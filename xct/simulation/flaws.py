"""Gives a simulated scan the flaws of a laboratory's scanner, at ordinary sizes."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from scipy.ndimage import gaussian_filter

from xct.errors import XctError
from xct.geometry import Geometry, norm
from xct.geometry.algebra import rotate_about_z

NAMES = ("jitter", "drift", "roll", "arc", "hardening", "scatter", "rings", "zingers")

_JITTER = 0.5  # pixels, the standard deviation
_DRIFT = 2.0  # pixels, from the first view to the last
_ROLL = np.radians(1)
_ARC_ERROR = -0.02
_SPECTRUM = ((0.25, 1.6), (0.5, 0.95), (0.25, 0.5))  # each energy's share, and its attenuation over the mean
_SCATTER = 0.15  # of the direct photons on the darkest ray
_SCATTER_WIDTH = 0.2  # of the detector's
_STRIPED_PIXELS = 0.03
_STRIPE = 0.02  # the standard deviation, over the highest line integral
_ZINGERS = 3e-4  # of the pixels
_ZINGER = (0.2, 2.0)  # the range of what one adds, over the open beam


class ScannerFlaws:
    """Those that are named, or "all". The seed sets the jitter, and which pixels are hit."""

    def __init__(self, names: str | Iterable[str] = (), seed: int = 0) -> None:
        listed = {name.strip() for name in (names.split(",") if isinstance(names, str) else names)} - {""}
        if unknown := listed - {*NAMES, "all"}:
            raise XctError(f"Cannot simulate the flaw {min(unknown)!r}. Choose from {', '.join(NAMES)}, or all.")
        self.names = [name for name in NAMES if listed & {name, "all"}]
        self._rng = np.random.default_rng([seed, 1])  # apart from the noise

    def misalign(self, geometry: Geometry) -> Geometry:
        """Where the rays of a circular scan really go."""
        if "arc" in self.names:
            turns = _ARC_ERROR * np.unwrap(geometry.angles)
            geometry = geometry.map_vectors(lambda vectors: rotate_about_z(vectors, turns))
        if geometry.rows > 1 and "roll" in self.names:
            aspect = (norm(geometry.u) / norm(geometry.v))[:, None]
            u = np.cos(_ROLL) * geometry.u + np.sin(_ROLL) * aspect * geometry.v
            v = np.cos(_ROLL) * geometry.v - np.sin(_ROLL) / aspect * geometry.u
            geometry = replace(geometry, u=u, v=v)
        if "jitter" in self.names or "drift" in self.names:
            across, down = self._shifts(geometry)
            geometry = replace(geometry, center=geometry.center + across * geometry.u + down * geometry.v)
        return geometry

    def _shifts(self, geometry: Geometry) -> tuple[np.ndarray, np.ndarray]:
        """Columns and rows [view, 1], less what would only move the object away from its reference."""
        shifts = np.zeros((len(geometry), 2))
        if "jitter" in self.names:
            shifts += self._rng.normal(0, _JITTER, shifts.shape)
        if "drift" in self.names:
            shifts += _DRIFT * np.linspace(-0.5, 0.5, len(geometry))[:, None]
        across, down = np.hsplit(shifts, 2)
        sinusoids = np.stack([np.cos(geometry.angles), np.sin(geometry.angles)], 1)
        across = across - sinusoids @ np.linalg.lstsq(sinusoids, across, rcond=None)[0]
        return across, (down - down.mean()) * (geometry.rows > 1)

    def distort_beam(self, projections: np.ndarray) -> None:
        """Harden and scatter line integrals [view, row, col] in place."""
        if "hardening" in self.names:
            for image in projections:
                image[:] = -np.logaddexp.reduce([np.log(share) - factor * image for share, factor in _SPECTRUM])
        if "scatter" in self.names:
            darkest = np.exp(-float(projections.max()))
            width = _SCATTER_WIDTH * max(projections.shape[1:])
            glows = gaussian_filter(projections * np.exp(-projections), width, mode="constant", axes=(1, 2))
            scale = _SCATTER * darkest / glows.max()
            for image, glow in zip(projections, glows, strict=True):
                image[:] = -np.log(np.exp(-image.astype(float)) + scale * glow)

    def distort_detector(self, projections: np.ndarray) -> None:
        """Add stripes and zingers to line integrals [view, row, col] in place."""
        shape = projections.shape[1:]
        if "rings" in self.names:
            is_striped = self._rng.random(shape) < _STRIPED_PIXELS
            projections += is_striped * self._rng.normal(0, _STRIPE * projections.max(), shape)
        if "zingers" in self.names:
            for image in projections:
                is_hit = self._rng.random(shape) < _ZINGERS
                image[is_hit] = -np.log(np.exp(-image[is_hit]) + self._rng.uniform(*_ZINGER, is_hit.sum()))
