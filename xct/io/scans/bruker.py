"""Bruker's (SkyScan's) `.log`, with a TIFF for each view."""

import re
from pathlib import Path

import numpy as np

from xct.errors import XctError
from xct.io.listing import find_named
from xct.io.scans import tiff_folder
from xct.io.scans.description import Orbit, ScanDescription, geometry_error
from xct.io.text import IniFile
from xct.settings.reading import ReadSettings

_PIXEL_AT_AXIS = "Image Pixel Size (um)"
_SQUARE_PIXELS = 1e-3
_PITCH_TOLERANCE = 0.01  # relative. The log's two pixel sizes are reported if they differ by more than rounding does.


def is_log(path: Path) -> bool:
    log = IniFile(path)
    return "Rotation Step (deg)" in log or "Object to Source (mm)" in log


def is_reconstruction_log(path: Path) -> bool:
    """Whether a log is the copy that Bruker's reconstruction leaves with its slices."""
    return path.stem.lower().endswith("_rec")


def describe(path: Path, settings: ReadSettings) -> ScanDescription:
    log = IniFile(path)
    prefix = log.text("Filename Prefix") or path.stem
    notes: list[str] = []
    _check_trajectory(log, prefix, notes)
    orbit = _read_orbit(log, notes)

    description = ScanDescription("Bruker", path, orbit, notes=notes)
    rows = log.count("Number of Rows")
    cols = log.count("Number of Columns")
    description.detector = (rows, cols) if rows and cols else None
    description.air_counts = log.number("Reference Intensity") or None

    tiff_folder.add_vendor_images(description, settings, [path.parent], prefix)
    if description.frames:
        rows = description.frames.shape[1]
    elif is_reconstruction_log(path):
        raise XctError(
            f"{path} lies with reconstructed slices. Give the folder of the projections, usually the one above; or, "
            "for the slices, theirs with --values volume."
        )

    optical_axis = log.number("Optical Axis (line)") if rows else None
    if optical_axis is not None:
        orbit.offset = (0, rows / 2 - optical_axis)  # lines count from the bottom
    notes += _notes_on_unused(log, prefix)
    return description


def _notes_on_unused(log: IniFile, prefix: str) -> list[str]:
    """Bruker publishes no sign conventions for these, and calibration measures what they would correct."""
    notes = []
    if rotation := log.number("Image Rotation"):
        notes.append(f"Image Rotation ({rotation:g}°) was not applied. Any roll is measured from the views.")
    tables = [f"{stem}_ts.csv".lower() for stem in (prefix, log.path.stem)]
    if find_named(log.path.parent, tuple(tables)):
        notes.append("The table of thermal shifts was not applied. Any shifts are measured from the views.")
    ratio = log.number("Camera X/Y Ratio") or log.number("CameraXYRatio") or 1
    if abs(ratio - 1) > _SQUARE_PIXELS:
        notes.append(f"The camera's X/Y ratio ({ratio:g}) was not applied. Pixels count as square.")
    return notes


def _check_trajectory(log: IniFile, prefix: str, notes: list[str]) -> None:
    """Raise unless the log describes one circular scan."""
    trajectory = log.text("Scanning Trajectory").lower() or "round"
    if trajectory != "round":
        name = "spiral (helical)" if trajectory == "spiral" else trajectory
        raise geometry_error(log.path, f"a {name} trajectory")

    parts = log.count("Number of connected scans")
    if parts > 1:
        is_one_part = re.search(r"\d\d$", prefix)  # the prefix of each part ends in its number
        if not is_one_part:
            raise geometry_error(log.path, f"{parts} connected scans", "Reconstruct each from its own log.")
        notes.append(f"This is one of {parts} connected scans, which xct does not join.")


def _read_orbit(log: IniFile, notes: list[str]) -> Orbit:
    to_axis = log.number("Object to Source (mm)")
    to_detector = log.number("Camera to Source (mm)")
    if not to_detector and _PIXEL_AT_AXIS in log:  # a detector at the axis has the same rays
        to_detector = to_axis
        pitch_um = log.number(_PIXEL_AT_AXIS) or 0
    else:
        magnification = to_detector / to_axis if to_axis and to_detector else 0
        pitch_um = _read_pitch(log, magnification, notes)

    orbit = Orbit(source_to_axis=to_axis, source_to_detector=to_detector)
    if pitch_um:
        orbit.pixel = (pitch_um / 1000, pitch_um / 1000)
    step = log.number("Rotation Step (deg)")
    count = log.count("Number of Files")
    if step and count:
        orbit.degrees = (log.number("Scanning Start Angle") or 0) + step * np.arange(count)
    return orbit


def _read_pitch(log: IniFile, magnification: float, notes: list[str]) -> float:
    """The detector's pixel pitch in µm, or 0. The size at the axis is calibrated, and the camera's is nominal."""
    binning = re.match(r"\d+", log.text("Camera binning"))  # such as "2x2"
    nominal = (log.number("Camera Pixel Size (um)") or 0) * (int(binning[0]) if binning else 1)
    calibrated = (log.number(_PIXEL_AT_AXIS) or 0) * magnification
    if nominal and calibrated and abs(nominal / calibrated - 1) > _PITCH_TOLERANCE:
        notes.append(
            f"Took the pixels as {calibrated:.4g} µm, from Image Pixel Size; Camera Pixel Size gives {nominal:.4g} µm."
        )
    return calibrated or nominal
