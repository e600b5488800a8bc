"""A scan as NumPy arrays: projections, with angles and distances or with ASTRA's vectors."""

import math
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np

from xct import memory
from xct.errors import XctError, reading
from xct.geometry import Geometry
from xct.io.frames import Frames
from xct.io.scans import astra, prepared
from xct.io.scans.description import Orbit, ScanDescription, curved_detector_error
from xct.scan import Scan
from xct.settings.reading import ReadSettings
from xct.units import angles

# The names that an array may have, the preferred one first. Those not listed have one name.
_NAMES = {
    "projections": ("projections", "sinogram"),
    "angles": ("angles_deg", "angles_rad", "angles", "theta"),
    "sid": ("sid", "sod", "dso", "source_to_axis"),
    "sdd": ("sdd", "dsd", "source_to_detector"),
    "du": ("du", "pixel", "pixel_size"),
    "flats": ("flats", "flat"),
    "darks": ("darks", "dark"),
}
# The arrays that a cone beam needs, and the settings that can stand in for each.
_REQUIRED = {
    "angles": {"geometry", "angles", "arc", "angle_step"},
    "sid": {"geometry", "source_to_axis"},
    "sdd": {"geometry", "source_to_detector"},
    "du": {"geometry", "pixel_size"},
}
_SAME_NUMBER = 1e-4  # relative, or in radians. One of two copies may have been rounded.
_SAME_FIELD = 0.02  # relative, between the level of some frames and that of their mean or median


class _Arrays:
    """An open file's arrays, under any of their names and in any case."""

    def __init__(self, path: Path, file: Any) -> None:
        self.path = path
        self.file = file
        self._names = dict(_NAMES)
        if self._sid_reaches_detector():
            self._names["sid"] = tuple(name for name in _NAMES["sid"] if name != "sid")
            self._names["sdd"] = (*_NAMES["sdd"], "sid")

    def _sid_reaches_detector(self) -> bool:
        """SID is the source-to-isocentre distance to some. Beside a shorter SOD, it is the source-to-image distance."""
        keys = self.keys("sid")
        return len(keys) > 1 and keys[0].lower() == "sid" and self.file[keys[0]].min() > self.file[keys[1]].max()

    def keys(self, name: str) -> list[str]:
        """Every name under which the file stores an array, the preferred one first."""
        return [key for alias in self._names.get(name, (name,)) for key in self.file.files if key.lower() == alias]

    def key(self, name: str) -> str:
        """The name under which the file stores an array, or "" if it has none."""
        return next(iter(self.keys(name)), "")

    def __contains__(self, name: str) -> bool:
        return bool(self.key(name))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.file[self.key(name)]

    def text(self, name: str) -> str:
        """An array's first item in lower case, or "" if it is absent."""
        return str(self[name].ravel()[0]).lower() if name in self else ""

    def is_true(self, name: str) -> bool:
        return self.text(name) in ("true", "1", "1.0")

    def length(self, name: str) -> float | None:
        """An array's one value, which it may repeat for each view. None if it is absent."""
        if name not in self:
            return None
        values = np.unique(self[name].astype(float))
        if len(values) != 1:
            raise XctError(
                f"{self.key(name)} in {self.path} holds {len(values)} different values. "
                "Store one number, in mm, or give every view as ASTRA vectors."
            )
        return float(values[0])

    def missing_error(self, name: str, hint: str = "") -> XctError:
        return XctError(f"{self.path} has no array named {' or '.join(_NAMES[name])}. Add one{hint}.")


def describe(path: Path, settings: ReadSettings) -> ScanDescription | Scan:
    """Describe a raw scan, or read one that `xct prep` wrote."""
    with reading(path, "an .npz scan"), np.load(path) as file:
        if prepared.VERSION_KEY in file:
            return prepared.read(path)
        arrays = _Arrays(path, file)
        if "projections" not in arrays:
            raise arrays.missing_error("projections")
        _refuse_conflicts(arrays, settings)
        beam = _read_beam(arrays, settings)
        frames = _open_projections(arrays)

        has_vectors = "vectors" in arrays
        trajectory: Orbit | Geometry
        if has_vectors:
            trajectory = astra.to_geometry(path, arrays["vectors"], frames.shape[1:], beam)
        else:
            trajectory = _read_orbit(arrays, settings, is_parallel=beam == "parallel")

        description = ScanDescription("NumPy", path, trajectory, frames, is_sized=True)
        description.axis_stated = has_vectors or "offset_u" in arrays
        description.sense_stated = has_vectors
        description = _order_axes(description, frames, settings, rows_usually_first=has_vectors)
        _add_fields(description, arrays)
        if description.alternative:
            _add_fields(description.alternative, arrays)
        return description


def _refuse_conflicts(arrays: _Arrays, settings: ReadSettings) -> None:
    """Raise if two names of one quantity hold different things, unless something else stands in for it."""
    for name in _NAMES:
        if settings.given().keys() & _REQUIRED.get(name, {name}) or (name in _REQUIRED and "vectors" in arrays):
            continue
        keys = arrays.keys(name)
        for other in keys[1:]:
            if not _agree(arrays.file, name, keys[0], other):
                raise XctError(
                    f"{keys[0]} and {other} in {arrays.path} differ, and xct reads both names as one quantity. "
                    "Keep the right one, and rename or remove the other."
                )


def _agree(file: Any, name: str, preferred: str, other: str) -> bool:
    """Whether the array under the `other` key repeats the `preferred` one, or may be derived from it."""
    if name == "projections":  # too large to compare. A sinogram of another shape is a part of them, or reordered.
        members = [file.zip.getinfo(f"{key}.npy") for key in (preferred, other)]
        shapes = []
        for member in members:
            with file.zip.open(member) as opened:
                shapes.append(_read_npy_header(opened)[0])
        return shapes[0] != shapes[1] or members[0].CRC == members[1].CRC

    first, second = (np.ravel(file[key]).astype(float) for key in (preferred, other))
    if name in ("flats", "darks"):
        return bool(np.isclose(np.nanmean(first), np.nanmean(second), rtol=_SAME_FIELD))
    if name == "angles":  # either may be in radians
        pairs = [(first, second), (np.radians(first), second), (first, np.radians(second))]
        return len(first) == len(second) and any(np.allclose(*pair, _SAME_NUMBER, _SAME_NUMBER) for pair in pairs)
    return bool(np.ptp(np.concatenate([first, second])) <= _SAME_NUMBER * np.abs(first).max())


def _read_beam(arrays: _Arrays, settings: ReadSettings) -> str | None:
    """The beam, "cone" or "parallel", if the file or the user states it."""
    astra_type = arrays.text("type")  # such as cone_vec, parallel3d_vec or cyl_cone_vec
    if "cyl" in astra_type or "curv" in astra_type or arrays.is_true("curved"):
        raise curved_detector_error(arrays.path)
    if arrays.is_true("parallel") or astra_type.startswith("parallel") or settings.beam == "parallel":
        return "parallel"
    return "cone" if astra_type.endswith("_vec") else settings.beam


def _read_npy_header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An array's shape, whether it is in Fortran order, and its dtype."""
    if np.lib.format.read_magic(member) == (1, 0):
        return np.lib.format.read_array_header_1_0(member)
    return np.lib.format.read_array_header_2_0(member)


def _open_projections(arrays: _Arrays) -> Frames:
    """Images that are read one at a time from within the archive, where `np.load` would read them all."""
    path = arrays.path
    member_name = f"{arrays.key('projections')}.npy"
    with arrays.file.zip.open(member_name) as member:
        shape, is_fortran, dtype = _read_npy_header(member)
        data_start = member.tell()
    if len(shape) not in (2, 3) or not math.prod(shape) or dtype.kind not in "iuf":
        raise XctError(f"The projections in {path} are {dtype} of shape {shape}. Store them as (view, row, column).")
    image_shape = shape[1:] if len(shape) == 3 else (1, shape[1])

    if is_fortran:  # each image is spread over the whole array
        size = arrays.file.zip.getinfo(member_name).file_size
        memory.require(3 * size, f"Reading {path}", "Store it as (view, row, column), which is read in slabs.")
        return Frames.of(arrays["projections"].reshape(-1, *image_shape))

    image_bytes = math.prod(image_shape) * dtype.itemsize

    def read(views: np.ndarray) -> Iterator[np.ndarray]:
        with reading(path, "an .npz scan"), zipfile.ZipFile(path) as file, file.open(member_name) as member:
            for view in views:
                member.seek(data_start + int(view) * image_bytes)
                yield np.frombuffer(member.read(image_bytes), dtype).reshape(image_shape)

    return Frames((shape[0], *image_shape), dtype, read)


def _read_orbit(arrays: _Arrays, settings: ReadSettings, is_parallel: bool) -> Orbit:
    required = ["angles"] if is_parallel else list(_REQUIRED)
    for name in required:
        if name not in arrays and not settings.given().keys() & _REQUIRED[name]:
            hint = ", or parallel=True for a parallel beam" if name in ("sid", "sdd") else ""
            raise arrays.missing_error(name, hint)

    orbit = Orbit(is_parallel=is_parallel, source_to_axis=arrays.length("sid"), source_to_detector=arrays.length("sdd"))
    if "angles" in arrays:
        unit = settings.angle_unit or angles.stated_unit(arrays.key("angles"))
        orbit.set_angles(arrays.path, arrays["angles"], unit)

    width = arrays.length("du")
    height = arrays.length("dv") if "dv" in arrays else width
    if width is not None and height is not None:
        orbit.pixel = (width, height)
    else:
        width = height = settings.pixel_size or 1.0
    if width and height:
        orbit.offset = ((arrays.length("offset_u") or 0) / width, (arrays.length("offset_v") or 0) / height)
    return orbit


def _order_from_shape(shape: tuple[int, ...], views: int | None) -> Literal["view-row-col", "row-view-col"] | None:
    """The order of the axes that has this many views. None if both have."""
    if views is None or views == 1 or shape[1] != views:
        return "view-row-col"
    return None if shape[0] == views else "row-view-col"


def _order_axes(
    views_first: ScanDescription, frames: Frames, settings: ReadSettings, rows_usually_first: bool
) -> ScanDescription:
    """Put the views first. If the shape leaves the order open, take the usual one, with the other as `alternative`."""
    order = settings.axes or _order_from_shape(frames.shape, views_first.angle_count)
    if order == "view-row-col":
        return views_first

    note = "Read the projections as (row, view, column). --axes overrides that."
    rows_first = replace(views_first, frames=frames.sinograms_to_views(), notes=[*views_first.notes, note])
    if order == "row-view-col":
        return rows_first
    if rows_usually_first:
        return replace(rows_first, alternative=views_first)
    return replace(views_first, alternative=rows_first)


def _add_fields(description: ScanDescription, arrays: _Arrays) -> None:
    assert description.frames
    image_shape = description.frames.shape[1:]
    if "flats" in arrays:
        description.flats = Frames.of(arrays["flats"].reshape(-1, *image_shape))
    if "darks" in arrays:
        description.darks = Frames.of(arrays["darks"].reshape(-1, *image_shape))
