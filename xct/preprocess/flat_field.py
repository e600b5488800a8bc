"""Flat-field correction: turns a detector's counts into line integrals, -ln((counts - dark) / (flat - dark))."""

import numpy as np
from numpy.typing import ArrayLike

from xct.errors import XctError
from xct.io.frames import Frames
from xct.preprocess import bad_pixels
from xct.preprocess.reference_fields import average_field

_MOST_UNRESPONSIVE = 0.75  # of the pixels. With more, the flats are no flats
_MOST_LOST = 0.25  # of a view's pixels, that may be NaN and still be filled in
_FEWEST_COUNTS = 100  # in air. A smaller value is a transmission, not a count
_LEAST_TRANSMISSION = 1e-5  # where there are no counts to give one


class ViewConverter:
    """Takes one stored image after another to line integrals, and fills its bad pixels.

    Args:
        sample: A few stored views, in which bad pixels are sought.
        beam: What air reads above the dark field, for each pixel or for all. None if the images are line integrals.
        dark: What the detector reads with the beam off.

    Attributes:
        filled: The most pixels that were filled in one view.
    """

    def __init__(
        self,
        sample: np.ndarray,
        beam: np.ndarray | float | None,
        dark: np.ndarray | float = 0.0,
        fill_bad_pixels: bool = True,
    ) -> None:
        self._are_counts = beam is not None
        self._dark = dark
        bad = np.zeros(sample.shape[1:], bool)
        if isinstance(beam, np.ndarray):
            bad = bad_pixels.find_unresponsive(beam)
        if bad.mean() > _MOST_UNRESPONSIVE:
            raise XctError("The flats are no brighter than the darks. Check whether they are swapped.")
        if beam is not None:
            self._gain = 1 / np.where(bad, 1, beam).astype(np.float32)
            counts_in_air = float(np.median(np.broadcast_to(beam, bad.shape)[~bad]))
            half_a_count = 0.5 / counts_in_air
            self._least_transmission = half_a_count if counts_in_air > _FEWEST_COUNTS else _LEAST_TRANSMISSION

        self._filler = None
        self.filled = 0
        if fill_bad_pixels:
            bad |= bad_pixels.find_defects(self._normalise(sample), not self._are_counts)
            self._filler = bad_pixels.PixelFiller(bad)
            self.filled = int(bad.sum())

    def __call__(self, stored: np.ndarray, view: int) -> np.ndarray:
        image = self._normalise(stored)
        self._fill(image, view)
        if self._are_counts:
            np.maximum(image, self._least_transmission, out=image)
            np.log(image, out=image)
            np.negative(image, out=image)
        return image

    def _normalise(self, stored: np.ndarray) -> np.ndarray:
        """A float32 copy, as a transmission if it holds counts."""
        image = np.array(stored, np.float32, order="C")
        if self._are_counts:
            with np.errstate(invalid="ignore"):
                image -= self._dark
                image *= self._gain
        return image

    def _fill(self, image: np.ndarray, view: int) -> None:
        """The pixels that are bad in every view, and those that are not finite in this one."""
        filler = self._filler
        if filler is None:
            return
        lost = ~np.isfinite(image)
        if (lost & ~filler.bad).any():
            if lost.mean() > _MOST_LOST:
                raise XctError(
                    f"View {view} holds NaN or infinite values in {lost.mean():.0%} of its pixels. Remove it."
                )
            filler = bad_pixels.PixelFiller(lost | filler.bad)
            self.filled = max(self.filled, int(filler.bad.sum()))
        filler.fill(image)


def _mean_field(field: ArrayLike, detector: tuple[int, ...], name: str) -> np.ndarray:
    images = np.asarray(field)
    if images.ndim and images.shape[-2:] != detector:
        raise XctError(f"The {name} have shape {images.shape}, and a view {detector}. Give images like the views.")
    images = np.broadcast_to(images, (*images.shape[:-2], *detector))
    return average_field(Frames.of(images.reshape(-1, *detector)), name).image


def correct_flat_field(
    counts: ArrayLike, flats: ArrayLike, darks: ArrayLike | None = None, fill_bad_pixels: bool = True
) -> np.ndarray:
    """Line integrals [view, row, col] from counts of that shape.

    Args:
        flats: The beam with no object: a stack of images, one image or one number.
        darks: The detector with the beam off, given in the same way.
    """
    images = np.asarray(counts)
    if images.ndim != 3 or not images.size:
        raise XctError(f"The counts have shape {images.shape}. Give them as (view, row, column).")
    dark = _mean_field(0.0 if darks is None else darks, images.shape[1:], "darks")
    beam = _mean_field(flats, images.shape[1:], "flats") - dark
    convert = ViewConverter(Frames.of(images).sample(bad_pixels.SAMPLE_VIEWS), beam, dark, fill_bad_pixels)
    return np.array([convert(image, view) for view, image in enumerate(images)])
