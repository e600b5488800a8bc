"""Checks the angle file that lies beside a scan against the angles that a geometry file or an option gives."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from xct.errors import XctError
from xct.io.angle_files import read_angles_with_unit
from xct.settings.reading import ReadSettings

_SAME_ANGLE = 0.5  # of a step. A view that is further out lies nearer to its neighbour's place.


class AngleLog(NamedTuple):
    """An angle file that no setting names. It `is_overruled` unless a geometry file's arc or step is its only rival."""

    path: Path
    is_overruled: bool


def follow(path: Path, files: Sequence[Path], settings: ReadSettings, count: int) -> np.ndarray:
    """The logged angles of so many views, in degrees from the first. Raises unless they fit the arc or the step."""
    remedy = "Give --angles to use that file, or --arc or --angle-step to pass it over."
    try:
        readings = _read_degrees(path, files, settings)
    except XctError as error:
        raise XctError(f"{error} {remedy}") from None

    if settings.arc:  # the last view lies at its end, or a step short of it
        stated = f"arc = {settings.arc:g}"
        steps = [settings.arc / count, settings.arc / max(count - 1, 1)]
    else:
        assert settings.angle_step
        stated = f"angle_step = {settings.angle_step:g}"
        steps = [settings.angle_step]
    for step in steps:
        for logged in readings:
            if _agree(logged, step * np.arange(count)):
                return logged - logged[0]
    raise XctError(
        f"The geometry file gives {stated} for {count} views, which does not fit {path}: {_summarise(readings[0])}. "
        f"{remedy}"
    )


def note_on_passing_over(path: Path, files: Sequence[Path], settings: ReadSettings, used: np.ndarray) -> str:
    """A warning, unless the log agrees with the degrees that are `used`."""
    try:
        readings = _read_degrees(path, files, settings)
    except XctError:
        return f"Passed over {path.name}, which cannot be read as these views' angles."
    if any(_agree(logged, used) for logged in readings):
        return ""
    return f"Passed over {path.name}, which disagrees with the angles given: {_summarise(readings[0])}."


def _read_degrees(path: Path, files: Sequence[Path], settings: ReadSettings) -> list[np.ndarray]:
    """What the log may mean in degrees: two readings if it states no unit, the numbers as they stand first."""
    values, unit = read_angles_with_unit(path, files, settings.angle_unit)
    readings = {"degrees": values, "radians": np.degrees(values)}
    return [readings[unit]] if unit else list(readings.values())


def _agree(logged: np.ndarray, given: np.ndarray) -> bool:
    """Whether the views lie alike, wherever each list starts."""
    if len(logged) != len(given) or len(given) < 2:
        return len(logged) == len(given)
    step = np.median(np.abs(np.diff(given)))
    differences = (logged - logged[0]) - (given - given[0])
    within_a_turn = (differences + 180) % 360 - 180
    return bool(np.abs(within_a_turn).max() <= _SAME_ANGLE * step)


def _summarise(logged: np.ndarray) -> str:
    return f"it lists {len(logged)} angles, from {logged[0]:g} to {logged[-1]:g}"
