"""Completes a description with what the user states, on the command line or in a geometry file."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from xct.errors import XctError
from xct.geometry import Geometry
from xct.io import astra, text, tiffs
from xct.io.described import Description, Orbit, curved, in_degrees
from xct.io.frames import Frames
from xct.recipe import validate
from xct.settings.reading import ReadSettings, option

GEOMETRY_FILES = (
    *(f"geometry.{end}" for end in ("toml", "txt", "ini", "toml.txt")),  # Notepad adds .txt
    *(f"vectors.{end}" for end in ("txt", "csv", "npy")),
)
_ANGLE_FILES = ("angles.txt", "angles.csv", "angles.npy")
_ANGLES = ("angles", "angle_step", "arc")
_ORBIT = (*_ANGLES, "source_to_axis", "source_to_detector", "pixel_size", "pixel_height", "offset_u", "offset_v")
_PATHS = ("geometry", "angles", "projections", "flats", "darks")


def beside(home: Path, names: tuple[str, ...]) -> Path | None:
    present = {path.name.lower(): path for path in home.iterdir()}
    return next((present[name] for name in names if name in present), None)


def is_settings(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix in (".toml", ".ini") or (suffix not in (".npy", ".xml") and bool(text.pairs(path)))


def _from_file(path: Path) -> dict[str, object]:
    names, values = {text.plain(name): name for name in ReadSettings.model_fields}, dict[str, object]()
    for line in text.text(path).splitlines():
        if (bare := re.match(r"\s*([\w-]+)[\s:]+[^\s=]", line)) and text.plain(bare[1]) in names:
            raise XctError(f"{path} has the line {line.strip()!r}. Write it as {bare[1]} = VALUE.")
    for key, value in text.pairs(path):
        name, number, word = names.get(text.plain(key), key), text.number(value), value.split(" #")[0].strip()
        if name not in _PATHS and word.lower() in ("curved", "cylindrical"):
            raise curved(path)
        if name in values:
            raise XctError(f"{path} gives {key} twice. Keep one.")
        if name in _PATHS:
            values[name] = path.parent / word.replace("\\", "/")
        else:
            values[name] = word if name == "entry" else word.lower() if number is None else number
    try:
        return validate(ReadSettings, values).given()
    except XctError as error:
        raise XctError(f"{path}: {error}") from None


def with_files(home: Path, settings: ReadSettings, search: bool) -> ReadSettings:
    """Add a geometry file's settings under the user's. With `search`, such files are looked for in `home`."""
    given = settings.given()
    for name in given.keys() & _PATHS:  # relative to the working directory, or else to the scan
        if not any(given[name].parent.glob(given[name].name or "*")) and not given[name].exists():
            given[name] = home / given[name] if any((home / given[name]).parent.glob(given[name].name)) else given[name]
    if search and "geometry" not in given and (found := beside(home, GEOMETRY_FILES)):
        given["geometry"] = found
    if "geometry" in given and is_settings(given["geometry"]):
        stored = _from_file(given.pop("geometry"))
        overridden = _ANGLES if given.keys() & _ANGLES else ()
        given = {name: value for name, value in stored.items() if name not in overridden} | given
    if search and not given.keys() & {*_ANGLES, "geometry"} and (found := beside(home, _ANGLE_FILES)):
        given["angles"] = found
    return validate(ReadSettings, given)


def _closes(frames: Frames, arc: float) -> bool:
    """Whether the last view was taken at the arc's end, and not one step short of it."""
    if abs(arc) % 360 == 0 and len(frames) > 4:
        first, second, third, last = np.nan_to_num(frames.stack(np.array([0, 1, 2, len(frames) - 1])))
        one, two, back = (np.square(other - first).mean() for other in (second, third, last))
        if back < 0.3 * one:
            return True
        # A step must show above the noise. A fine one can be mimicked by the drift of a long scan, but not closely.
        if two > 1.3 * one and (len(frames) < 60 or abs(back - one) < 0.05 * one):
            return False
    return len(frames) > 20 and len(frames) % 10 == 1


def _angles(description: Description, orbit: Orbit, settings: ReadSettings) -> np.ndarray | None:
    if len(named := [option(name) for name in _ANGLES if getattr(settings, name) is not None]) > 1:
        raise XctError(f"{' and '.join(named)} each set the angles. Give one of them.")
    frames, step = description.frames, settings.angle_step
    if 0 in (step, settings.arc):
        raise XctError(f"{named[0]} is 0, so the object would not turn. Give degrees.")
    if settings.angles:
        stored = text.angles(settings.angles)
        degrees = in_degrees(settings.angles, stored, remedy="Give --angle-step, or a longer scan in degrees.")
        unit = "degrees" if np.array_equal(stored, degrees) else "radians"
        description.notes.append(f"Read the angles in {settings.angles.name} as {unit}.")
        return degrees
    count = len(frames) if frames else 0 if orbit.degrees is None else len(orbit.degrees)
    if step and step % 180 == 0 and count > 2:
        raise XctError(f"--angle-step {step:g} puts every view on one line. For the whole turn's angle, use --arc.")
    spans = np.abs([settings.arc or 0, (step or 0) * count, (step or 0) * (count - 1)])
    if count > 2 and np.isclose(spans[:, None], [np.pi, 2 * np.pi], rtol=0.005).any():
        raise XctError(
            f"With this {named[0]} the views span {spans.max():.3g}°, which looks like radians. Give degrees."
        )
    if settings.arc and count:
        closes = bool(frames and _closes(frames, settings.arc))
        step = settings.arc / (count - closes)
        description.notes.append(f"Spread the views from 0° to {step * (count - 1):g}°, in steps of {step:.6g}°.")
    return step * np.arange(count) if step and count else orbit.degrees


def _orbit(description: Description, orbit: Orbit, settings: ReadSettings) -> Orbit:
    orbit = replace(
        orbit,
        degrees=_angles(description, orbit, settings),
        source_to_axis=settings.source_to_axis or orbit.source_to_axis,
        source_to_detector=settings.source_to_detector or orbit.source_to_detector,
    )
    if settings.beam or settings.source_to_axis or settings.source_to_detector:
        orbit.is_parallel = settings.beam == "parallel"
    if settings.pixel_size:
        orbit.pixel = (settings.pixel_size, settings.pixel_size)
    width, height = orbit.pixel or (1, 1)
    if settings.pixel_height and orbit.pixel:
        orbit.pixel = (width, height := settings.pixel_height)
    if orbit.is_parallel and not orbit.pixel:
        description.notes.append("No pixel size is stated, so pixels count as 1 mm. --pixel-size sets the scale.")
    if settings.offset_u is not None:
        orbit.offset, description.axis_stated = (settings.offset_u / width, orbit.offset[1]), True
    if settings.offset_v is not None:
        orbit.offset = (orbit.offset[0], settings.offset_v / height)
    return orbit


def _turned(frames: Frames | None, settings: ReadSettings) -> Frames | None:
    rows, cols = (-1 if settings.flip in (name, "both") else 1 for name in ("rows", "columns"))
    return frames and frames.mapped(lambda image: (image.T if settings.transpose else image)[::rows, ::cols])


def _check(description: Description, settings: ReadSettings) -> None:
    frames, route, path = description.frames, description.route, description.path
    if not frames:
        return
    for name, field in {"flats": description.flats, "darks": description.darks}.items():
        if field and field.shape[1:] != frames.shape[1:]:
            raise XctError(
                f"The {name} of {path} are {field.shape[1:]} pixels and its projections {frames.shape[1:]}. "
                f"Give those of this scan with --{name}."
            )
    if description.detector not in (None, frames.shape[1:]) and not settings.pixel_size:
        raise XctError(
            f"{path} states {description.detector} rows and columns, and its images have {frames.shape[1:]}. "
            "If they were binned or cropped evenly since, give their --pixel-size."
        )
    views = route if isinstance(route, Geometry) else route.degrees
    if views is not None and len(views) != len(frames):
        raise XctError(
            f"{path} holds {len(frames)} projections but {len(views)} angles. Give one angle for each. If flats or "
            "darks are among the images, name them with --flats and --darks."
        )


def complete(description: Description, settings: ReadSettings) -> Description:
    """The description with every setting applied but those that choose pixels."""
    found = replace(description, notes=list(description.notes))
    if found.format != "TIFF":
        found.flats = tiffs.joined(tiffs.named(settings.flats)) if settings.flats else found.flats
        found.darks = tiffs.joined(tiffs.named(settings.darks)) if settings.darks else found.darks
    found.frames, found.flats, found.darks = (_turned(f, settings) for f in (found.frames, found.flats, found.darks))
    found.is_logged = settings.values == "integrals" if settings.values else found.is_logged
    shape = found.frames.shape[1:] if found.frames else found.detector or (1, 1)
    if settings.geometry:
        found.route = astra.geometry(settings.geometry, text.table(settings.geometry), shape, settings.beam)
        found.axis_stated = found.sense_stated = True
        found.notes.append(f"Took the geometry from the ASTRA vectors in {settings.geometry.name}.")
    if isinstance(found.route, Orbit):
        found.route = _orbit(found, found.route, settings)
    elif clash := [name for name in _ORBIT if name in settings.given()]:
        raise XctError(f"{found.path} comes with the vectors of every view, so {option(clash[0])} does not apply.")
    else:
        found.route = replace(found.route, rows=shape[0], cols=shape[1])
    _check(found, settings)
    return found
