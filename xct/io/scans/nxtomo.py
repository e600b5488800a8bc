"""NXtomo, the NeXus layout of tomography."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xct.errors import XctError
from xct.io.frames import Frames
from xct.io.scans import hdf5
from xct.io.scans.description import Orbit, ScanDescription, geometry_error
from xct.settings.reading import ReadSettings
from xct.units.lengths import millimetres

# A frame's image key. The standard defines the first three; the last marks frames that were taken for alignment.
_PROJECTION = 0
_FLAT = 1
_DARK = 2
_ALIGNMENT = -1

# Radians. A narrower beam is taken as parallel: across 1000 pixels, no ray strays from that by more than one.
_PARALLEL_HALF_ANGLE = 1e-3
# From source to detector in mm, where no pixel size gives the fan. Beamlines are longer, and laboratory scanners not.
_LONGEST_CONE = 1e4
_STILL_STAGE = 1e-3  # mm that a stage may drift where no pixel size is stated. Otherwise it may drift by a pixel.


_SOURCE_DISTANCE = "instrument/source/distance"
_DETECTOR_DISTANCE = "instrument/detector/distance"


class _Flips(NamedTuple):
    """How the detector mirrors its images."""

    left_right: bool
    top_bottom: bool


def find_entries(file: Any) -> list[Any]:
    """The NXtomo subentries of a file or, if it has none, its NXtomo entries."""
    entries = _subgroups(file)
    subentries = [subentry for entry in entries for subentry in _subgroups(entry)]
    return list(filter(_is_nxtomo, subentries)) or list(filter(_is_nxtomo, entries))


def _subgroups(group: Any) -> list[Any]:
    return [member for member in map(group.get, group) if hasattr(member, "keys")]


def _is_nxtomo(group: Any) -> bool:
    return hdf5.as_text(group.get("definition", group.attrs.get("definition"))).lower() == "nxtomo"


def _choose_entry(path: Path, file: Any, name: str | None) -> Any:
    entries = find_entries(file)
    chosen = [entry for entry in entries if not name or f"/{name.strip('/')}/" in f"{entry.name}/"]
    if len(chosen) != 1:
        raise XctError(f"{path} holds {', '.join(entry.name for entry in entries)}. Choose one with --entry.")
    return chosen[0]


def describe(path: Path, file: Any, settings: ReadSettings) -> ScanDescription:
    entry = _choose_entry(path, file, settings.entry)
    frames = _open_frames(path, entry)
    keys = _read_image_keys(path, entry, len(frames))
    is_view = keys == _PROJECTION
    if not is_view.any():
        raise XctError(f"{entry.name} in {path} holds only flats and darks. Give the scan that has the projections.")

    cols = frames.shape[2]
    orbit = _read_orbit(path, entry, cols, settings)
    rotation = hdf5.find_member(entry, "sample/rotation_angle", "data/rotation_angle")
    if rotation is not None:
        angles, unit = hdf5.read_angles(rotation, settings.angle_unit)
        if len(angles) == len(frames):  # as the standard has it, flats and darks included
            angles = angles[is_view]
        orbit.set_angles(path, angles, unit)
    if not settings.geometry:
        _refuse_moving_stage(path, entry, is_view, tolerance=orbit.pixel[0] if orbit.pixel else _STILL_STAGE)

    description = ScanDescription("NXtomo", path, orbit, frames[is_view])
    description.flats = _frames_with_key(frames, keys, _FLAT)
    description.darks = _frames_with_key(frames, keys, _DARK)

    flips = _read_flips(entry)
    if any(flips):
        description.notes.append(_flip_note(flips))

    if orbit.is_parallel and not (settings.beam or settings.geometry):
        _question_parallel_beam(description, entry, cols)

    columns = _read_axis_columns(entry, cols, flips)
    if columns:
        orbit.offset = ((cols - 1) / 2 - columns[0], 0)
        description.axis_guesses = tuple(columns[1:])
    if len(columns) > 1:
        description.notes.append(f"The file's position of the axis may mean column {columns[0]:g} or {columns[1]:g}.")
    return description


def open_fields(path: Path, file: Any, role: str) -> Frames | None:
    """The "flats" or "darks" in a file that holds them for another: the frames so marked, or all if none is marked."""
    entry = find_entries(file)[0]
    frames = _open_frames(path, entry)
    keys = _read_image_keys(path, entry, len(frames))
    if (keys == _PROJECTION).all():
        return frames
    return _frames_with_key(frames, keys, _FLAT if role == "flats" else _DARK)


def _open_frames(path: Path, entry: Any) -> Frames:
    """Every frame, with the detector's flips undone."""
    data = hdf5.find_member(entry, "instrument/detector/data", "data/data")
    if data is None:
        raise XctError(f"{entry.name} in {path} has no instrument/detector/data. Check that the file is complete.")
    flips = _read_flips(entry)
    row_step = -1 if flips.top_bottom else 1
    col_step = -1 if flips.left_right else 1
    return hdf5.open_frames(path, data).map_images(lambda image: image[::row_step, ::col_step])


def _read_image_keys(path: Path, entry: Any, frame_count: int) -> np.ndarray:
    """What each frame shows. Without keys, all are projections."""

    def read_per_frame(dataset: Any, name: str) -> np.ndarray:
        values = np.ravel(dataset)
        if len(values) != frame_count:
            raise XctError(f"{path} holds {frame_count} frames but {len(values)} {name}. Store one for each frame.")
        return values

    stored = hdf5.find_member(entry, "instrument/detector/image_key", "data/image_key")
    if stored is None:
        stored = hdf5.find_member(entry.parent, "instrument/image_key/image_key")
    keys = np.zeros(frame_count) if stored is None else read_per_frame(stored, "image keys").astype(float)

    control = hdf5.find_member(entry, "instrument/detector/image_key_control")
    if control is not None:
        control_keys = read_per_frame(control, "control keys")
        keys[(keys == _PROJECTION) & (control_keys != _PROJECTION)] = _ALIGNMENT
    return keys


def _frames_with_key(frames: Frames, keys: np.ndarray, key: int) -> Frames | None:
    return frames[keys == key] if key in keys else None


def _read_pixel(path: Path, entry: Any, group: str) -> tuple[float, float] | None:
    """The width and height of a pixel that a group states, mm."""
    width = hdf5.read_length(path, entry, f"{group}/x_pixel_size")
    height = hdf5.read_length(path, entry, f"{group}/y_pixel_size")
    return (width, height or width) if width else None


def _scale(pixel: tuple[float, float] | None, factor: float) -> tuple[float, float] | None:
    return (factor * pixel[0], factor * pixel[1]) if pixel else None


def _is_cone(source_to_detector: float, pixel: tuple[float, float] | None, cols: int) -> bool:
    if not pixel:
        return source_to_detector < _LONGEST_CONE
    return cols * pixel[0] / 2 > _PARALLEL_HALF_ANGLE * source_to_detector


def _read_orbit(path: Path, entry: Any, cols: int, settings: ReadSettings) -> Orbit:
    """The beam and the pixel size. A narrow fan is taken as parallel, with the pixel size at the axis."""
    at_detector = _read_pixel(path, entry, "instrument/detector")
    at_sample = _read_pixel(path, entry, "sample")
    source_to_axis = hdf5.read_length(path, entry, _SOURCE_DISTANCE)
    axis_to_detector = hdf5.read_length(path, entry, _DETECTOR_DISTANCE)
    has_given_distance = bool(settings.source_to_axis or settings.source_to_detector)
    is_given_cone = settings.beam == "cone" if settings.beam else has_given_distance

    if not (source_to_axis and axis_to_detector):
        if is_given_cone:
            return Orbit(source_to_axis=source_to_axis, pixel=at_detector)
        return Orbit(is_parallel=True, pixel=at_sample or at_detector)

    source_to_detector = source_to_axis + axis_to_detector
    magnification = source_to_detector / source_to_axis
    pixel = at_detector or _scale(at_sample, magnification)
    if is_given_cone or (settings.beam != "parallel" and _is_cone(source_to_detector, pixel, cols)):
        return Orbit(source_to_axis=source_to_axis, source_to_detector=source_to_detector, pixel=pixel)
    return Orbit(is_parallel=True, pixel=at_sample or _scale(at_detector, 1 / magnification))


def _question_parallel_beam(description: ScanDescription, entry: Any, cols: int) -> None:
    """Where the beam is parallel only for want of a distance, say so. Where it is for want of a unit, ask."""
    path = description.path
    names = {"source": _SOURCE_DISTANCE, "detector": _DETECTOR_DISTANCE}
    # A distance with no unit counts as mm here, the smallest that is likely, which gives the widest fan.
    lengths = {part: hdf5.read_length(path, entry, name, default_unit="mm") for part, name in names.items()}
    stated = {part: length for part, length in lengths.items() if length}
    lacks_unit = not all(hdf5.read_length(path, entry, name) for name in names.values())
    pixel = _read_pixel(path, entry, "instrument/detector")

    remedy = "give --source-to-axis and --source-to-detector in mm"
    if len(stated) == 1:
        (part,) = stated
        description.notes.append(
            f"Took the beam as parallel, since the file states only the {part}'s distance. If it is a cone, {remedy}."
        )
    elif stated and lacks_unit and _is_cone(sum(stated.values()), pixel, cols):
        description.absent.append(
            f"a unit for the distances of its source and detector, which may make a cone ({remedy}, or --beam parallel)"
        )


def _refuse_moving_stage(path: Path, entry: Any, is_view: np.ndarray, tolerance: float) -> None:
    """Raise if the sample travels by more than `tolerance` mm during the projections."""
    for axis in "xyz":
        positions = hdf5.find_member(entry, f"sample/{axis}_translation")
        if positions is None or positions.size != len(is_view):
            continue
        travel = np.ptp(np.nan_to_num(positions[()][is_view]))
        if travel * millimetres(path, hdf5.unit_of(positions) or "mm") > tolerance:
            motion = f"a sample that moves along {axis} while it turns, as in a helical or tiled scan"
            raise geometry_error(path, motion)


def _read_flips(entry: Any) -> _Flips:
    """ESRF's older files state the flips with two flags, and its newer ones as half turns of the detector.

    A half turn about the upright axis mirrors left and right, and one about the level axis across the beam mirrors
    top and bottom. Those axes are y and x in McStas' frame, and z and y in the frame that came before it.
    """
    is_mcstas = hdf5.as_text(entry.attrs.get("NeXus_Coordinate_System")).lower() == "mcstas"
    upright_axis = "y" if is_mcstas else "z"
    level_axis = "x" if is_mcstas else "y"
    half_turns = _read_half_turns(entry)

    def is_flipped(flag: str, axis: str) -> bool:
        stated = hdf5.as_text(hdf5.find_member(entry, f"instrument/detector/{flag}")).lower()
        return stated in ("true", "1") or half_turns.count(axis) % 2 == 1

    return _Flips(left_right=is_flipped("x_flipped", upright_axis), top_bottom=is_flipped("y_flipped", level_axis))


def _read_half_turns(entry: Any) -> list[str]:
    """The axis, "x", "y" or "z", of each half turn among the detector's transformations."""
    transformations = hdf5.find_member(entry, "instrument/detector/transformations") or {}
    axes = []
    for step in transformations.values():
        if step is None or hdf5.as_text(step.attrs.get("transformation_type")) != "rotation":
            continue
        half_turn = np.pi if hdf5.angle_unit_of(step) == "radians" else 180
        if np.allclose(np.abs(step[()]), half_turn):
            axes.append("xyz"[np.abs(step.attrs["vector"]).argmax()])
    return axes


def _flip_note(flips: _Flips) -> str:
    directions = []
    if flips.left_right:
        directions.append("left to right")
    if flips.top_bottom:
        directions.append("top to bottom")
    return f"Flipped the images {' and '.join(directions)}, as the file says of its detector."


def _read_axis_columns(entry: Any, cols: int, flips: _Flips) -> list[float]:
    """The columns at which the file may mean to put the centre of rotation, the nearer to the middle first.

    The standard's number is a column of the stored images. ESRF's converter writes a distance from the middle there,
    in the images as they are once unflipped.
    """
    stored = hdf5.find_member(entry, "instrument/detector/x_rotation_axis_pixel_position")
    if stored is None or not stored.size:
        return []
    value = float(np.ravel(stored)[0])
    middle = (cols - 1) / 2
    as_column = cols - 1 - value if flips.left_right else value
    as_distance = middle + value
    on_detector = [column for column in (as_column, as_distance) if 0 < column < cols - 1]
    return sorted(on_detector, key=lambda column: abs(column - middle))
