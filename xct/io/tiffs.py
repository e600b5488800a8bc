"""TIFF images as frames: numbered files, or the pages of a stack."""

import glob
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xct.errors import XctError, reading
from xct.io.frames import Frames

SUFFIXES = (".tif", ".tiff")
_NUMBER = re.compile(r"(?:(?<![^_ \[(=])[-+])?\d+(?:\.\d+)?")  # a hyphen is a sign only where it joins no two words
_OME_PART = re.compile(r"_\d+(?=\.ome\.)", re.IGNORECASE)
_EVEN_STEPS = 0.1  # their spread, relative to the smallest. It allows for angles that are rounded in the names.
_GAP = 1.5  # in smallest steps: halfway between no file missing and one


def is_tiff(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and not path.is_dir()


def numbers_in_name(path: Path) -> list[float]:
    return [float(number) for number in _NUMBER.findall(path.stem)]


def marked_as_angles(path: Path) -> list[bool]:
    """Whether each number in a name is written as no running number is: with decimals, a minus sign or degrees."""
    stem = path.stem
    return [
        not number[0].lstrip("+").isdigit() or stem[number.end() :].lower().startswith(("deg", "°"))
        for number in _NUMBER.finditer(stem)
    ]


def _sort_by_numbers(paths: Iterable[Path]) -> list[Path]:
    return sorted(paths, key=lambda path: (numbers_in_name(path), path.name))


def _masked_name(path: Path) -> str:
    """A name with its numbers masked, which the files of a series share."""
    return _NUMBER.sub("#", path.stem.lower())


def list_tiffs(folder: Path) -> list[Path]:
    """The TIFFs in a folder, in the order of the numbers in their names."""
    return _sort_by_numbers(filter(is_tiff, folder.iterdir())) if folder.is_dir() else []


def expand_path(path: Path) -> list[Path]:
    """The TIFFs that a user means by a file, a folder or a pattern."""
    if path.is_file():
        return [path]
    if path.is_dir():
        files = list_tiffs(path)
    else:
        matches = map(Path, glob.glob(str(path)))
        files = _sort_by_numbers(filter(is_tiff, matches))
    if not files:
        raise XctError(f"There is no TIFF at {path}. Check the path, and put a pattern in quotes.")
    return files


def group_series(paths: Iterable[Path]) -> list[list[Path]]:
    """Group files whose names differ by a running number. Each series is in its order, and the longest comes first."""
    files = _sort_by_numbers(paths)
    split_stacks = _find_split_stacks(files)
    parts = set(chain(*split_stacks))

    alike = defaultdict(list)
    for path in files:
        if path not in parts:
            alike[path.parent, _masked_name(path)].append(path)

    series = split_stacks
    for files in alike.values():
        if len(files) == 1 or _running_number(files) is not None:
            series.append(files)
        else:  # several series that an earlier number tells apart, as with scan1_0001 and scan2_0001
            series += [list(run) for _, run in groupby(files, lambda path: numbers_in_name(path)[:-1])]
    return sorted(series, key=len, reverse=True)


def _find_split_stacks(files: list[Path]) -> list[list[Path]]:
    """Micro-Manager continues a stack that outgrows its file in scan_1.ome.tif, scan_2.ome.tif and so on."""
    present = set(files)
    stacks: dict[Path, list[Path]] = {}
    for path in files:
        first = _first_part(path)
        if first != path and first in present:
            stacks.setdefault(first, [first]).append(path)
    return list(stacks.values())


def _first_part(path: Path) -> Path:
    return path.with_name(_OME_PART.sub("", path.name))


def is_split_stack(series: list[Path]) -> bool:
    return len(series) > 1 and _first_part(series[1]) == series[0]


def may_continue(first: Path, other: Path) -> bool:
    """Whether a name is another's with a number added, as cameras name both the rest of a stack and the next scan."""
    return bool(re.fullmatch(rf"{re.escape(first.stem)}[\W_]*X?\d+\)?", other.stem))


def find_vendor_series(folder: Path, prefix: str) -> list[Path]:
    """The files named by a vendor's prefix and a number; or, if they were renamed, the folder's only long series."""
    files = list_tiffs(folder)
    name = re.compile(rf"{re.escape(prefix)}[_\- ]?(\d+)", re.IGNORECASE)
    numbered = []
    for path in files:
        if match := name.fullmatch(path.stem):
            numbered.append((int(match[1]), path))
    if numbered:
        return [path for _, path in sorted(numbered)]

    # "_rec" marks the slices that Bruker's software has reconstructed.
    candidates = [series for series in group_series(files) if len(series) > 2 and "_rec" not in _masked_name(series[0])]
    return candidates[0] if len(candidates) == 1 else []


def _running_number(files: list[Path]) -> np.ndarray | None:
    """Of the numbers in the names that differ for every file, the first that steps evenly, or else the first."""
    by_file = [numbers_in_name(path) for path in files]
    if len(set(map(len, by_file))) > 1:
        return None
    by_position = np.array(by_file).T
    distinct = [numbers for numbers in by_position if len(np.unique(numbers)) == len(files)]
    if not distinct:
        return None
    return next(filter(is_counter, distinct), distinct[0])


def is_counter(numbers: np.ndarray) -> bool:
    """Whether numbers step evenly once they are sorted."""
    steps = np.diff(np.sort(numbers))
    return bool(steps.min() > 0 and np.ptp(steps) <= _EVEN_STEPS * steps.min())


def refuse_gaps(files: list[Path]) -> None:
    """Raise if a file is missing from a series, as every later view would then get the wrong angle."""
    numbers = _running_number(files) if len(files) > 2 else None
    if numbers is None:
        return
    steps = np.diff(numbers)
    if steps.min() > 0 and steps.max() > _GAP * steps.min():
        before = files[steps.argmax()]
        after = files[steps.argmax() + 1]
        raise XctError(
            f"The numbering in {before.parent} jumps from {before.name} to {after.name}. "
            "Restore the missing images, or give the angle of each one with --angles."
        )


class _Layout(NamedTuple):
    """The images in one file. `shape` is (image, row, col)."""

    shape: tuple[int, ...]
    dtype: np.dtype


def open_series(files: list[Path]) -> Frames:
    """The images of the files. If the first file holds one, the others are not opened until they are read."""
    first = _read_layout(files[0])
    image_shape = first.shape[1:]
    is_stack = first.shape[0] > 1
    counts = [_read_layout(path).shape[0] if is_stack else 1 for path in files]
    starts = np.cumsum([0, *counts])

    def file_of(frame: int) -> int:
        return int(np.searchsorted(starts, frame, "right")) - 1

    def read(wanted: np.ndarray) -> Iterator[np.ndarray]:
        for index, frames in groupby(wanted, file_of):
            numbers = [int(frame - starts[index]) for frame in frames]
            expected = _Layout((counts[index], *image_shape), first.dtype)
            yield from _read_images(files[index], numbers, expected)

    return Frames((int(starts[-1]), *image_shape), first.dtype, read)


def open_mixed(files: list[Path]) -> Frames:
    """As `open_series`, for a few files that may be a mixture of stacks and single images."""
    stacks = [open_series([path]) for path in files]
    if len({stack.shape[1:] for stack in stacks}) > 1:
        raise XctError(f"The images from {files[0]} to {files[-1].name} differ in size. Keep only this scan's.")
    sources = [(stack, number) for stack in stacks for number in range(len(stack))]

    def read(wanted: np.ndarray) -> Iterator[np.ndarray]:
        for frame in wanted:
            stack, number = sources[frame]
            yield from stack.read(np.array([number]))

    return Frames((len(sources), *stacks[0].shape[1:]), stacks[0].dtype, read)


def _layout_of(path: Path, file: Any) -> _Layout:
    from tifffile import PHOTOMETRIC

    page = file.pages.first
    if page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR) and page.axes.endswith("S"):
        raise XctError(f"{path} is a colour image. Save the projections as greyscale, at their full bit depth.")
    pixels = page.imagelength * page.imagewidth
    # ImageJ stores a stack beyond 4 GB behind a single page, and a pyramid adds smaller pages.
    count = sum(math.prod(part.shape) // pixels for part in file.series if part.keyframe.shape == page.shape)
    return _Layout((count, page.imagelength, page.imagewidth), np.dtype(page.dtype))


def _read_layout(path: Path) -> _Layout:
    from tifffile import TiffFile

    with reading(path, "a TIFF image"), TiffFile(path, is_ome=False) as file:
        return _layout_of(path, file)


def _read_images(path: Path, numbers: list[int], expected: _Layout) -> Iterator[np.ndarray]:
    from tifffile import TiffFile

    with reading(path, "a TIFF image"), TiffFile(path, is_ome=False) as file:
        layout = _layout_of(path, file)
        if layout != expected:
            raise XctError(
                f"{path} holds {layout.dtype} images of shape {layout.shape}, and the first of its series "
                f"{expected.dtype} of {expected.shape}. Replace it, or move it out of the folder."
            )
        for number in numbers:
            yield _read_image(file, number, expected)


def _read_image(file: Any, number: int, layout: _Layout) -> np.ndarray:
    image_shape = layout.shape[1:]
    pixels = math.prod(image_shape)

    series = file.series[0]
    if series.is_truncated and series.dataoffset is not None:  # the images follow a single page, end to end
        file.filehandle.seek(series.dataoffset + number * pixels * layout.dtype.itemsize)
        return file.filehandle.read_array(file.byteorder + layout.dtype.char, pixels).reshape(image_shape)

    # A page may hold several images, as planes or as the samples of each pixel.
    page, plane = divmod(number, file.pages.first.size // pixels)
    stored = file.pages[page].asarray()
    if file.pages.first.axes.endswith("S"):
        stored = np.moveaxis(stored, -1, 0)
    return stored.reshape(-1, *image_shape)[plane]
