"""Tells TIFFs that are a volume's slices from TIFFs that are projections, and reads the slices."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from xct.io import tiffs
from xct.io.frames import Frames
from xct.io.scans import tiff_folder
from xct.io.scans.description import ScanDescription
from xct.io.scans.value_kind import are_line_integrals
from xct.io.volumes import readers, tiff
from xct.io.volumes.planes import Planes, load_volume, place_planes
from xct.settings.reading import ReadSettings
from xct.volume import Volume

_SAMPLED_IMAGES = 8
_FEWEST_IMAGES = 4
# The lightest view's mass, relative to the heaviest's. It is 1 in a parallel beam that covers the object; the rest is
# a generous margin for a cone beam and for truncation.
_LEAST_VIEW_MASS = 0.5


def read_scan_or_volume(path: Path, settings: ReadSettings, expects_volume: bool) -> ScanDescription | Volume:
    """TIFFs are projections if there are settings, flats or darks to say so. Otherwise their content decides."""
    is_volume_file = path.is_file() and not settings.given() and readers.is_volume(path)
    if settings.values != "volume" and not is_volume_file:
        description = tiff_folder.describe(path, settings)
        assert description.frames
        if settings.given() or description.flats or description.darks:
            return description
        if not (expects_volume or _look_like_slices(description.frames)):
            return description
    return load_volume(path, open_slices(path, settings))


def _look_like_slices(frames: Frames) -> bool:
    """Every view of an object holds about the same mass above its background, and its slices seldom do."""
    sample = np.nan_to_num(frames.sample(_SAMPLED_IMAGES))
    if len(sample) < _FEWEST_IMAGES:
        return False
    background = np.median(sample[..., [0, -1]])
    masses = (sample - background).mean((1, 2))
    masses_vary = masses.max() > 0 and masses.min() < _LEAST_VIEW_MASS * masses.max()
    # Slices, like line integrals, are darkest in air.
    return bool(masses_vary and are_line_integrals(sample - sample.min()))


def open_slices(path: Path, settings: ReadSettings) -> AbstractContextManager[Planes]:
    """Open the main series of TIFFs at a path as a volume."""
    files = tiff_folder.classify_files(path, settings).projections
    if len(files) == 1:
        return readers.open_volume(files[0])
    tiffs.refuse_gaps(files)
    frames = tiffs.open_series(files)

    def read_plane(z: int) -> np.ndarray:
        return frames.stack(np.array([z]))[0].T

    calibration = tiff.read_calibration(files[0])
    spacing = np.linalg.norm(calibration.affine[:3, :3], axis=0)
    planes = place_planes(path, "TIFF slices", read_plane, frames.shape[::-1], np.diag([*spacing, 1]))
    note = f"Took the images as slices. {calibration.note}".strip()
    return nullcontext(replace(planes, placement=np.eye(4), notes=(note,)))
