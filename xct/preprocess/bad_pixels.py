"""Finds dead, stuck and hot pixels, and fills them from their neighbours.

The thresholds are judgements that lie far from what a sound pixel reads, checked on simulated defects.
"""

import numpy as np

from xct.errors import XctError
from xct.io.frames import Frames, median_filter
from xct.preprocess.base import with_unused_views
from xct.scan import Scan

SAMPLE_VIEWS = 6  # in which a pixel must stand out
_FEWEST_VIEWS = 4
_WEAK_GAIN = 0.1  # of the neighbours' in the flat field
_NO_GAIN = 0.01  # of the bright part of the flat field
_DEAD = 0.02  # of the neighbours' counts
_HOT = 1.2  # times the neighbours' counts, and air's
_STUCK = 0.1  # how far from its neighbours a pixel that never changes must be, as a share of the signal
_MOSTLY_CHANGING = 0.01  # of the pixels, at most, may have constant neighbourhoods in views that count as noisy


def find_unresponsive(beam: np.ndarray) -> np.ndarray:
    """Pixels at which the flat field is hardly above the dark field. `beam` is their difference, [row, col]."""
    beam = np.nan_to_num(beam, nan=0, posinf=0, neginf=0)
    bright = np.quantile(beam[::4, ::4], 0.9)
    return beam <= np.maximum(_WEAK_GAIN * median_filter(beam), max(_NO_GAIN * bright, 0))


def find_defects(sample: np.ndarray, are_line_integrals: bool) -> np.ndarray:
    """Pixels that stand out from their neighbours in all of some views [view, row, col], as no turning object does."""
    if len(sample) < _FEWEST_VIEWS:
        return np.zeros(sample.shape[1:], bool)
    sample = np.nan_to_num(sample, nan=0, posinf=0, neginf=0)
    mean = sample.mean(0)
    swing = np.ptp(sample, axis=0)
    neighbours = median_filter(mean)
    highest = np.quantile(neighbours[::4, ::4], 0.99)

    is_noisy = np.mean(median_filter(swing) == 0) < _MOSTLY_CHANGING  # without noise, a sound pixel may never change
    signal = highest if are_line_integrals else neighbours
    stuck = is_noisy & (swing == 0) & (np.abs(mean - neighbours) > _STUCK * signal)
    if are_line_integrals:
        return stuck
    dead = mean < _DEAD * neighbours
    without_highest = (sample.sum(0) - sample.max(0)) / (len(sample) - 1)  # which may be a zinger
    hot = without_highest > _HOT * np.maximum(neighbours, highest)
    return stuck | dead | hot


class PixelFiller:
    """Replaces the `bad` pixels by the nearest good ones on their four sides, weighted by nearness."""

    def __init__(self, bad: np.ndarray) -> None:
        self.bad = bad
        self._rounds = []
        indices = np.arange(bad.size).reshape(bad.shape)
        while bad.any() and not bad.all():  # where a bad row crosses a bad column, the second round fills it
            sources, weights = _nearest_good_pixels(bad, indices)
            total = weights.sum(0)
            self._rounds.append((indices[bad], sources, weights / np.maximum(total, 1e-30)))
            bad = np.isin(indices, indices[bad][total == 0])

    def fill(self, image: np.ndarray) -> None:
        """In place."""
        if self._rounds:
            image[self.bad] = 0
        for targets, sources, weights in self._rounds:
            image.put(targets, (image.take(sources) * weights).sum(0))


def _nearest_good_pixels(bad: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their flat indices [side, bad pixel], and one over their distances: 0 where a side has none."""
    sources = []
    weights = []
    for axis, stride in enumerate((bad.shape[1], 1)):
        before = np.maximum.accumulate(np.where(bad, -1, indices), axis)
        backwards = np.flip(np.where(bad, bad.size, indices), axis)
        after = np.flip(np.minimum.accumulate(backwards, axis), axis)
        for nearest in (before[bad], after[bad]):
            exists = (nearest >= 0) & (nearest < bad.size)
            sources.append(np.where(exists, nearest, 0))
            weights.append(exists * stride / np.maximum(np.abs(nearest - indices[bad]), 1))
    return np.array(sources), np.array(weights)


def note_on_filling(count: int) -> str:
    return f"Filled {count} dead pixels from their neighbours." if count else ""


@with_unused_views
def fill_bad_pixels(scan: Scan, bad: np.ndarray | None = None) -> Scan:
    """Fill the pixels of a mask [row, col] from their neighbours. Default: those that are dead, hot or stuck."""
    if bad is None:
        transmission = np.exp(-Frames.of(scan.projections).sample(SAMPLE_VIEWS))
        bad = find_defects(transmission, are_line_integrals=False)
    mask = np.asarray(bad, bool)
    if mask.shape != scan.geometry.shape[1:] or mask.all():
        raise XctError(f"The mask has shape {mask.shape}. Give one like a view of {scan.geometry}, with good pixels.")
    filler = PixelFiller(mask)
    projections = scan.projections.copy()
    for image in projections:
        filler.fill(image)
    return scan.replace(note_on_filling(int(filler.bad.sum())), projections=projections)
