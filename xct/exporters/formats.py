"""The formats of `xct export`, and which of them a name asks for."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from xct.errors import XctError
from xct.exporters import dicom, ome_zarr
from xct.io import nifti, nrrd, tiff_volume
from xct.io.placed import Planes


@dataclass(frozen=True)
class Format:
    """
    Attributes:
        write: None for what is not a grid of values.
        size: Bytes a voxel, before any compression.
        wrote: For a format that is a folder, whether one holds an earlier export and nothing else.
        has_directions: Whether its readers learn which way the axes point.
    """

    suffixes: tuple[str, ...]
    write: Callable[[Path, Planes], None] | None = None
    size: float = 0
    wrote: Callable[[Path], bool] | None = None
    has_directions: bool = True


FORMATS = {
    "nifti": Format((".nii.gz", ".nii"), nifti.write, 4),
    "nrrd": Format((".nrrd",), nrrd.write, 4),
    "tiff": Format((".tif", ".tiff"), tiff_volume.write, 4, has_directions=False),
    "zarr": Format((".ome.zarr", ".zarr"), ome_zarr.write, 4.6, ome_zarr.wrote, has_directions=False),
    "dicom": Format((), dicom.write, 2, dicom.wrote),
    "gaussians": Format((".ply",)),
    "mesh": Format((".stl", ".ply")),
}


def choose(output: Path, name: str | None, ply: str) -> tuple[Path, str]:
    """The path, with a suffix if it needs one, and the format. `ply` is the format that ".ply" alone means."""
    fitting = [key for key, kind in FORMATS.items() if output.name.lower().endswith(kind.suffixes)]
    if name is None and not fitting:
        suffixes = ", ".join(dict.fromkeys(suffix for kind in FORMATS.values() for suffix in kind.suffixes))
        raise XctError(f"The name {output} tells no format. End it in {suffixes}, or pass --format dicom for a folder.")
    name = name or (ply if ply in fitting else fitting[0])
    if name not in FORMATS:
        raise XctError(f"There is no format {name!r}. Choose one of {', '.join(FORMATS)}.")
    if fitting and name not in fitting:
        raise XctError(f"The name {output} means {' or '.join(fitting)}, not {name}. Change it, or leave out --format.")
    if not fitting and FORMATS[name].suffixes:
        if output.is_dir():
            raise XctError(f"{output} is a folder. Name a file in it, such as volume{FORMATS[name].suffixes[0]}.")
        output = output.with_name(output.name + FORMATS[name].suffixes[0])
    return output, name


def check_free(output: Path, kind: Format, overwrite: bool) -> None:
    """Raise unless writing there loses nothing unasked. A folder is never replaced if it holds anything else."""
    if output.is_dir() and kind.wrote and not any(output.iterdir()):
        return
    if output.is_dir() and not (kind.wrote and kind.wrote(output)):
        raise XctError(f"{output} is a folder that holds more than an earlier export. Choose another name with -o.")
    if output.exists() and not overwrite:
        raise XctError(f"{output} already exists. Choose another name with -o, or pass --overwrite.")
