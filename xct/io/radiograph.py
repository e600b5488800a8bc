"""Single radiographs without a geometry: PNG, JPEG, TIFF and DICOM."""

from pathlib import Path
from typing import Any

import numpy as np

from xct import memory
from xct.errors import XctError, reading

_PLAIN, _TIFF, _DICOM = (".png", ".jpg", ".jpeg"), (".tif", ".tiff"), (".dcm", ".dicom")
_SLICES = ("CT", "MR", "PT")  # DICOM modalities
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_ORIENTATION = 274  # the tag, in EXIF and TIFF alike


def _is_dicom(path: Path) -> bool:
    from pydicom.misc import is_dicom as has_prefix

    return path.suffix.lower() in _DICOM or (path.is_file() and has_prefix(path))


def is_picture(path: Path) -> bool:
    """Whether a path names one 2D picture, and no stack or slice of a volume. Only the header is read."""
    if path.is_dir():
        return False
    if (suffix := path.suffix.lower()) in _PLAIN:
        return True
    if suffix in _TIFF:
        import tifffile

        with reading(path, "a TIFF picture"), tifffile.TiffFile(path) as file:
            return set(file.series[0].axes) <= set("YXS") and len(file.series) == 1
    if not _is_dicom(path):
        return False
    import pydicom

    with reading(path, "a DICOM picture"):
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        return header.get("Modality") not in _SLICES and int(header.get("NumberOfFrames") or 1) == 1


def _check_size(path: Path, rows: int, cols: int) -> None:
    memory.require(40 * rows * cols, f"Reading {path}", "Shrink it first.")


def _turned(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """As a viewer shows a picture with that EXIF orientation."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def _plain(path: Path) -> np.ndarray:
    import imagecodecs
    from PIL import Image

    with reading(path, "a picture"), Image.open(path) as image:
        _check_size(path, image.height, image.width)
        if image.format == "PNG":  # Pillow keeps only 8 bits of 16-bit colour
            pixels = imagecodecs.png_decode(path.read_bytes())
        else:
            pixels = np.asarray(image if len(image.getbands()) == 1 and not image.palette else image.convert("RGBA"))
        return _turned(pixels, image.getexif().get(_ORIENTATION, 1))


def _tiff(path: Path) -> np.ndarray:
    import tifffile

    with reading(path, "a TIFF picture"), tifffile.TiffFile(path) as file:
        page, kinds = file.pages.first, tifffile.PHOTOMETRIC
        _check_size(path, page.imagelength, page.imagewidth)
        pixels = page.asarray().astype(np.float32)
        pixels = np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels
        if page.photometric == kinds.PALETTE:
            pixels = np.asarray(page.colormap).T[pixels.astype(int)]
        elif page.photometric == kinds.MINISWHITE:
            np.atleast_3d(pixels)[..., 0] *= -1
        elif page.photometric not in (kinds.MINISBLACK, kinds.RGB, kinds.YCBCR):
            raise XctError(f"{path} is not in grey or RGB. Save it as one of those.")
        return _turned(pixels, page.tags.valueof(_ORIENTATION, 1))


def _shown(file: Any, stored: np.ndarray) -> np.ndarray:
    """Grey values with dense matter bright."""
    from pydicom import pixels

    values = pixels.apply_modality_lut(stored, file).astype(float)
    raw = [file.get(key) for key in ("PresentationIntentType", "PixelIntensityRelationship")]
    if raw == ["FOR PROCESSING", "LIN"] and file.get("PixelIntensityRelationshipSign") == 1:
        return -np.log(np.maximum(values, 1e-4 * values.max()))
    for key in ("RescaleSlope", "RescaleIntercept"):  # under a negative slope, pydicom's window would invert
        file.pop(key, None)
    if tables := file.get("VOILUTSequence"):  # pydicom indexes a table in the type of its entries, which can overflow
        count, first, _ = tables[0].LUTDescriptor
        tables[0].LUTDescriptor[2] = 16
        values = np.rint(values).astype(int).clip(first, first + (count or 2**16) - 1)
    values = pixels.apply_voi_lut(values, file)
    is_negative = file.PhotometricInterpretation == "MONOCHROME1" or file.get("PresentationLUTShape") == "INVERSE"
    return values * (-1.0 if is_negative else 1.0)


def _dicom(path: Path) -> np.ndarray:
    import pydicom

    from xct.io import dicom_codecs

    dicom_codecs.register()
    with reading(path, "a DICOM picture"):
        file = pydicom.dcmread(path, defer_size=2**20, force=True)
        _check_size(path, file.Rows, file.Columns)
        file.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
        values = stored = file.pixel_array
        if file.PhotometricInterpretation == "PALETTE COLOR":
            values = pydicom.pixels.apply_color_lut(stored, file)
        elif file.SamplesPerPixel == 1:
            values = _shown(file, stored)
            values[stored == file.get("PixelPaddingValue")] = values.min()
        right, down = (side[:1] for side in [*(file.get("PatientOrientation") or ()), "", ""][:2])
        if right in ("H", "F") and down not in ("H", "F", ""):
            values, right, down = values.swapaxes(0, 1), down, right
        return values[:: -1 if down == "H" else 1, :: -1 if right in ("R", "A") else 1]


def _has_white_corners(grey: np.ndarray) -> bool:
    """Looks a little inside the edges, which a collimator's shadow often makes white."""
    rows, cols = (slice(side // 30, side // 8 + 1) for side in grey.shape)
    return all(np.median(half[rows, cols]) > 0.75 for half in (grey, grey[:, ::-1]))


def from_array(pixels: np.ndarray, name: str, invert: bool | None = None) -> np.ndarray:
    """As `read`, for an array [row, col], or with a last axis of grey or RGB and perhaps alpha."""
    if pixels.ndim not in (2, 3) or min(pixels.shape[:2]) < 2 or np.atleast_3d(pixels).shape[2] > 4:
        raise XctError(f"{name} has shape {pixels.shape}. Give one picture, as (row, column).")
    planes = np.atleast_3d(pixels).astype(np.float32)
    if not np.isfinite(planes).all():
        raise XctError(f"{name} holds NaN or infinite values. Fill in its dead pixels.")
    grey = planes[..., :3] @ _LUMA if planes.shape[2] > 2 else planes[..., 0]
    alpha = planes[..., -1] if planes.shape[2] % 2 == 0 else np.ones_like(grey)
    seen = grey[alpha > 0]
    if not (seen.size and np.ptp(seen) > 0):
        raise XctError(f"{name} is blank. Check how it was exported.")
    grey, alpha = ((grey - seen.min()) / np.ptp(seen)).clip(0, 1), alpha / alpha.max()
    if invert is None and _has_white_corners(grey * alpha):
        raise XctError(
            f"{name} is white in its top corners, where air should be dark. "
            "If it shows dense matter dark, use --invert; if not, crop off any white frame, or use --no-invert."
        )
    return np.ascontiguousarray((1 - grey if invert else grey) * alpha)


def read(path: Path, invert: bool | None = None) -> np.ndarray:
    """A radiograph as float32 [row, col], upright, from 0 at its darkest to 1. Dense matter is bright.

    Args:
        invert: Whether a viewer shows dense matter dark. By default it does not, and a picture that seems to is
            refused, unless it is DICOM, which records this. Transparent pixels are air either way.
    """
    if not is_picture(path) and path.exists():
        raise XctError(f"{path} is not a single radiograph. Give one PNG, JPEG, TIFF or DICOM picture for each view.")
    if (suffix := path.suffix.lower()) in _PLAIN + _TIFF:
        return from_array(_plain(path) if suffix in _PLAIN else _tiff(path), str(path), invert)
    return from_array(_dicom(path), str(path), bool(invert))
