"""What a user can say about a scanner's files."""

from pathlib import Path
from typing import Any, Literal

from xct.settings.base import Settings, flag


class ReadSettings(Settings):
    """How files become line integrals with a geometry. Each setting overrides what the files say."""

    bin: int | None = flag(None, "Bin this many pixels each way. Default: only scans beyond 512³ voxels.", ge=1)
    crop_rows: str | None = flag(None, "Keep detector rows FIRST:END, counted from 0.")
    crop_columns: str | None = flag(None, "Keep detector columns FIRST:END, counted from 0.")
    rings: bool | None = flag(None, "Suppress ring artefacts. Default: those that cannot be part of the object.")

    geometry: Path | None = flag(None, "A file of these settings as `key = value`, of ASTRA vectors, or RTK's XML.")
    beam: Literal["cone", "parallel"] | None = flag(None, "Shape of the beam. Distances imply a cone.")
    source_to_axis: float | None = flag(None, "From the source to the rotation axis (SOD), mm.", gt=0)
    source_to_detector: float | None = flag(None, "From the source to the detector (SDD), mm.", gt=0)
    pixel_size: float | None = flag(None, "Pitch of the stored images' pixels at the detector, mm.", gt=0)
    pixel_height: float | None = flag(None, "Pitch of the rows, if it differs, mm.", gt=0)
    offset_u: float | None = flag(None, "From the axis' shadow to the detector's centre, towards higher columns, mm.")
    offset_v: float | None = flag(None, "From the source's height up to the detector's centre, mm.")
    arc: float | None = flag(None, "Degrees over which the views are evenly spread.")
    angle_step: float | None = flag(None, "Degrees from one view to the next.")
    angles: Path | None = flag(None, "A text or .npy file with the angle of each view.")
    angle_unit: Literal["degrees", "radians"] | None = flag(
        None, "Of the angles in a file. Default: as the file states, or else as its views show."
    )
    order_by: int | None = flag(None, "Which number in the images' names orders the views, from 1.", ge=1)

    projections: Path | None = flag(None, "The images, if xct does not find them: a file, a folder or a pattern.")
    flats: Path | None = flag(None, "Flat fields, with no object: TIFFs (a file, folder or pattern) or an HDF5 file.")
    darks: Path | None = flag(None, "Dark fields, with the beam off, given as --flats is.")
    air_counts: float | None = flag(None, "What a pixel reads in air, if there are no flats.", gt=0)
    values: Literal["counts", "integrals", "volume"] | None = flag(
        None, "What the images hold: intensities, their negative logarithm, or the slices of a volume."
    )
    transpose: bool = flag(False, "Swap rows and columns, for an axis that lies across the images.")
    flip: Literal["rows", "columns", "both"] | None = flag(None, "Reverse these, after any transposing.")
    entry: str | None = flag(None, "Which scan of an HDF5 or .mat file that holds several.")
    axes: Literal["view-row-col", "row-view-col"] | None = flag(None, "Order of an .npz file's projections.")

    def given(self) -> dict[str, Any]:
        """The settings of this class that differ from their defaults."""
        values = {name: getattr(self, name) for name in ReadSettings.model_fields}
        return {name: value for name, value in values.items() if value != ReadSettings.model_fields[name].default}


def option(name: str) -> str:
    """A setting as it is typed on the command line."""
    return "--" + name.replace("_", "-")
