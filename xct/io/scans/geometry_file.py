"""Finds the geometry and angle files that a user keeps with a scan, and reads the settings in them."""

import re
from pathlib import Path

from xct.errors import XctError
from xct.io import text
from xct.io.listing import find_named
from xct.io.scans.angle_log import AngleLog
from xct.io.scans.description import curved_detector_error
from xct.recipe import validate
from xct.settings.reading import ReadSettings

_GEOMETRY_FILES = (
    "geometry.toml",
    "geometry.txt",
    "geometry.ini",
    "geometry.toml.txt",  # Notepad adds .txt
    "vectors.txt",
    "vectors.csv",
    "vectors.npy",
)
_ANGLE_FILES = ("angles.txt", "angles.csv", "angles.npy")

ANGLE_SETTINGS = ("angles", "angle_step", "arc")
_PATH_SETTINGS = ("geometry", "angles", "projections", "flats", "darks")
_SETTINGS_BY_PLAIN_KEY = {text.plain_key(name): name for name in ReadSettings.model_fields}
_LINE_WITHOUT_EQUALS = re.compile(r"\s*(?P<key>[\w-]+)[\s:]+[^\s=]")  # such as "arc: 360" or "arc 360"


def find_in(folder: Path) -> Path | None:
    """The geometry file that a folder holds under one of the usual names."""
    return find_named(folder, _GEOMETRY_FILES)


def find_angles_in(folder: Path) -> Path | None:
    """The angle file that a folder holds under one of the usual names."""
    return find_named(folder, _ANGLE_FILES)


def find_unused_log(folder: Path, given: ReadSettings, completed: ReadSettings) -> AngleLog | None:
    """The folder's angle file, unless it is the one in use once `complete_settings` has added to what was `given`."""
    path = find_angles_in(folder)
    if not path or (completed.angles and completed.angles.resolve() == path.resolve()):
        return None
    return AngleLog(path, is_overruled=bool(completed.angles or given.given().keys() & ANGLE_SETTINGS))


def is_geometry_file(path: Path) -> bool:
    return path.is_file() and (path.name.lower() in _GEOMETRY_FILES or path.suffix.lower() in (".toml", ".geom"))


def complete_settings(folder: Path, settings: ReadSettings, search: bool) -> ReadSettings:
    """Add a geometry file's settings to the user's, which take precedence.

    Args:
        folder: Where the scan lies.
        search: Whether to look there for geometry and angle files that the user has not named.
    """
    given = settings.given()
    for name in given.keys() & _PATH_SETTINGS:
        given[name] = _locate(given[name], folder)

    if search and "geometry" not in given:
        geometry = find_in(folder)
        if geometry:
            given["geometry"] = geometry
    if "geometry" in given and _holds_settings(given["geometry"]):
        stored = _read_settings(given.pop("geometry"))
        if given.keys() & ANGLE_SETTINGS:  # any one way to give the angles overrides the others too
            stored = {name: value for name, value in stored.items() if name not in ANGLE_SETTINGS}
        given = stored | given

    if search and not given.keys() & {*ANGLE_SETTINGS, "geometry"}:
        angles = find_angles_in(folder)
        if angles:
            given["angles"] = angles
    return validate(ReadSettings, given)


def _locate(path: Path, folder: Path) -> Path:
    """A path or a pattern is relative to the working directory or, if only that finds a file, to the scan's folder."""
    if any(path.parent.glob(path.name or "*")) or path.exists():
        return path
    in_folder = folder / path
    return in_folder if any(in_folder.parent.glob(path.name)) else path


def _holds_settings(path: Path) -> bool:
    """Whether a geometry file holds `key = value` lines, and not ASTRA's vectors or RTK's XML."""
    suffix = path.suffix.lower()
    if suffix in (".toml", ".ini"):
        return True
    return suffix not in (".npy", ".xml") and bool(text.read_pairs(path))


def _read_settings(path: Path) -> dict[str, object]:
    _refuse_lines_without_equals(path)
    values: dict[str, object] = {}
    for key, value in text.read_pairs(path):
        name = _SETTINGS_BY_PLAIN_KEY.get(text.plain_key(key), key)
        parsed = _parse_value(path, name, value)
        if name in values:
            raise XctError(f"{path} gives {key} twice. Keep one.")
        values[name] = parsed
    try:
        return validate(ReadSettings, values).given()
    except XctError as error:
        raise XctError(f"{path}: {error}") from None


def _refuse_lines_without_equals(path: Path) -> None:
    """Such a line would be passed over, and the scan reconstructed without its setting."""
    for line in text.read_text(path).splitlines():
        match = _LINE_WITHOUT_EQUALS.match(line)
        if match and text.plain_key(match["key"]) in _SETTINGS_BY_PLAIN_KEY:
            raise XctError(f"{path} has the line {line.strip()!r}. Write it as {match['key']} = VALUE.")


def _parse_value(path: Path, name: str, value: str) -> Path | str | float:
    """The value of the setting `name` in the file at `path`. Paths are relative to that file."""
    uncommented = value.split(" #")[0].strip()
    if name in _PATH_SETTINGS:
        return path.parent / uncommented.replace("\\", "/")
    if uncommented.lower() in ("curved", "cylindrical"):
        raise curved_detector_error(path)
    if name == "entry":  # a name in another file, which keeps its case and may be all digits
        return uncommented
    number = text.parse_number(value)
    return uncommented.lower() if number is None else number
