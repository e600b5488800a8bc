"""Completes a description with what the user states, on the command line or in a geometry file."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from xct.errors import XctError
from xct.io import text
from xct.io.angle_files import read_angle_label, read_angles, read_angles_with_unit
from xct.io.frames import Frames
from xct.io.scans import angle_log, arc_end, astra, flat_files
from xct.io.scans.angle_log import AngleLog
from xct.io.scans.description import Orbit, ScanDescription
from xct.io.scans.geometry_file import ANGLE_SETTINGS
from xct.settings.reading import ReadSettings, option
from xct.units import angles

_ORBIT_SETTINGS = (
    *ANGLE_SETTINGS,
    "source_to_axis",
    "source_to_detector",
    "pixel_size",
    "pixel_height",
    "offset_u",
    "offset_v",
)


def apply_settings(
    description: ScanDescription, settings: ReadSettings, log: AngleLog | None = None
) -> ScanDescription:
    """A copy of the description with every setting applied, but for those that crop or bin."""
    description = replace(description, notes=list(description.notes))
    _override_images(description, settings)
    _override_trajectory(description, settings, log)
    _check_consistency(description, settings)

    alternative = description.alternative
    description.alternative = None
    if alternative:
        with suppress(XctError):  # the settings rule that reading out
            description.alternative = apply_settings(alternative, settings, log)
    return description


def _override_images(description: ScanDescription, settings: ReadSettings) -> None:
    if description.format != "TIFF":  # that reader has taken the stated files, to keep them out of the projections
        if settings.flats:
            description.flats = flat_files.open_fields(flat_files.expand_path(settings.flats), "flats")
        if settings.darks:
            description.darks = flat_files.open_fields(flat_files.expand_path(settings.darks), "darks")

    _transform_stacks(description, lambda frames: _reorient(frames, settings))
    if _is_sinogram(description, settings):
        _transform_stacks(description, _split_rows_into_views)
        description.notes.append(
            "Read the one image as a sinogram, with a view in each row. If they are columns, --transpose."
        )
    if settings.values:
        description.holds_line_integrals = settings.values == "integrals"


def _transform_stacks(description: ScanDescription, transform: Callable[[Frames], Frames]) -> None:
    """Change the projections, the flats and the darks alike."""
    for name in ("frames", "flats", "darks"):
        if frames := getattr(description, name):
            setattr(description, name, transform(frames))


def _reorient(frames: Frames, settings: ReadSettings) -> Frames:
    if settings.transpose:
        frames = frames.map_images(np.transpose)
    row_step = -1 if settings.flip in ("rows", "both") else 1
    col_step = -1 if settings.flip in ("columns", "both") else 1
    return frames.map_images(lambda image: image[::row_step, ::col_step])


def _is_sinogram(description: ScanDescription, settings: ReadSettings) -> bool:
    """Whether there is one image, and angles for many views."""
    if description.format != "TIFF" or not description.frames or len(description.frames) != 1:
        return False
    if settings.angles:
        return len(read_angles(settings.angles)) > 1
    if settings.geometry:
        return len(text.read_table(settings.geometry)) > 1
    return bool(settings.arc or settings.angle_step)


def _split_rows_into_views(frames: Frames) -> Frames:
    rows = np.concatenate(list(frames.read_all()))
    return Frames.of(rows[:, None])


def _override_trajectory(description: ScanDescription, settings: ReadSettings, log: AngleLog | None) -> None:
    rows, cols = description.image_shape or (1, 1)
    if settings.geometry:
        table = text.read_table(settings.geometry)
        description.trajectory = astra.to_geometry(settings.geometry, table, (rows, cols), settings.beam)
        description.axis_stated = True
        description.sense_stated = True
        description.notes.append("Took the geometry from the file of ASTRA vectors.")

    if isinstance(description.trajectory, Orbit):
        orbit = replace(description.trajectory)  # an alternative reading shares the original
        description.trajectory = orbit
        _override_angles(description, orbit, settings, log)
        _override_beam(orbit, settings)
        _override_detector(description, orbit, settings)
        return

    for name in _ORBIT_SETTINGS:
        if name in settings.given():
            raise XctError(
                f"{description.path} comes with the vectors of every view, so {option(name)} does not apply."
            )
    description.trajectory = replace(description.trajectory, rows=rows, cols=cols)


def _override_angles(description: ScanDescription, orbit: Orbit, settings: ReadSettings, log: AngleLog | None) -> None:
    options = [option(name) for name in ANGLE_SETTINGS if getattr(settings, name) is not None]
    if not options:
        return
    if len(options) > 1:
        raise XctError(f"{' and '.join(options)} each set the angles. Give one of them.")

    files = description.image_files
    if path := settings.angles:
        unit = orbit.set_angles(path, *read_angles_with_unit(path, files, settings.angle_unit))
        if unit:
            is_turns = not settings.angle_unit and angles.states_turns(read_angle_label(path))
            description.notes.append(f"Read the angle file as {'turns' if is_turns else unit}.")
    elif log and not log.is_overruled and description.frames:
        _check_spacing(settings, len(description.frames), options[0])
        orbit.degrees = angle_log.follow(log.path, files, settings, len(description.frames))
        description.notes.append(f"Took the angles from {log.path.name}, which agrees with the geometry file.")
    else:
        _space_views_evenly(description, orbit, settings, options[0])

    if log and log.is_overruled and orbit.degrees is not None:
        note = angle_log.note_on_passing_over(log.path, files, settings, orbit.degrees)
        if note:
            description.notes.append(note)


def _space_views_evenly(description: ScanDescription, orbit: Orbit, settings: ReadSettings, given_as: str) -> None:
    """Set the angles from `--arc` or `--angle-step`, whichever `given_as` names."""
    frames = description.frames
    count = len(frames) if frames else description.angle_count or 0
    _check_spacing(settings, count, given_as)
    if not count:
        return

    if settings.arc:
        includes_end = frames and arc_end.includes_end(frames, settings.arc)
        step = settings.arc / (count - 1 if includes_end else count)
        description.notes.append(f"Spread the views from 0° to {step * (count - 1):g}°, in steps of {step:.6g}°.")
    else:
        assert settings.angle_step
        step = settings.angle_step
    orbit.degrees = step * np.arange(count)
    orbit.unitless = None


def _check_spacing(settings: ReadSettings, count: int, given_as: str) -> None:
    """Raise if `--arc` or `--angle-step` cannot be what the user means for so many views."""
    arc = settings.arc or 0
    step = settings.angle_step or 0
    if not (arc or step):
        raise XctError(f"{given_as} is 0, so the object would not turn. Give degrees.")
    if settings.angle_unit == "radians":
        raise XctError(
            f"{given_as} is in degrees, whatever --angle-unit says of files. Give degrees, and leave it out."
        )
    if count <= 2:
        return
    if step and step % 180 == 0:
        raise XctError(f"--angle-step {step:g} puts every view on one line. For the whole turn's angle, use --arc.")
    angles.refuse_radians(given_as, arc, step * count, step * (count - 1))


def _override_beam(orbit: Orbit, settings: ReadSettings) -> None:
    orbit.source_to_axis = settings.source_to_axis or orbit.source_to_axis
    orbit.source_to_detector = settings.source_to_detector or orbit.source_to_detector
    if settings.beam or settings.source_to_axis or settings.source_to_detector:  # a distance implies a cone
        orbit.is_parallel = settings.beam == "parallel"


def _override_detector(description: ScanDescription, orbit: Orbit, settings: ReadSettings) -> None:
    if settings.pixel_size:
        orbit.pixel = (settings.pixel_size, settings.pixel_size)
    if settings.pixel_height and orbit.pixel:
        orbit.pixel = (orbit.pixel[0], settings.pixel_height)
    if orbit.is_parallel and not orbit.pixel:
        description.notes.append("No pixel size is stated, so pixels count as 1 mm. --pixel-size sets the scale.")

    width, height = orbit.pixel or (1, 1)
    if settings.offset_u is not None:
        orbit.offset = (settings.offset_u / width, orbit.offset[1])
        description.axis_stated = True
    if settings.offset_v is not None:
        orbit.offset = (orbit.offset[0], settings.offset_v / height)


def _check_consistency(description: ScanDescription, settings: ReadSettings) -> None:
    """Raise if the flats, the darks, the stated detector or the angles do not fit the projections."""
    frames = description.frames
    if not frames:
        return
    path = description.path
    image_shape = frames.shape[1:]

    for role, fields in {"flats": description.flats, "darks": description.darks}.items():
        if fields and fields.shape[1:] != image_shape:
            raise XctError(
                f"The {role} of {path} are {fields.shape[1:]} pixels and its projections {image_shape}. "
                f"Give those of this scan with --{role}."
            )
    if description.detector not in (None, image_shape) and not settings.pixel_size:
        raise XctError(
            f"{path} states {description.detector} rows and columns, and its images have {image_shape}. "
            "If they were binned or cropped evenly since, give their --pixel-size."
        )
    if description.angle_count not in (None, len(frames)):
        raise XctError(
            f"{path} holds {len(frames)} projections but {description.angle_count} angles. Give one angle for each. "
            "If flats or darks are among the images, name them with --flats and --darks."
        )
