"""Averages the frames of a flat or dark field, and checks that the flat field belongs to the views."""

from typing import NamedTuple

import numpy as np

from xct.io.frames import Frames

_BLOCKS = 16  # a side, in which frames are compared. Their means have little noise, and still show a shadow.
# Judgements of how far sound frames may differ: a source drifts by some per cent, and its profile by less.
_LEVEL_CHANGE = 0.25
_PROFILE_CHANGE = 0.02
_TIMES_THE_USUAL = 4.0

_LEAST_PATTERN = 0.002  # between neighbouring pixels' gains. Real detectors have several times that.
_FEWEST_PIXELS = 200  # from which a spread is known to a tenth
_CLEARLY_ROUGHER = 1.3  # in variance
_MAD_TO_SIGMA = 1.4826


class Field(NamedTuple):
    """The mean `image` [row, col] of so many `frames`, and a note on any that were left out."""

    image: np.ndarray
    frames: int
    note: str


def average_field(frames: Frames, role: str) -> Field:
    """The mean of the "flats" or "darks", without those unlike the rest, as when the shutter or the stage was late."""
    is_sound = _find_sound_frames(frames, role) if len(frames) > 1 else np.ones(1, bool)
    sound = frames[np.flatnonzero(is_sound)]
    if is_sound.all():
        return Field(sound.mean(), len(sound), "")
    cause = "the object was in the beam, or the beam was off" if role == "flats" else "the beam was on"
    note = (
        f"Left out {np.count_nonzero(~is_sound)} of the {len(frames)} {role}, which differ from the rest as if "
        f"{cause}. The first is frame {is_sound.argmin()}."
    )
    return Field(sound.mean(), len(sound), note)


def _block_means(image: np.ndarray) -> np.ndarray:
    means = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    for axis, pixels in enumerate(image.shape):
        starts = np.unique(np.arange(_BLOCKS) * pixels // _BLOCKS)
        widths = np.expand_dims(np.diff(starts, append=pixels), 1 - axis)
        means = np.add.reduceat(means, starts, axis) / widths
    return means.ravel()


def _find_sound_frames(frames: Frames, role: str) -> np.ndarray:
    blocks = np.array([_block_means(image) for image in frames.read_all()])
    levels = blocks.mean(1)
    # The majority is right. In a tie, the brighter flats and the darker darks are.
    ranked = np.argsort(levels if role == "flats" else -levels)
    typical = ranked[len(frames) // 2]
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
