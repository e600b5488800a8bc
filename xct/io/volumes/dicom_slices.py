"""Finds the slices of one DICOM series among whatever else a folder holds."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from xct.errors import XctError, reading

# UIDs from DICOM PS3.6, spelt out because pydicom is slow to import.
_CT_IMAGE_STORAGE = "1.2.840.10008.5.1.4.1.1.2"
_DEFLATED_SYNTAX = "1.2.840.10008.1.2.1.99"
_PREAMBLE_BYTES = 128  # come before "DICM"
_ROUNDING = 1e-3  # of a pixel. Positions and directions are decimal text, so equal ones may differ in the last digit.
_MOST_SERIES_LISTED = 8  # in an error message
_AIR_HU = -1000.0

# The functional group in which a multi-frame file keeps each attribute.
_FUNCTIONAL_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SliceThickness": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
}


@dataclass(frozen=True, eq=False)
class Slice:
    """One frame of a file.

    Attributes:
        series: The series' UID and number, which the slices of one volume have in common.
        position: Centre of the first pixel, in LPS mm.
        steps: From one column to the next, and from one row to the next, [2, 3] in mm.
        shape: Columns and rows.
        padding: The lowest and highest of the stored values that mark pixels outside the image, if any do.
        air: What air reads after the rescale.
    """

    path: Path
    frame: int
    uid: str
    series: tuple[str, ...]
    acquisition: str
    description: str
    position: np.ndarray
    steps: np.ndarray
    shape: tuple[int, int]
    thickness: float
    slope: float
    intercept: float
    is_deflated: bool
    padding: tuple[int, int] | None
    air: float

    @property
    def normal(self) -> np.ndarray:
        normal = np.cross(*self.steps)
        return normal / np.linalg.norm(normal)

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for copies of one slice. Some anonymisers give every file one UID, so the position counts too."""
        return self.uid, self.frame, self.series, *self.position

    def read_pixels(self) -> np.ndarray:
        """Values after the rescale slope and intercept, float32 [column, row]. Padding is air."""
        from pydicom import dcmread
        from pydicom.pixels import pixel_array

        from xct.io import dicom_codecs

        dicom_codecs.register()
        with reading(self.path, "a DICOM slice"), warnings.catch_warnings(action="ignore"):
            # Given a path, pydicom reads only the frame that is asked for, but cannot inflate a file.
            source = dcmread(self.path) if self.is_deflated else self.path
            stored = pixel_array(source, index=self.frame, correct_unused_bits=True)
        values = stored.astype(np.float32) * np.float32(self.slope) + np.float32(self.intercept)
        if self.padding:
            lowest, highest = self.padding
            is_padding = (stored >= lowest) & (stored <= highest)
            if self.air == _AIR_HU:  # lower Hounsfield units count as air already, and stay as other readers give them
                is_padding &= values > _AIR_HU
            values[is_padding] = self.air
        return values.T


def find_series(path: Path) -> list[Slice]:
    """The slices of the one volume in a folder, or of the one that a file belongs to, in order along their normal."""
    stacks = _stacks_in_folder(path) if path.is_dir() else _stacks_of_file(path)
    # A lone slice beside a real stack is a key image or the like.
    stacks = [stack for stack in stacks if len(stack) > 1] or stacks
    if not stacks:
        raise XctError(f"{path} cannot be read as a DICOM volume: it holds no slices with positions. Give a CT series.")
    if len(stacks) > 1:
        listed = "; ".join(
            f"{stack[0].path} ({len(stack)} slices, {stack[0].description!r})" for stack in stacks[:_MOST_SERIES_LISTED]
        )
        raise XctError(f"{path} holds {len(stacks)} DICOM series. Give a file of the one you want: {listed}.")

    (stack,) = stacks
    if _has_repeated_positions(stack):
        raise XctError(f"{path} has several slices at one position, like the phases of a 4D scan. Keep one phase.")
    normal = stack[0].normal
    return sorted(stack, key=lambda one: one.position @ normal)


def iter_slices(path: Path, deep: bool = False) -> Iterator[Slice]:
    """The slices in a file or a folder. Subfolders are searched if `deep`, or if the folder has a DICOMDIR."""
    if not path.is_dir():
        files = [path]
    elif deep or (path / "DICOMDIR").exists():
        files = sorted(path.rglob("*"))
    else:
        files = sorted(path.iterdir())
    for file in files:
        if _is_dicom(file):
            yield from _read_slices(file)


def _is_dicom(path: Path) -> bool:
    is_macos_sidecar = path.name.startswith("._")
    if not path.is_file() or is_macos_sidecar or path.name.upper() == "DICOMDIR":
        return False
    with path.open("rb") as file:
        return file.read(_PREAMBLE_BYTES + 4)[_PREAMBLE_BYTES:] == b"DICM"


def _read_slices(path: Path) -> list[Slice]:
    """A file's frames. Empty for a scout, a report, a radiograph or anything else but grey slices with positions."""
    from pydicom import dcmread

    with reading(path, "a DICOM file"), warnings.catch_warnings(action="ignore"):
        header = dcmread(path, stop_before_pixels=True)
        if header.file_meta.get("MediaStorageSOPClassUID") == _CT_IMAGE_STORAGE and "BitsAllocated" not in header:
            raise ValueError("it ends before its image")
        is_other = header.get("Modality") in ("SEG", "RTDOSE") or "LOCALIZER" in (header.get("ImageType") or ())
        if is_other or header.get("SamplesPerPixel") != 1:
            return []

        slices = []
        frames = int(header.get("NumberOfFrames") or 1)
        for frame in range(frames):
            one = _parse_frame(path, header, frame)
            if one is None:
                return []
            if frames > 1 and "PerFrameFunctionalGroupsSequence" not in header:
                raise XctError(f"{path} has {frames} frames and one position. Save it as a series of slices.")
            slices.append(one)
        return slices


def _parse_frame(path: Path, header: Any, frame: int) -> Slice | None:
    """None if the header does not say where the frame lies."""
    position = _frame_attribute(header, frame, "ImagePositionPatient")
    directions = _frame_attribute(header, frame, "ImageOrientationPatient")
    spacing = _frame_attribute(header, frame, "PixelSpacing")  # between rows, then between columns
    if not (position and directions and spacing):
        return None
    slope = float(_frame_attribute(header, frame, "RescaleSlope") or 1)
    intercept = float(_frame_attribute(header, frame, "RescaleIntercept") or 0)
    return Slice(
        path=path,
        frame=frame,
        uid=header.get("SOPInstanceUID", str(path)),
        series=(header.get("SeriesInstanceUID", ""), str(header.get("SeriesNumber", ""))),
        acquisition=str(header.get("AcquisitionNumber", "")),
        description=str(header.get("SeriesDescription", "")),
        position=np.array(position, float),
        steps=np.array(directions, float).reshape(2, 3) * np.array(spacing, float)[::-1, None],
        shape=(header.Columns, header.Rows),
        thickness=float(_frame_attribute(header, frame, "SliceThickness") or 1),
        slope=slope,
        intercept=intercept,
        is_deflated=header.file_meta.get("TransferSyntaxUID") == _DEFLATED_SYNTAX,
        padding=_read_padding(header),
        air=_air_value(header, slope, intercept),
    )


def _read_padding(header: Any) -> tuple[int, int] | None:
    value = header.get("PixelPaddingValue")
    if not isinstance(value, int):
        return None
    limit = header.get("PixelPaddingRangeLimit")
    ends = np.array([value, limit if isinstance(limit, int) else value])
    # Writers mix up the signed and the unsigned type of these tags. Their 16 bits mean what a pixel's would.
    ends = ends.astype(np.int16 if header.get("PixelRepresentation") else np.uint16)
    return int(ends.min()), int(ends.max())


def _air_value(header: Any, slope: float, intercept: float) -> float:
    """That of Hounsfield units for a CT image whose values can reach it, and otherwise 0."""
    lowest_stored = -(2 ** (header.get("BitsStored", 16) - 1)) if header.get("PixelRepresentation") else 0
    is_hounsfield = header.get("Modality") == "CT" and slope * lowest_stored + intercept <= _AIR_HU
    return _AIR_HU if is_hounsfield else 0.0


def _frame_attribute(header: Any, frame: int, keyword: str) -> Any:
    """An attribute from the frame's own functional groups, or else the shared ones, or else the header's top level."""
    per_frame = header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    shared = header.get("SharedFunctionalGroupsSequence", [])
    for groups in (*per_frame, *shared):
        group = groups.get(_FUNCTIONAL_GROUPS[keyword])
        if group and keyword in group[0]:
            return group[0].get(keyword)
    return header.get(keyword)


def _stacks_in_folder(folder: Path) -> list[list[Slice]]:
    slices = list(iter_slices(folder)) or list(iter_slices(folder, deep=True))
    return _group_into_stacks(slices)


def _stacks_of_file(file: Path) -> list[list[Slice]]:
    """The stacks in a multi-frame file, or the one that a single slice forms with the files beside it."""
    slices = list(iter_slices(file))
    if len(slices) != 1:
        return _group_into_stacks(slices)
    wanted = slices[0].identity
    stacks = _group_into_stacks(list(iter_slices(file.parent)))
    return [stack for stack in stacks if any(one.identity == wanted for one in stack)]


def _group_into_stacks(slices: list[Slice]) -> list[list[Slice]]:
    """Group the slices that can form one volume. Copies of a slice count once."""
    distinct = {one.identity: one for one in slices}
    by_series: dict[tuple[Any, ...], list[Slice]] = defaultdict(list)
    for one in distinct.values():
        by_series[one.series, one.shape].append(one)

    stacks = []
    for members in by_series.values():
        for parallel in _split_by_orientation(members):
            stacks += _split_overlapping_acquisitions(parallel)
    return stacks


def _split_by_orientation(slices: list[Slice]) -> list[list[Slice]]:
    stacks: list[list[Slice]] = []
    for one in slices:
        tolerance = _ROUNDING * np.abs(one.steps).max()
        for stack in stacks:
            if np.abs(stack[0].steps - one.steps).max() < tolerance:
                stack.append(one)
                break
        else:
            stacks.append([one])
    return stacks


def _split_overlapping_acquisitions(stack: list[Slice]) -> list[list[Slice]]:
    """Acquisitions are separate volumes if they pass through the same position, and otherwise parts of one."""
    if not _has_repeated_positions(stack):
        return [stack]
    by_acquisition: dict[str, list[Slice]] = defaultdict(list)
    for one in stack:
        by_acquisition[one.acquisition].append(one)
    return list(by_acquisition.values())


def _has_repeated_positions(stack: list[Slice]) -> bool:
    heights = np.sort(np.array([one.position for one in stack]) @ stack[0].normal)
    pixel_width = np.linalg.norm(stack[0].steps[0])
    return bool((np.diff(heights) < _ROUNDING * pixel_width).any())
