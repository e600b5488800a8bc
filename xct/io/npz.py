"""A circular scan as NumPy arrays: projections, angles and distances."""

from pathlib import Path
from typing import Any

import numpy as np

from xct import memory
from xct.errors import XctError, reading
from xct.geometry import Geometry
from xct.io.counts import refuse_counts
from xct.scan import Scan

_NAMES = {
    "projections": ("projections", "sinogram"),
    "angles": ("angles", "angles_deg", "theta"),
    "sid": ("sid", "sod", "dso", "source_to_axis"),
    "sdd": ("sdd", "dsd", "source_to_detector"),
    "du": ("du", "pixel", "pixel_size"),
    "dv": ("dv", "du", "pixel", "pixel_size"),
}


def _radians(path: Path, key: str, angles: np.ndarray) -> np.ndarray:
    """Angles that span more than one turn of radians are degrees."""
    if not np.isfinite(angles).all():
        raise XctError(f"The angles in {path} hold NaN or infinite values. Give one angle for each view.")
    span = np.ptp(angles)
    if key.lower() == "angles_deg" or span > 4.1 * np.pi:
        return np.radians(angles)
    if span > 2.1 * np.pi:
        raise XctError(f"The angles in {path} span {span:.3g}, in radians or degrees. Store degrees as 'angles_deg'.")
    return angles


def _line_integrals(path: Path, stored: np.ndarray) -> np.ndarray:
    if stored.ndim not in (2, 3) or not stored.size:
        raise XctError(f"The projections in {path} have shape {stored.shape}. Store them as (view, row, column).")
    images = stored[:, None] if stored.ndim == 2 else stored
    refuse_counts(path, images, stored.dtype)
    return images


def read(path: Path) -> Scan:
    with reading(path, "an .npz scan"), np.load(path) as file:
        memory.require(
            5 * sum(item.file_size for item in file.zip.infolist()), f"Reading {path}", "Bin or thin it first."
        )
        stored = {name.lower(): name for name in file.files}
        keys = {role: next((stored[name] for name in names if name in stored), "") for role, names in _NAMES.items()}
        is_parallel = "parallel" in stored and str(file[stored["parallel"]].item()).lower() in ("true", "1", "1.0")
        for role, key in keys.items():
            if not key and not (is_parallel and role in ("sid", "sdd")):
                hint = ", or parallel=True for a parallel beam" if role in ("sid", "sdd") else ""
                raise XctError(f"{path} has no array named {' or '.join(_NAMES[role])}. Add one{hint}.")

        def length(role: str) -> float:
            values = np.unique(file[keys[role]].astype(float))
            if len(values) != 1:
                raise XctError(f"{keys[role]} in {path} holds {len(values)} different values. Store one number, in mm.")
            return float(values[0])

        images = _line_integrals(path, file[keys["projections"]])
        angles = _radians(path, keys["angles"], file[keys["angles"]].astype(float).ravel())
        if len(angles) != len(images):
            raise XctError(
                f"{path} holds {len(images)} projections but {len(angles)} angles. "
                "Store one angle for each, and the projections as (view, row, column)."
            )
        detector: dict[str, Any] = {"shape": images.shape[1:], "pixel": (length("du"), length("dv"))}
        detector["offset"] = [
            float(file[stored[key]].item()) if key in stored else 0 for key in ("offset_u", "offset_v")
        ]
        if is_parallel:
            geometry = Geometry.parallel(angles, **detector)
        else:
            geometry = Geometry.cone(angles, source_to_axis=length("sid"), source_to_detector=length("sdd"), **detector)
        if len(angles) > 2 and abs(np.exp(1j * angles[-1]) - np.exp(1j * angles[0])) < 1e-4:
            return Scan(images[:-1], geometry[:-1], notes=("Dropped the last view, which repeats the first.",))
        return Scan(images, geometry)
