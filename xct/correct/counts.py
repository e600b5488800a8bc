"""Turns a detector's readings into line integrals, one view at a time."""

import numpy as np

from xct.correct import pixels
from xct.errors import XctError

_MOST_LOGGED = 30.0  # no measured -ln(I / I0) is larger


def look_logged(sample: np.ndarray) -> bool | None:
    """Whether float views [view, row, col] are line integrals, which are darkest in air; None if they do not tell."""
    sample = np.nan_to_num(sample[:, :: max(sample.shape[1] // 64, 1)], nan=0, posinf=0, neginf=0)
    profile, (low, top) = sample.mean((0, 1)), np.quantile(sample, (0.001, 0.999))
    width, quarter = max(len(profile) // 32, 1), len(profile) // 4
    if len(profile) < 8 or not top > 0:
        return True
    edges, inner, middle = profile[[0, -1]], profile[[width, -1 - width]], profile[quarter:-quarter].mean()
    is_flat = np.abs(edges - inner) < 0.015 * np.abs(edges)
    is_bright = np.median(sample[..., [0, -1]], (0, 1)) > 0.6 * top
    if (is_flat & is_bright).all() and edges.min() > 1.003 * middle > 0:
        return False
    if edges.mean() < middle or edges.min() < 0.1 * top or low < -0.1 * top:
        return not (top > 10 * _MOST_LOGGED and (is_flat & is_bright).any())
    if top > _MOST_LOGGED or ((is_flat & is_bright).any() and abs(top - 1) < 0.1):
        return False
    return True if top > 1.5 else None


class Converter:
    """Takes a stored image to -ln((image - dark) / beam), and fills its bad pixels.

    Attributes:
        filled: The most pixels that were filled in one view.
    """

    def __init__(self, sample: np.ndarray, is_logged: bool, beam: np.ndarray | float, dark: np.ndarray | float) -> None:
        """`sample` is a few views. `beam` is what air reads above the dark."""
        self._is_logged, self._dark = is_logged, dark
        bad = pixels.unresponsive(beam) if isinstance(beam, np.ndarray) else np.zeros(sample.shape[1:], bool)
        if bad.mean() > 0.75:
            raise XctError("The flats are no brighter than the darks. Check whether they are swapped.")
        self._gain = 1 / np.where(bad, 1, beam).astype(np.float32)
        level = float(np.median(np.broadcast_to(beam, bad.shape)[~bad]))
        self._least = 0.5 / level if level > 100 else 1e-5  # half a count
        self._filler = pixels.Filler(bad | pixels.faulty(self._scaled(sample), is_logged))
        self.filled = int(self._filler.bad.sum())

    def _scaled(self, stored: np.ndarray) -> np.ndarray:
        image = np.array(stored, np.float32, order="C")
        if not self._is_logged:
            with np.errstate(invalid="ignore"):
                image -= self._dark
                image *= self._gain
        return image

    def __call__(self, stored: np.ndarray, view: int) -> np.ndarray:
        image, filler = self._scaled(stored), self._filler
        if ((lost := ~np.isfinite(image)) & ~filler.bad).any():
            if lost.mean() > 0.25:
                raise XctError(
                    f"View {view} holds NaN or infinite values in {lost.mean():.0%} of its pixels. Remove it."
                )
            filler = pixels.Filler(lost | filler.bad)
            self.filled = max(self.filled, int(filler.bad.sum()))
        filler.fill(image)
        if not self._is_logged:
            np.negative(np.log(np.maximum(image, self._least, out=image), out=image), out=image)
        return image
