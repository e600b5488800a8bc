"""Data Exchange, the HDF5 layout of the Advanced Photon Source and other synchrotrons."""

from pathlib import Path
from typing import Any

import numpy as np

from xct.errors import XctError
from xct.io.frames import Frames
from xct.io.scans import hdf5
from xct.io.scans.description import Orbit, ScanDescription
from xct.settings.reading import ReadSettings

_PIXEL_SIZES = (
    "measurement/instrument/detection_system/objective/resolution",
    "measurement/instrument/objective/resolution",
    "measurement/instrument/detector/actual_pixel_size_x",
)
_FIELD_STACKS = {"flats": "data_white", "darks": "data_dark"}
_FIELD_CONSTANTS = {
    "flats": "process/acquisition/flat_fields/flat_field_value",
    "darks": "process/acquisition/dark_fields/dark_field_value",
}


def find_groups(file: Any) -> list[str]:
    """The names of the groups that hold scans: exchange, and processed copies such as exchange1."""
    return sorted(name for name in file if name.startswith("exchange"))


def describe(path: Path, file: Any, settings: ReadSettings) -> ScanDescription:
    groups = find_groups(file)
    group = (settings.entry or groups[0]).strip("/")
    data = hdf5.find_member(file, f"{group}/data") if group in groups else None
    if data is None:
        raise XctError(f"{path} has no {group}/data. It holds {', '.join(groups)}: choose one with --entry.")
    frames = _open_frames(path, data)

    orbit = Orbit(is_parallel=True)
    theta = hdf5.find_member(file, f"{group}/theta", "exchange/theta")
    start = file.get("process/acquisition/rotation/rotation_start")
    step = file.get("process/acquisition/rotation/rotation_step")
    if theta is not None:
        orbit.set_angles(path, *hdf5.read_angles(theta, settings.angle_unit))
    elif start is not None and step is not None:
        orbit.degrees = np.ravel(start)[0] + np.ravel(step)[0] * np.arange(len(frames))
    if pitch := hdf5.read_length(path, file, *_PIXEL_SIZES):
        orbit.pixel = (pitch, pitch)

    flats = _open_own_fields(path, file, group, "flats", frames.shape[1:])
    darks = _open_own_fields(path, file, group, "darks", frames.shape[1:])
    return ScanDescription("DXchange", path, orbit, frames, flats=flats, darks=darks)


def _open_frames(path: Path, dataset: Any) -> Frames:
    """A dataset as (view, row, col), whichever order its `axes` attribute states, such as "y:theta:x"."""
    axes = hdf5.as_text(dataset.attrs.get("axes")).lower().split(":")
    is_sinograms = dataset.ndim == 3 and axes[0] == "y" and "theta" in "".join(axes)
    frames = hdf5.open_frames(path, dataset, view_axis=1 if is_sinograms else 0)
    return frames.map_images(np.transpose) if axes[1:] == ["x", "y"] else frames


def _is_blank(frames: Frames) -> bool:
    """A scan that took no flats or darks stores a frame of zeros for them."""
    return not any(image.any() for image in frames.read_all())


def _open_own_fields(path: Path, file: Any, group: str, role: str, image_shape: tuple[int, ...]) -> Frames | None:
    """A scan's "flats" or "darks": their images, or else the one value that the file states for all pixels."""
    stack = hdf5.find_member(file, f"{group}/{_FIELD_STACKS[role]}")
    if stack is not None and stack.size:
        is_one_image = stack.shape == image_shape
        frames = Frames.of(stack[()][None]) if is_one_image else _open_frames(path, stack)
        if not _is_blank(frames):
            return frames

    constant = file.get(_FIELD_CONSTANTS[role])
    value = 0 if constant is None else float(np.ravel(constant)[0])
    return Frames.of(np.full((1, *image_shape), value, np.float32)) if value else None


def open_fields(path: Path, file: Any, role: str) -> Frames | None:
    """The "flats" or "darks" in a file that holds them for another: their own dataset, or else its only images."""
    stack = hdf5.find_member(file, f"exchange/{_FIELD_STACKS[role]}")
    if stack is not None and stack.size:
        frames = _open_frames(path, stack)
        if not _is_blank(frames):
            return frames

    data = hdf5.find_member(file, "exchange/data")
    return None if data is None else _open_frames(path, data)
