"""A volume as one TIFF file, with a page for each plane along z. OME's, ImageJ's or TIFF's own scale is read."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xct.errors import XctError, check_format_version, reading
from xct.io.volumes.planes import Planes, load_volume, place_planes
from xct.units.lengths import MILLIMETRES
from xct.volume import Volume

FORMAT_VERSION = 1
_KIND = "a TIFF volume"
# TIFF's offsets have 32 bits, and the tags need room too. ImageJ's larger files list only their first page.
_MOST_BYTES = 2**32 - 2**25
_STRAIGHT_LINE = 0  # ImageJ's number for the calibration function c0 + c1 * value
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}  # by their numbers in the ResolutionUnit tag
# What programs write for screens and printers, whatever the image shows.
_DEFAULT_DPI = (72, 75, 96, 100, 120, 144, 150, 180, 200, 240, 300, 350, 360, 400, 600, 1200, 2400)
_DPI_ROUNDING = 1e-3  # relative, as when 72 dpi is stored as 28.35 a cm


class Calibration(NamedTuple):
    """The `affine` from voxel indices to mm, whether the file states the slice spacing, and what was assumed."""

    affine: np.ndarray
    has_spacing: bool
    note: str


def has_slice_spacing(path: Path) -> bool:
    """Whether a file gives the distance between its pages as a length, which a stack of projections does not."""
    if path.suffix.lower() not in (".tif", ".tiff") or not path.is_file():
        return False
    return read_calibration(path).has_spacing


def read_calibration(path: Path) -> Calibration:
    import tifffile

    with reading(path, "a TIFF file"), tifffile.TiffFile(path) as file:
        return _read_calibration(path, file)


def is_export(path: Path) -> bool:
    """Whether `write` made the file."""
    import tifffile

    with reading(path, "a TIFF file"), tifffile.TiffFile(path) as file:
        return "xct_affine" in (file.imagej_metadata or {})


def read(path: Path) -> Volume:
    return load_volume(path, open_volume(path))


@contextmanager
def open_volume(path: Path) -> Iterator[Planes]:
    """Voxels of a file with no calibration are taken to be 1 mm."""
    import tifffile

    with reading(path, _KIND):
        file: Any = tifffile.TiffFile(path)
    with file:
        with reading(path, _KIND):
            read_page, count = _open_pages(path, file)
            tags = file.imagej_metadata or {}
            if tags.get("images", count) != count:
                raise ValueError(f"it holds {count} of its {tags['images']} planes")
            affine, _, note = _read_calibration(path, file)

        def plane(k: int) -> np.ndarray:
            values = read_page(k).T
            # ImageJ stores signed integers as unsigned ones, with a calibration that undoes it.
            if tags.get("cf") == _STRAIGHT_LINE:
                return tags["c0"] + tags["c1"] * values.astype(np.float32)
            return values

        rows, cols = file.pages.first.shape
        planes = place_planes(path, _KIND, plane, (cols, rows, count), affine, str(tags.get("Info", "")))
        yield planes.with_note(note) if note else planes


def _open_pages(path: Path, file: Any) -> tuple[Callable[[int], np.ndarray], int]:
    """A function that reads one page as [y, x], and the number of pages."""
    series = file.series[0]
    first = file.pages.first
    if series.ndim > 3 or first.ndim != 2:
        raise XctError(f"{path} holds {series.axes} images of shape {series.shape}. Save one grey 3D stack.")

    # A stack that was saved a page at a time is a series of single pages.
    pages = file.pages if series.ndim == 2 and not file.is_ome else series
    count = series.shape[0] if series.ndim == 3 else len(pages)
    # A contiguous stack is read by offset, since it may list only its first page.
    data_offset = series.dataoffset if series.ndim == 3 else None

    def read_page(k: int) -> np.ndarray:
        if data_offset is None:
            values = pages[k].asarray()
        else:
            dtype = file.byteorder + first.dtype.char
            values = file.filehandle.read_array(dtype, first.size, data_offset + k * first.nbytes)
        return values.reshape(first.shape)

    return read_page, count


def _read_calibration(path: Path, file: Any) -> Calibration:
    tags = file.imagej_metadata or {}
    if "xct_affine" in tags and tags.get("unit") in MILLIMETRES:
        check_format_version(tags["xct_format_version"], FORMAT_VERSION, path)
        return Calibration(np.array(json.loads(tags["xct_affine"])), "spacing" in tags, "")

    sizes = _read_ome_sizes(file) or _read_imagej_sizes(file) or _read_resolution_tags(file)
    if not sizes:
        return Calibration(np.eye(4), False, "No voxel size is stated, so took voxels of 1 mm.")
    first_size = next(iter(sizes.values()))
    affine = np.diag([*(sizes.get(axis, first_size) for axis in "xyz"), 1])
    affine[:3, 3] = -affine[:3, :3] @ [tags.get(f"{axis}origin", 0) for axis in "xyz"]

    note = ""
    if "z" not in sizes:
        note = f"No slice spacing is stated, so took it to be the pixels' width, {first_size:.4g} mm."
    elif len(sizes) < 3:
        note = f"The pixel size is not stated in full, so took what is missing to be {first_size:.4g} mm."
    return Calibration(affine, "z" in sizes, note)


def _read_ome_sizes(file: Any) -> dict[str, float]:
    """A voxel's size in mm along those of "x", "y" and "z" for which one is stated."""
    import tifffile

    if not file.is_ome:
        return {}
    images = tifffile.xml2dict(file.ome_metadata)["OME"].get("Image")
    if not images:  # the metadata of a series may lie in another of its files
        return {}
    pixels = (images[0] if isinstance(images, list) else images)["Pixels"]

    sizes = {}
    for axis in "xyz":
        key = f"PhysicalSize{axis.upper()}"
        unit = pixels.get(f"{key}Unit", "µm")  # the OME schema's default
        if key in pixels and unit != "pixel":
            sizes[axis] = pixels[key] * MILLIMETRES[unit]
    return sizes


def _read_imagej_sizes(file: Any) -> dict[str, float]:
    tags = file.imagej_metadata or {}
    unit = tags.get("unit")
    if unit not in MILLIMETRES:
        return {}
    x_unit, y_unit, z_unit = (MILLIMETRES[tags.get(key, unit)] for key in ("unit", "yunit", "zunit"))
    across, down = file.pages.first.resolution
    if unit == "inch" and _is_default_dpi(across):  # ImageJ keeps what it found in the file that it opened
        return {}
    sizes = {"x": x_unit / across, "y": y_unit / down}
    return sizes | {"z": z_unit * tags["spacing"]} if "spacing" in tags else sizes


def _read_resolution_tags(file: Any) -> dict[str, float]:
    page = file.pages.first
    unit = _RESOLUTION_UNITS.get(page.resolutionunit)
    fractions = [page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution")]
    if not unit or not np.all(fractions):
        return {}
    across, down = (pixels / length for pixels, length in fractions)
    if across == 1 or _is_default_dpi(across * MILLIMETRES["inch"] / MILLIMETRES[unit]):
        return {}
    return {"x": MILLIMETRES[unit] / across, "y": MILLIMETRES[unit] / down}


def _is_default_dpi(dpi: float) -> bool:
    return bool(np.isclose(dpi, _DEFAULT_DPI, rtol=_DPI_ROUNDING).any())


def write(path: Path, planes: Planes) -> None:
    """Write float32 for ImageJ, which knows only spacing and origin. The whole affine is kept under a key of xct's."""
    import tifffile

    grid = planes.grid
    origin_in_voxels = (-planes.affine[:3, 3] / grid.spacing).tolist()
    tags = {
        "axes": "ZYX",
        "unit": "mm",
        "spacing": grid.spacing[2],
        "Info": planes.description,
        "xorigin": origin_in_voxels[0],
        "yorigin": origin_in_voxels[1],
        "zorigin": origin_in_voxels[2],
        "xct_format_version": FORMAT_VERSION,
        "xct_affine": json.dumps(planes.affine.tolist()),
    }
    tifffile.imwrite(
        path,
        iter(planes),
        shape=grid.shape[::-1],
        dtype="<f4",
        imagej=True,
        truncate=4 * grid.voxels > _MOST_BYTES,
        resolution=(1 / grid.spacing[0], 1 / grid.spacing[1]),
        metadata=tags,
    )
