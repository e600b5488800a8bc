"""What a scanner's files say, before any image is read."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from xct.errors import XctError
from xct.geometry import Geometry
from xct.io.frames import Frames
from xct.units import angles


@dataclass
class Orbit:
    """A circular trajectory, as far as it is known. What is not known is None.

    Attributes:
        degrees: The angle of each view.
        source_to_axis: The source-to-object distance (SOD), mm.
        source_to_detector: The source-to-detector distance (SDD), mm.
        pixel: A detector pixel's width and height, mm.
        offset: The detector's offset as in `Geometry.cone`, but in pixels.
        unitless: The angles as they are stored, if the views must decide their unit. `degrees` is then a guess.
    """

    degrees: np.ndarray | None = None
    is_parallel: bool = False
    source_to_axis: float | None = None
    source_to_detector: float | None = None
    pixel: tuple[float, float] | None = None
    offset: tuple[float, float] = (0.0, 0.0)
    unitless: np.ndarray | None = field(default=None, kw_only=True)

    def set_angles(self, path: Path, stored: ArrayLike, unit: str | None) -> str | None:
        """Take the angles that the file at `path` stores, in `unit` if one is stated.

        Returns:
            The unit that they were taken to have, or None if the views must decide.
        """
        values = np.asarray(stored, float).ravel()
        if not (len(values) and np.isfinite(values).all()):
            raise XctError(f"The angles in {path} are empty, NaN or infinite. Give one angle for each view.")
        if len(values) > 2 and not np.ptp(values):
            raise XctError(f"The angles in {path} are all {values[0]:g}. Give those through which the object turned.")

        unit = unit or angles.evident_unit(values)
        if unit:
            self.unitless = None
            is_radians = unit == "radians"
        else:
            self.unitless = values
            is_radians = np.ptp(values) <= 2 * np.pi
        self.degrees = np.degrees(values) if is_radians else values
        return unit

    def missing(self) -> list[str]:
        """What a geometry needs and is not known, each with the option that gives it."""
        needed: dict[str, object] = {"the angles (--arc, --angle-step or --angles)": self.degrees}
        if not self.is_parallel:
            needed |= {
                "the distance from source to axis (--source-to-axis, or --beam parallel)": self.source_to_axis,
                "the distance from source to detector (--source-to-detector)": self.source_to_detector,
                "the pixel size (--pixel-size)": self.pixel,
            }
        return [name for name, value in needed.items() if value is None]

    def geometry(self, shape: tuple[int, ...]) -> Geometry:
        """The geometry for a detector of (rows, cols). Nothing may be missing."""
        assert self.degrees is not None
        pixel = self.pixel or (1.0, 1.0)
        detector: dict[str, Any] = {"shape": shape, "pixel": pixel, "offset": np.multiply(self.offset, pixel)}
        if self.is_parallel:
            return Geometry.parallel(self.degrees, degrees=True, **detector)
        distances: dict[str, Any] = {
            "source_to_axis": self.source_to_axis,
            "source_to_detector": self.source_to_detector,
        }
        return Geometry.cone(self.degrees, degrees=True, **distances, **detector)


@dataclass
class ScanDescription:
    """A measured scan in any format.

    Attributes:
        format: The format's name, as users see it.
        trajectory: Where the views were taken from.
        frames: The projections, or None if they are absent.
        image_files: The file of each projection, or of each stack of them, if they are TIFFs.
        detector: Rows and columns, if the description states them.
        flats: Flat fields: images of the beam with no object.
        darks: Dark fields: images with the beam off.
        air_counts: What a pixel should read in air.
        holds_line_integrals: Whether the frames are line integrals and not counts, if the format tells.
        is_sized: Whether someone has chosen the resolution already, so that it is not lowered unasked.
        axis_stated: Whether the file or the user gives the centre of rotation.
        sense_stated: Whether the format fixes the direction of rotation.
        axis_guesses: Other columns at which the file may mean to put the centre of rotation.
        alternative: Another way to read the same images, if only their content can tell which is right.
        absent: What could not be found, each with its remedy.
        notes: What was assumed in reading, for the user.
    """

    format: str
    path: Path
    trajectory: Orbit | Geometry
    frames: Frames | None = None
    image_files: list[Path] = field(default_factory=list, kw_only=True)
    detector: tuple[int, ...] | None = None
    flats: Frames | None = None
    darks: Frames | None = None
    air_counts: float | None = None
    holds_line_integrals: bool | None = None
    is_sized: bool = False
    axis_stated: bool = False
    sense_stated: bool = False
    axis_guesses: tuple[float, ...] = ()
    alternative: "ScanDescription | None" = None
    absent: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def angle_count(self) -> int | None:
        """How many views the trajectory has, if its angles are known."""
        if isinstance(self.trajectory, Geometry):
            return len(self.trajectory)
        return None if self.trajectory.degrees is None else len(self.trajectory.degrees)

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """Rows and columns of the images or, without images, as the description states them."""
        return self.frames.shape[1:] if self.frames else self.detector

    def missing(self) -> list[str]:
        """What a reconstruction needs and is not known, each with its remedy."""
        unknown = self.trajectory.missing() if isinstance(self.trajectory, Orbit) else []
        return unknown + self.absent

    def geometry(self) -> Geometry | None:
        """The geometry, if enough is known."""
        if isinstance(self.trajectory, Geometry):
            return self.trajectory
        if not self.image_shape or self.trajectory.missing():
            return None
        return self.trajectory.geometry(self.image_shape)


def geometry_error(
    path: Path, geometry: str, remedy: str = "Give its views as ASTRA vectors, with --geometry."
) -> XctError:
    """The error for a file whose geometry its reader does not support."""
    return XctError(f"{path} describes {geometry}, which xct cannot model from this file. {remedy}")


def curved_detector_error(path: Path) -> XctError:
    return geometry_error(path, "a curved (cylindrical) detector", "Resample the views onto a flat detector first.")
