"""Nikon's `.xtekct` description, with a TIFF for each view."""

from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np
from scipy.spatial.transform import Rotation

from xct.errors import XctError
from xct.geometry import Geometry
from xct.io import text
from xct.io.angle_files import read_angles
from xct.io.scans import tiff_folder
from xct.io.scans.description import Orbit, ScanDescription, geometry_error
from xct.settings.reading import ReadSettings
from xct.units.lengths import millimetres

_NEGLIGIBLE_LEAN = 0.25  # pixels at the detector's end. Less is not worth giving up the faster, upright projector for.


@dataclass
class _NikonOrbit(Orbit):
    """An orbit whose rotation axis need not meet the central ray, nor be upright.

    Attributes:
        axis_shift: From the central ray sideways to the axis, mm.
        roll: The axis' lean to the side, radians.
        tilt: Its lean along the beam, radians.
    """

    axis_shift: float = 0.0
    roll: float = 0.0
    tilt: float = 0.0

    def geometry(self, shape: tuple[int, ...]) -> Geometry:
        upright = super().geometry(shape)  # checks the distances
        assert self.degrees is not None and self.pixel and self.source_to_axis and self.source_to_detector
        width, height = self.pixel
        axis_to_detector = self.source_to_detector - self.source_to_axis

        # In the scanner's frame, the beam runs along y and the origin is on the axis.
        in_scanner = [
            (self.axis_shift, -self.source_to_axis, 0),
            (self.axis_shift - self.offset[0] * width, axis_to_detector, self.offset[1] * height),
            (-width, 0, 0),
            (0, 0, -height),
        ]
        lean = Rotation.from_euler("x", -self.tilt) * Rotation.from_euler("y", self.roll)
        to_object = Rotation.from_euler("z", self.degrees[:, None] - 180, degrees=True) * lean.inv()
        source, center, u, v = (to_object.apply(np.array(vector, float)) for vector in in_scanner)
        return Geometry(source, center, u, v, upright.rows, upright.cols)


class _XtekFile(text.IniFile):
    def length(self, key: str) -> float:
        """A key's length in mm, or 0 if it is absent."""
        return millimetres(self.path, self.text("Units") or "mm") * (self.number(key) or 0)


def describe(path: Path, settings: ReadSettings) -> ScanDescription:
    keys = _XtekFile(path)
    if "helix" in path.suffix.lower() or "[xtekhelix" in text.read_text(path).lower():
        raise geometry_error(path, "a helical scan")
    if not ("SrcToObject" in keys or "Projections" in keys):
        raise XctError(f"{path} cannot be read as a Nikon description (no SrcToObject). Check that it is one.")

    notes: list[str] = []
    rows = keys.count("DetectorPixelsY")
    cols = keys.count("DetectorPixelsX")
    orbit = _read_orbit(keys, rows, cols)
    orbit.degrees = _read_angles(keys, settings, notes)

    description = ScanDescription("Nikon", path, orbit, notes=notes)
    description.detector = (rows, cols) if rows and cols else None
    description.air_counts = keys.number("WhiteLevel") or None
    description.axis_stated = bool(orbit.axis_shift or orbit.offset[0])  # both are 0 until someone has measured them

    named_folder = PureWindowsPath(keys.text("InputFolderName"))
    folders = [path.parent.joinpath(*named_folder.parts), path.parent / named_folder.name, path.parent]
    tiff_folder.add_vendor_images(description, settings, folders, keys.text("Name") or path.stem)
    if description.frames and len(description.frames) - 1 == description.angle_count:
        description.frames = description.frames[:-1]
        notes.append("Dropped the last image, which closes the turn.")
    if _states_corrections(keys):
        notes.append(
            "The file's beam-hardening and scatter settings were not applied. Both are measured from the views."
        )
    return description


def _states_corrections(keys: _XtekFile) -> bool:
    """Whether its polynomial for beam hardening is more than the identity, or it subtracts scatter."""
    return any(keys.number(key) for key in ("CoefX4", "CoefX3", "CoefX2", "CoefX0", "Scattering"))


def _read_orbit(keys: _XtekFile, rows: int, cols: int) -> _NikonOrbit:
    """All but the angles."""
    to_axis = keys.length("SrcToObject")
    to_detector = keys.length("SrcToDetector")
    orbit = _NikonOrbit(source_to_axis=to_axis or None, source_to_detector=to_detector or None)

    width = keys.length("DetectorPixelSizeX")
    height = keys.length("DetectorPixelSizeY") or width
    if width:
        orbit.pixel = (width, height)
        orbit.offset = (keys.length("DetectorOffsetX") / width, keys.length("DetectorOffsetY") / height)

    if "ObjectOffsetX" in keys:
        orbit.axis_shift = keys.length("ObjectOffsetX")
    elif to_detector:  # older files give the centre of rotation at the detector's top and bottom
        top = keys.length("CentreOfRotationTop")
        bottom = keys.length("CentreOfRotationBottom")
        orbit.axis_shift = (top + bottom) / 2 * to_axis / to_detector
        orbit.roll = -np.arctan2(top - bottom, rows * height) if rows else 0
    orbit.roll = np.radians(keys.number("ObjectRoll") or 0) or orbit.roll
    orbit.tilt = np.radians(keys.number("ObjectTilt") or 0)

    lean_in_pixels = np.hypot(orbit.roll, orbit.tilt) * max(rows, cols) / 2
    if rows and lean_in_pixels < _NEGLIGIBLE_LEAN:
        orbit.roll = orbit.tilt = 0
    return orbit


def _read_angles(keys: _XtekFile, settings: ReadSettings, notes: list[str]) -> np.ndarray | None:
    """Degrees in even steps, unless the description gives none or asks for its angle log."""
    step = keys.number("AngularStep")
    count = keys.count("Projections")
    even = None
    if step and count:
        even = (keys.number("InitialAngle") or 0) + step * np.arange(count)

    log = _find_angle_log(keys)
    if log is None or settings.angles:
        return even
    if even is None or keys.text("AngleFile_Use").lower() == "true":
        notes.append(f"Took the angles from {log.name}.")
        return read_angles(log)
    if _log_disagrees(log, even):
        notes.append(f"{log.name} disagrees with the even steps that were used. To follow it, give it as --angles.")
    return even


def _find_angle_log(keys: _XtekFile) -> Path | None:
    """The `.ang` file beside the description, or else its `_ctdata.txt`."""
    stems = (keys.text("Name"), keys.path.stem, "")
    for ending in (".ang", "_ctdata.txt"):
        names = {f"{stem}{ending}".lower() for stem in stems}
        for path in keys.path.parent.iterdir():
            if path.name.lower() in names:
                return path
    return None


def _log_disagrees(log: Path, even: np.ndarray) -> bool:
    """Whether a logged view is over a step from its even angle. The start and the direction of rotation may differ."""
    try:
        logged = read_angles(log)[: len(even)]
    except XctError:  # the log is not in use, so a damaged one does no harm
        return False
    logged_travel = np.abs(np.unwrap(logged, period=360) - logged[0])
    even_travel = np.abs(even - even[0])
    return np.abs(logged_travel - even_travel[: len(logged)]).max() > even_travel[-1] / len(even)
