"""Averages the frames of a flat or dark field, and checks that the flat field belongs to the views."""

from typing import NamedTuple

import numpy as np

from xct.io.frames import Frames

_BLOCKS = 16  # a side, in which frames are compared. Their means have little noise, and still show a shadow.
# Judgements of how far sound frames may differ: a source drifts by some per cent, and its profile by less.
_LEVEL_CHANGE = 0.25
_PROFILE_CHANGE = 0.02
_TIMES_THE_USUAL = 4.0
# Shares of what the beam reads. A detector's offset is some per cent of that.
_LIT = 0.5  # a dark that is brighter had the beam on
_FAINT = 0.1  # one that is fainter may well be the offset alone
_NEAR_ZERO = 0.02  # of the offset. A map of noise or of bad pixels reads less, and no dark does.

_FEWEST_TO_TRIM = 3
_ZINGER = 2.5  # times the gap that nine pixels in ten stay under: about six standard deviations

_LEAST_PATTERN = 0.002  # between neighbouring pixels' gains. Real detectors have several times that.
_FEWEST_PIXELS = 200  # from which a spread is known to a tenth
_CLEARLY_ROUGHER = 1.3  # in variance
_MAD_TO_SIGMA = 1.4826


class Field(NamedTuple):
    """The mean `image` [row, col] of so many `frames`, and a note on any that were left out."""

    image: np.ndarray
    frames: int
    note: str


def average_field(frames: Frames, role: str, beam: float = np.nan) -> Field:
    """The mean of the "flats" or "darks", without those unlike the rest, as when the shutter or the stage was late.

    Args:
        beam: What a pixel reads with the beam on, by which darks are judged. NaN if that is not known.
    """
    left_out = _find_faulty_frames(frames, role, beam) if len(frames) > 1 else {}
    is_sound = np.ones(len(frames), bool)
    notes = []
    for fault, has_fault in left_out.items():
        is_sound &= ~has_fault
        if has_fault.any():
            notes.append(
                f"Left out {has_fault.sum()} of the {len(frames)} {role}, which {fault}. "
                f"The first is frame {has_fault.argmax()}."
            )
    sound = frames[np.flatnonzero(is_sound)]
    return Field(_mean_without_zingers(sound), len(sound), " ".join(notes))


def _mean_without_zingers(frames: Frames) -> np.ndarray:
    """A pixel's highest value is left out if it lies much further above its others than is usual."""
    count = len(frames)
    if count < _FEWEST_TO_TRIM:
        return frames.mean()
    total = np.zeros(frames.shape[1:])
    highest = np.full(frames.shape[1:], -np.inf, np.float32)
    for image in frames.read_all():
        total += image
        np.maximum(highest, image, out=highest)
    with np.errstate(invalid="ignore"):
        others = (total - highest) / (count - 1)
        gaps = np.nan_to_num(highest - others)
    is_zinger = gaps > _ZINGER * (np.quantile(gaps[::2, ::2], 0.9) or np.inf)
    return np.where(is_zinger, others, total / count).astype(np.float32)


def _find_faulty_frames(frames: Frames, role: str, beam: float) -> dict[str, np.ndarray]:
    """Which frames have each fault. No frame has two, and some have none."""
    blocks = np.array([_block_means(image) for image in frames.read_all()])
    levels: np.ndarray = blocks.mean(1)
    is_lit = np.zeros(len(frames), bool)
    is_empty = np.count_nonzero(blocks, axis=1) == 0
    if role == "darks":
        is_lit = _unless_all(levels > _LIT * beam, among=~is_lit)
        offset = levels[levels < _FAINT * beam].max(initial=0)
        is_empty |= np.abs(levels) < _NEAR_ZERO * offset
    is_empty = _unless_all(is_empty, among=~is_lit)

    is_left = ~(is_lit | is_empty)
    is_odd = np.zeros(len(frames), bool)
    is_odd[is_left] = ~_find_sound_frames(blocks[is_left], role)
    cause = " as if the object was in the beam, or the beam was off" if role == "flats" else " in their level"
    return {
        "are as bright as if the beam was on": is_lit,
        "hold next to nothing, as if they were never filled": is_empty,
        f"differ from the rest{cause}": is_odd,
    }


def _unless_all(is_marked: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The marked frames among some, or none if all of those are marked."""
    return is_marked & among & ~is_marked[among].all()


def _block_means(image: np.ndarray) -> np.ndarray:
    means = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    for axis, pixels in enumerate(image.shape):
        starts = np.unique(np.arange(_BLOCKS) * pixels // _BLOCKS)
        widths = np.expand_dims(np.diff(starts, append=pixels), 1 - axis)
        means = np.add.reduceat(means, starts, axis) / widths
    return means.ravel()


def _find_sound_frames(blocks: np.ndarray, role: str) -> np.ndarray:
    levels = blocks.mean(1)
    # The majority is right. In a tie, the brighter flats and the darker darks are.
    ranked = np.argsort(levels if role == "flats" else -levels)
    typical = ranked[len(blocks) // 2]
    level = abs(levels[typical])

    level_change = np.abs(levels - levels[typical])
    scales = np.divide(levels[typical], levels, out=np.ones_like(levels), where=levels != 0)
    profile_change = np.abs(blocks * scales[:, None] - blocks[typical]).max(1)
    is_sound = _is_usual(level_change, _LEVEL_CHANGE * level)
    if role == "flats":
        is_sound &= _is_usual(profile_change, _PROFILE_CHANGE * level)
    return is_sound


def _is_usual(changes: np.ndarray, allowed: float) -> np.ndarray:
    usual = np.quantile(changes, 0.5, method="lower")
    return changes <= max(allowed, _TIMES_THE_USUAL * usual)


def _robust_variance(values: np.ndarray) -> float:
    return float(_MAD_TO_SIGMA * np.median(np.abs(values - np.median(values)))) ** 2


def flat_adds_its_pattern(sample: np.ndarray, flat: np.ndarray, flat_frames: int) -> bool:
    """Whether some views [view, row, col] lack the pixels' uneven gain that the flat shows, as corrected views do.

    Dividing raw views by their flat field removes that pattern, and adds only the flat's own noise.
    """
    with np.errstate(all="ignore"):
        view_steps = np.diff(np.log(sample), axis=2)
        flat_steps = np.diff(np.log(flat), axis=1)
    brightness = sample.mean(0)[:, 1:]
    is_valid = np.isfinite(view_steps).all(0) & np.isfinite(flat_steps)
    if len(sample) < 2 or is_valid.sum() < 2 * _FEWEST_PIXELS:
        return False
    is_bright = is_valid & (brightness >= np.median(brightness[is_valid]))
    view_steps = view_steps[:, is_bright]
    flat_steps = flat_steps[is_bright]

    view_noise = _robust_variance(np.diff(view_steps, axis=0)) / 2
    fewer_photons = max(np.median(brightness[is_bright] / flat[:, 1:][is_bright]), 1)
    flat_noise = view_noise * fewer_photons / flat_frames
    before = _robust_variance(view_steps.mean(0))
    after = _robust_variance(view_steps.mean(0) - flat_steps)
    return bool(after > _CLEARLY_ROUGHER * (before + flat_noise) + _LEAST_PATTERN**2)
