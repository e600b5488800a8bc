"""NXtomo, the NeXus layout of tomography."""

from pathlib import Path
from typing import Any

import numpy as np

from xct.errors import XctError
from xct.io import hdf5
from xct.io.described import Description, Orbit, millimetres, unmodelled
from xct.settings.reading import ReadSettings

_PROJECTION, _FLAT, _DARK = 0, 1, 2
_PARALLEL = 1e-3  # a beam is parallel if its half-angle is less, in radians


def entries(file: Any) -> list[Any]:
    """The NXtomo entries and subentries."""
    tops = [group for group in map(file.get, file) if hasattr(group, "keys")]
    nested = [inner for group in tops for inner in map(group.get, group) if hasattr(inner, "keys")]

    def defined(groups: list[Any]) -> list[Any]:
        return [g for g in groups if hdf5.words(g.get("definition", g.attrs.get("definition"))).lower() == "nxtomo"]

    return defined(nested) or defined(tops)


def _refuse_moving_stage(path: Path, entry: Any, chosen: np.ndarray, pixel: float | None) -> None:
    for axis in "xyz":
        stage = hdf5.member(entry, f"sample/{axis}_translation")
        if stage is not None and stage.size == len(chosen):
            unit = hdf5.words(stage.attrs.get("units"))
            travel = np.ptp(np.nan_to_num(stage[()][chosen])) * (millimetres(path, unit) if unit else 1)
            if travel > (pixel or 1e-3):
                motion = f"a sample that moves along {axis} while it turns, as in a helical or tiled scan"
                raise unmodelled(path, motion, "Give its views as ASTRA vectors, with --geometry.")


def _orbit(path: Path, entry: Any, cols: int) -> Orbit:
    width, height, beyond, to_source = (
        hdf5.length(path, hdf5.member(entry, f"instrument/{name}"))
        for name in ("detector/x_pixel_size", "detector/y_pixel_size", "detector/distance", "source/distance")
    )
    orbit = Orbit(is_parallel=True, pixel=(width, height or width) if width else None)
    if width and beyond and to_source and cols * width / 2 > _PARALLEL * (to_source + beyond):
        orbit.is_parallel, orbit.source_to_axis, orbit.source_to_detector = False, to_source, to_source + beyond
    return orbit


def describe(path: Path, file: Any, settings: ReadSettings) -> Description:
    found = entries(file)
    chosen = [entry for entry in found if not settings.entry or f"/{settings.entry.strip('/')}/" in f"{entry.name}/"]
    if len(chosen) != 1:
        raise XctError(f"{path} holds {', '.join(entry.name for entry in found)}. Choose one with --entry.")
    entry = chosen[0]
    if (data := hdf5.member(entry, "instrument/detector/data", "data/data")) is None:
        raise XctError(f"{entry.name} in {path} has no instrument/detector/data. Check that the file is complete.")
    frames = hdf5.frames(path, data)

    def per_frame(name: str, values: np.ndarray) -> np.ndarray:
        if len(values) != len(frames):
            raise XctError(f"{path} holds {len(frames)} frames but {len(values)} {name}. Store one for each frame.")
        return values

    stored = hdf5.member(entry, "instrument/detector/image_key", "data/image_key")
    stored = hdf5.member(entry.parent, "instrument/image_key/image_key") if stored is None else stored
    keys = np.zeros(len(frames)) if stored is None else per_frame("image keys", np.ravel(stored))
    is_view = keys == _PROJECTION
    if (control := hdf5.member(entry, "instrument/detector/image_key_control")) is not None:
        is_view &= per_frame("control keys", np.ravel(control)) == _PROJECTION  # -1 marks frames taken for alignment
    if not is_view.any():
        raise XctError(f"{entry.name} in {path} holds only flats and darks. Give the scan that has the projections.")

    orbit = _orbit(path, entry, frames.shape[2])
    if (turn := hdf5.member(entry, "sample/rotation_angle", "data/rotation_angle")) is not None:
        orbit.degrees = hdf5.degrees(path, turn, is_view if turn.size == len(frames) else slice(None))
    if not settings.geometry:
        _refuse_moving_stage(path, entry, is_view, orbit.pixel and orbit.pixel[0])
    column = hdf5.member(entry, "instrument/detector/x_rotation_axis_pixel_position")
    if is_stated := column is not None and 0 < np.ravel(column)[0] < frames.shape[2]:
        orbit.offset = ((frames.shape[2] - 1) / 2 - float(np.ravel(column)[0]), 0)
    flats, darks = (frames[keys == key] if (keys == key).any() else None for key in (_FLAT, _DARK))
    return Description("NXtomo", path, orbit, frames[is_view], flats=flats, darks=darks, axis_stated=bool(is_stated))
