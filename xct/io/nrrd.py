"""NRRD volumes."""

from pathlib import Path

import nrrd
import numpy as np

from xct.errors import XctError, check_format, reading
from xct.io.placed import check_size, placed
from xct.volume import Volume

FORMAT_VERSION = 1
_TO_LPS = {
    "right-anterior-superior": (-1, -1, 1),
    "ras": (-1, -1, 1),
    "left-anterior-superior": (1, -1, 1),
    "las": (1, -1, 1),
}
_MILLIMETRES = {"": 1.0, "mm": 1.0, "cm": 10.0, "m": 1e3, "um": 1e-3, "micron": 1e-3, "microns": 1e-3, "nm": 1e-6}


def read(path: Path) -> Volume:
    with reading(path, "a NRRD volume"):
        header = nrrd.read_header(str(path))
        check_format(header.get("xct_format_version", FORMAT_VERSION), FORMAT_VERSION, path)
        check_size(path, tuple(header["sizes"].tolist()))
        affine = np.eye(4)
        steps = np.asarray(header.get("space directions", np.diag(header.get("spacings", np.ones(3)))))[:3, :3]
        affine[: steps.shape[1], : steps.shape[0]] = steps.T
        origin = header.get("space origin", np.zeros(3))[:3]
        affine[: len(origin), 3] = origin
        unit = header.get("space units", header.get("units", ["mm"]))[0]
        if unit not in _MILLIMETRES:
            raise XctError(f"{path} measures lengths in {unit!r}. Save it in mm.")
        affine[:3] *= _MILLIMETRES[unit] * np.array(_TO_LPS.get(header.get("space", "").lower(), (1, 1, 1)))[:, None]
        return placed(path, nrrd.read(str(path))[0], affine)


def write(path: Path, volume: Volume) -> None:
    """Uncompressed float32 with x fastest."""
    affine = volume.placement @ volume.grid.affine
    header = {
        "space": "left-posterior-superior",
        "space directions": affine[:3, :3].T,
        "space origin": affine[:3, 3],
        "space units": ["mm"] * 3,
        "kinds": ["domain"] * 3,
        "encoding": "raw",
        "xct_format_version": str(FORMAT_VERSION),
    }
    nrrd.write(str(path), volume.values, header)
