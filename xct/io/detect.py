"""Finds out what a path holds, and hands it to its reader.

The readers of scans are registered in `xct.io.scans.formats`, and those of volumes in `xct.io.volumes.readers`.
"""

import re
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from xct.errors import XctError
from xct.io import radiograph, tiffs
from xct.io.listing import folder_of, list_files
from xct.io.scans import (
    bruker,
    formats,
    geometry_file,
    hdf5,
    hdf5_layouts,
    overrides,
    r2,
    rtk,
    tiff_folder,
    tiff_slices,
)
from xct.io.scans.description import ScanDescription
from xct.io.volumes import binvox, dicom, dicom_slices, readers, tiff
from xct.io.volumes.planes import Planes
from xct.scan import Scan
from xct.settings.reading import ReadSettings
from xct.volume import Volume

Found = ScanDescription | Scan | Volume

_RUN_VOLUME = "volume.nrrd"
_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".dcm")


def identify(path: Path, settings: ReadSettings, expects_volume: bool = False) -> tuple[Found, ReadSettings]:
    """What a path holds, and the settings with those of a geometry file. A measured scan's images are not read yet.

    Args:
        expects_volume: Take TIFFs for slices unless something says that they are projections.
    """
    if not path.exists():
        remedy = "Give the folder, and the pattern with --projections." if "*" in path.name else "Check the path."
        raise XctError(f"{path} does not exist. {remedy}")
    folder = folder_of(path)
    if path.name == r2.INDEX or r2.holds_scan(path):
        return r2.read(folder), settings
    if geometry_file.is_geometry_file(path):  # it stands for the images beside it
        settings = settings.model_copy(update={"geometry": path})
        path = folder

    found: Found
    log = None
    if choice := _choose_reader(path, settings):
        settings = geometry_file.complete_settings(folder, choice.settings, search=False)
        found = choice.reader(choice.path, settings)
    else:
        may_be_scan = path.is_dir() or (tiffs.is_tiff(path) and not tiff.is_export(path))
        given = settings
        settings = geometry_file.complete_settings(folder, given, search=may_be_scan)
        log = geometry_file.find_unused_log(folder, given, settings) if may_be_scan else None
        found = _read_tiffs_or_volume(path, settings, expects_volume)

    if isinstance(found, ScanDescription):
        found = overrides.apply_settings(found, settings, log)
    return found, settings


class _Choice(NamedTuple):
    """A reader, with the file and the settings to call it with."""

    reader: formats.Reader
    path: Path
    settings: ReadSettings


def _choose_reader(path: Path, settings: ReadSettings) -> _Choice | None:
    """The registered reader of the scan that a path names or belongs to. None for plain TIFFs and for volumes."""
    if settings.geometry and settings.geometry.suffix.lower() == ".xml":
        changes: dict[str, Path | None] = {"geometry": None}
        if not path.is_dir():
            changes["projections"] = path
        return _Choice(rtk.describe, settings.geometry, settings.model_copy(update=changes))

    if path.suffix.lower() in rtk.IMAGE_SUFFIXES and not path.is_dir() and settings.values != "volume":
        geometries = [file for file in _list_xml(path.parent) if formats.is_description(file) and rtk.fits(file, path)]
        if geometries:
            return _Choice(rtk.describe, _only_scan(geometries), settings.model_copy(update={"projections": path}))

    if path.is_dir():
        candidates = _find_scans_in_folder(path, settings)
    elif tiffs.is_tiff(path):
        candidates = _find_descriptions_of_image(path, settings)
    else:
        reader = formats.find_reader(path)
        return _Choice(reader, path, settings) if reader else None
    return _choose_reader(_only_scan(candidates), settings) if candidates else None


def _list_xml(folder: Path) -> list[Path]:
    return list_files(folder, lambda file: file.suffix.lower() == ".xml")


def _find_scans_in_folder(folder: Path, settings: ReadSettings) -> list[Path]:
    """Scanners' descriptions come first, then plain TIFFs, which need no such file, and then self-contained scans."""
    descriptions = [] if settings.values == "volume" else list_files(folder, formats.is_description)
    if descriptions:
        return descriptions
    if tiff_folder.holds_tiffs(folder):
        return []
    files = list_files(folder, formats.is_self_contained)
    return [file for file in files if not hdf5_layouts.role_by_name(file)] or files


def _find_descriptions_of_image(image: Path, settings: ReadSettings) -> list[Path]:
    """The scanner's descriptions that a numbered view is named after, unless the user describes the scan."""
    is_stated = settings.given().keys() & {"geometry", "beam", "source_to_axis", "values"}
    if is_stated or geometry_file.find_in(image.parent):
        return []

    def is_namesake(file: Path) -> bool:
        return bool(re.fullmatch(rf"{re.escape(file.stem)}_?\d+", image.stem))

    return [file for file in list_files(image.parent, is_namesake) if _describes_projections(file)]


def _describes_projections(file: Path) -> bool:
    return formats.is_description(file) and not bruker.is_reconstruction_log(file)


def _only_scan(files: list[Path]) -> Path:
    """The one scan among files of a folder. A vendor's reconstruction copies the description, under a longer name."""

    def is_copy(file: Path) -> bool:
        return any(file.stem.startswith(f"{other.stem}_") for other in files)

    originals = [file for file in files if not is_copy(file)]
    originals = [file for file in originals if not bruker.is_reconstruction_log(file)] or originals
    if len(originals) > 1:
        names = ", ".join(file.name for file in originals[:5])
        raise XctError(f"{files[0].parent} holds several scans: {names}. Name one.")
    return originals[0]


def _read_tiffs_or_volume(path: Path, settings: ReadSettings, expects_volume: bool) -> ScanDescription | Volume:
    """Read a path that no registered reader of scans takes."""
    if (path / _RUN_VOLUME).exists() and not _prefers_images_to_run(path, settings, expects_volume):
        return readers.read(path / _RUN_VOLUME)

    is_dicom_folder = path.is_dir() and dicom.has_slices(path)
    if not is_dicom_folder and (settings.projections or tiff_folder.holds_tiffs(path)):
        return tiff_slices.read_scan_or_volume(path, settings, expects_volume)

    if path.suffix.lower() in _PICTURE_SUFFIXES and radiograph.is_picture(path) and not dicom.has_slices(path):
        raise XctError(
            f"{path} is a picture, with no geometry. For a scan, give a folder of TIFFs. For one or two radiographs, "
            "use a learned method, as in `xct recon vq-diffusion frontal.png lateral.png --model MODEL`."
        )
    if path.suffix.lower() == ".binvox":
        return binvox.read(path)
    if path.name.lower().endswith(readers.SUFFIXES) or dicom.has_slices(path, deep=True):
        return readers.read(path)
    raise _unknown_format(path)


def _prefers_images_to_run(run: Path, settings: ReadSettings, expects_volume: bool) -> bool:
    """Whether a run's folder is to be read for the images that lie there too."""
    # --arc and --beam also say how to simulate a scan of the run's volume.
    if settings.given().keys() - {"arc", "beam"} or dicom.has_slices(run):
        return True
    return not expects_volume and tiff_folder.holds_series(run)


def _unknown_format(path: Path) -> XctError:
    if vendor := formats.UNSUPPORTED_VENDORS.get(path.suffix.lower()):
        return XctError(
            f"xct cannot read {vendor} files such as {path}. Export the views as TIFFs, and give the folder."
        )
    if path.is_dir():
        return XctError(
            f"xct cannot read {path}: it holds no TIFFs, DICOM series or scanner's description. Give the folder that "
            "does, and convert images of other formats to TIFF."
        )
    suffixes = ", ".join([*formats.SELF_CONTAINED, *readers.SUFFIXES])
    return XctError(f"xct cannot read {path}. Give a scanner's folder or its description, or a {suffixes} file.")


def open_volume(path: Path) -> AbstractContextManager[Planes]:
    """Open any volume, to be read a plane at a time. A scan is refused."""
    if path.suffix.lower() == ".binvox":
        return nullcontext(Planes.of(binvox.read(path)))
    if not path.exists() or readers.is_volume(path) or tiffs.is_tiff(path) or dicom.has_slices(path, deep=True):
        return readers.open_volume(path)

    is_described = path.is_dir() and bool(list_files(path, _describes_projections))
    if tiff_folder.holds_tiffs(path):
        defaults = ReadSettings()
        is_scan = is_described or geometry_file.find_in(path) or tiff_folder.classify_files(path, defaults).fields
        if not is_scan:
            return tiff_slices.open_slices(path, defaults)
    elif not (is_described or formats.find_reader(path) or r2.holds_scan(path)):
        return readers.open_volume(path)
    raise XctError(f"{path} is a scan, not a volume. Reconstruct it with `xct recon`, and give the run folder.")


def holds_images(path: Path) -> bool:
    """Whether a folder holds a scanner's description, a DICOM series, or a series of TIFFs that xct did not export."""
    if not path.is_dir():
        return False
    return bool(list_files(path, formats.is_description) or dicom.has_slices(path) or tiff_folder.holds_series(path))


def holds_input(path: Path) -> bool:
    """Whether a folder holds a scan or a volume of its own. A run that was stored there too does not hide it."""
    if not path.is_dir():
        return False
    return r2.holds_scan(path) or bool(list_files(path, formats.is_self_contained)) or holds_images(path)


def find_companion_files(path: Path, settings: ReadSettings) -> list[Path]:
    """Files that are read with a path, though it does not name them. Those of a vendor's description are not listed."""
    folder = folder_of(path)
    if hdf5.has_suffix(path) and path.is_file():
        return [*hdf5.find_linked_files(path), *hdf5_layouts.find_field_files(folder)]
    if path.suffix.lower() in rtk.IMAGE_SUFFIXES:
        return _list_xml(folder)
    if path.is_file() and dicom.has_slices(path):
        return [image.path for image in dicom_slices.find_series(path)]
    if not (path.exists() and tiff_folder.holds_tiffs(path)) or readers.is_volume(path):
        return []

    settings = geometry_file.complete_settings(folder, settings, search=True)
    files = tiff_folder.classify_files(path, settings)
    images = [*files.projections, *chain(*files.fields.values())]
    beside = [geometry_file.find_in(folder), geometry_file.find_angles_in(folder)]
    geometry_files = filter(None, [*beside, settings.geometry, settings.angles])
    return [*images, *geometry_files, *list_files(folder, formats.is_description)]
