"""Reads scans and volumes, one module to a format."""

from collections.abc import Callable
from pathlib import Path

from xct.errors import XctError
from xct.io import nifti, npy, npz, nrrd, r2
from xct.scan import Scan
from xct.volume import Volume

_READERS: dict[str, Callable[[Path], Scan | Volume]] = {
    ".nii": nifti.read,
    ".nii.gz": nifti.read,
    ".nrrd": nrrd.read,
    ".nhdr": nrrd.read,
    ".npy": npy.read,
    ".npz": npz.read,
}


def read(path: Path) -> Scan | Volume:
    """Whatever a path holds, as it is stored. A run folder gives its volume."""
    if not path.exists():
        raise XctError(f"{path} does not exist. Check the path.")
    if path.name == r2.INDEX:
        return r2.read(path.parent)
    if (path / r2.INDEX).exists():
        return r2.read(path)
    if (path / "volume.nrrd").exists():
        return nrrd.read(path / "volume.nrrd")
    for suffix, reader in _READERS.items():
        if path.name.lower().endswith(suffix) and not path.is_dir():
            return reader(path)
    raise XctError(f"xct cannot read {path}. Give a folder with {r2.INDEX}, or a file ending in {', '.join(_READERS)}.")
