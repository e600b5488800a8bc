"""Measures the noise in projections."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter

_MEDIAN_OF_NORMAL = 0.6745  # of its absolute value, in standard deviations
_SAMPLE_PIXELS = 2**19
_NARROWEST = 8  # pixels, that fourth differences two pixels apart need
# These are judgements, checked on simulated scans with white and with blurred noise.
_AIR = 0.03  # of the highest line integral
_THIN_OBJECT = 3  # times the whole image's median difference, at most
_LEAST_AIR = 0.05  # of the pixels
_NOISY_AIR = 0.2  # of the noise behind the object. Air with less was clipped, or simulated without noise.
_MOST_CORRELATION = 4  # times, that a detector's blur is believed to hide the noise
_CURVE_BINS = 10
_FEWEST_IN_BIN = 100  # pixels, whose median is then good to a tenth
_LEAST_NOISE = 1e-9
_STEEPEST_RISE = 1.0  # of the noise's logarithm with the line integral. Photon noise has 1/2, and electronic noise 1.
_UNEVEN_NOISE = 1.5  # times the usual, below which weights gain nothing


def _fourth_differences(images: np.ndarray, lag: int) -> tuple[np.ndarray, np.ndarray]:
    """Their magnitudes between pixels `lag` apart, scaled so that the median is the noise; and the pixels' values."""
    has_rows = images.shape[1] > _NARROWEST
    differences = values = images
    for axis in (1, 2) if has_rows else (2, 2):
        line = differences.swapaxes(0, axis)
        differences = (line[: -2 * lag] - 2 * line[lag:-lag] + line[2 * lag :]).swapaxes(0, axis)
        values = values.swapaxes(0, axis)[lag:-lag].swapaxes(0, axis)
    stencil_norm = 6 if has_rows else 70**0.5
    return np.abs(differences) / (_MEDIAN_OF_NORMAL * stencil_norm), values


def estimate_noise(images: np.ndarray) -> float:
    """The standard deviation of white noise that matches what is behind the object, in images [view, row, col].

    Differences between neighbours hold little of the object, and a median ignores its edges. But detectors blur the
    noise of neighbours together. By how much shows in the air, as differences that grow with distance.
    """
    if images.shape[2] <= _NARROWEST:
        return 0.0
    sample = images[:: max(images.size // _SAMPLE_PIXELS, 1)]
    near, near_values = _fourth_differences(sample, 1)
    far, far_values = _fourth_differences(sample, 2)
    air_level = _AIR * near_values.max()
    if not air_level > 0:
        return 0.0

    # A thin object is all edges, and then the air around it is the better witness.
    noise = min(np.median(near[near_values > air_level]), _THIN_OBJECT * np.median(near))

    near_in_air = near[near_values <= air_level]
    far_in_air = far[far_values <= air_level]
    has_air = min(len(near_in_air), len(far_in_air)) > _LEAST_AIR * near.size
    if has_air and np.median(near_in_air) > _NOISY_AIR * noise:
        noise *= np.clip(np.median(far_in_air) / np.median(near_in_air), 1, _MOST_CORRELATION)
    return float(noise)


@dataclass(frozen=True)
class NoiseCurve:
    """The noise's standard deviation as a function of the line integral. Fewer photons pass thicker matter."""

    levels: np.ndarray
    log_sigmas: np.ndarray

    @classmethod
    def measure(cls, images: np.ndarray) -> "NoiseCurve":
        """From line integrals [view, row, col]. The object's texture raises it a little."""
        if images.shape[2] <= _NARROWEST:
            return cls(np.zeros(1), np.log([_LEAST_NOISE]))
        sample = images[:: max(images.size // _SAMPLE_PIXELS, 1)]
        differences, _ = _fourth_differences(sample, 1)
        _, values = _fourth_differences(uniform_filter(sample, (1, 3, 3)), 1)
        edges = np.linspace(0, max(values.max(), _LEAST_NOISE), _CURVE_BINS + 1)
        bins = np.digitize(values, edges[1:-1])
        masks = [mask for mask in (bins == index for index in range(_CURVE_BINS)) if mask.sum() >= _FEWEST_IN_BIN]
        masks = masks or [np.ones(bins.shape, bool)]
        sigmas = np.array([max(np.median(differences[mask]), _LEAST_NOISE) for mask in masks])
        # It cannot fall with thickness. Where it seems to, edges have raised it.
        rising = np.minimum.accumulate(sigmas[::-1])[::-1]
        return cls(np.array([np.median(values[mask]) for mask in masks]), np.log(rising))

    @property
    def least(self) -> float:
        return float(np.exp(self.log_sigmas[0]))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.exp(np.interp(values, self.levels, self.log_sigmas))


def estimate_reliability(images: np.ndarray, attenuation_unit: float = 1.0) -> np.ndarray | None:
    """The usual noise over each ray's own [view, row, col], up to 1. None if the rays are about equally noisy.

    Args:
        attenuation_unit: Turns the images into -ln(I / I0).
    """
    usual = estimate_noise(images)
    curve = NoiseCurve.measure(images)
    # Edges raise the curve too, but a lack of photons alone can do so only this fast.
    usual_level = np.interp(np.log(max(usual, _LEAST_NOISE)), curve.log_sigmas, curve.levels)
    steepest = _STEEPEST_RISE * attenuation_unit * (curve.levels - usual_level)
    rise = np.minimum(curve.log_sigmas - np.log(max(usual, _LEAST_NOISE)), steepest).clip(min=0)
    if not (usual > 0 and rise.max() > np.log(_UNEVEN_NOISE)):
        return None
    reliability = np.empty_like(images)
    for image, out in zip(images, reliability, strict=True):  # judged by its neighbours too, which avoids a bias
        out[:] = np.interp(uniform_filter(image, 3), curve.levels, np.exp(-rise))
    return reliability
