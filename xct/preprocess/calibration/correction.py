"""The steps that take a scanner's flaws out of a scan, and say what they found."""

from typing import Any

import numpy as np
import torch

from xct import recipe
from xct.errors import XctError
from xct.geometry import Geometry, norm
from xct.geometry.algebra import normalise
from xct.preprocess.air_level import measure_air_level
from xct.preprocess.base import IS_UNUSED, with_unused_views
from xct.preprocess.calibration.estimate import estimate_flaws
from xct.preprocess.calibration.flaws import SPECTRAL, Flaws
from xct.preprocess.calibration.misalignment import make_upright, resample
from xct.scan import Scan
from xct.settings.calibration import CalibrationSettings

_BATCH_PIXELS = 2**22
_SLIGHT_LEAN = np.radians(6)  # beyond it, resampling would lose too much of the views' corners
_CURVE_POINTS = 33
_CURVE_VIEWS = 8
_WORTH_NAMING = 0.005  # of a term's weight
_CAUSES = {"beam hardening": ("quadratic", *SPECTRAL), "scatter": ("scatter",), "a dark level": ("dark_level",)}


def calibrate(scan: Scan, **settings: Any) -> Scan:
    """Measure a circular scan's misalignment, beam hardening and scatter from its views, and remove them.

    Args:
        settings: As for `xct.recon`: `roll`, `tilt`, `arc_error`, `hardening`, `scatter` and `dark_level` give a
            value in place of the measured one, and `align_views=False` leaves out the shifts.
    """
    return calibrate_with(scan, recipe.validate(CalibrationSettings, settings))


@with_unused_views
def calibrate_with(
    scan: Scan,
    settings: CalibrationSettings,
    moves_views: bool = True,
    moves_axis: bool = True,
    binning: tuple[int, int] = (1, 1),
    in_place: bool = False,
) -> Scan:
    """As `calibrate`.

    Args:
        moves_views, moves_axis: Whether the geometry is in doubt at all, and whether the centre of rotation is.
        binning: The file's rows and columns in one of the scan's pixels. Notes count in the file's.
    """
    flaws = estimate_flaws(scan, settings, moves_views)
    if not moves_axis:
        flaws = flaws.with_shifts(flaws.shifts - (flaws.shifts[:, 0].mean(), 0))
    is_misaligned = bool(flaws.shifts.any()) or any(vars(flaws.misalignment).values())
    if not (is_misaligned or flaws.linearisation):
        return scan
    if is_misaligned and not scan.geometry.is_circular:
        raise XctError("--roll, --tilt and --arc-error apply to circular scans. Put them in this scan's vectors.")

    shifts = flaws.shifts * binning[::-1]
    record = _record(scan, flaws, shifts)
    notes = [*_notes_on_geometry(scan.geometry, flaws, shifts), _note_on_linearisation(record)]
    if is_misaligned and scan.per_view.get(IS_UNUSED, np.zeros(1)).any():
        notes.append("The unused views were aligned too, so their poses are fitted.")
    return scan.replace(
        projections=_correct_views(scan, flaws, is_misaligned, in_place),
        geometry=flaws.corrected_geometry(scan.geometry) if _moves_rays(flaws) else scan.geometry,
        notes=(*scan.notes, *filter(None, notes)),
        calibration=record,
    )


def _moves_rays(flaws: Flaws) -> bool:
    return bool(flaws.misalignment.tilt or flaws.misalignment.arc_error)


def _batches(geometry: Geometry) -> list[slice]:
    size = max(_BATCH_PIXELS // (geometry.rows * geometry.cols), 1)
    return [slice(first, first + size) for first in range(0, len(geometry), size)]


def _correct_views(scan: Scan, flaws: Flaws, is_misaligned: bool, in_place: bool) -> np.ndarray:
    air_before = measure_air_level(scan.projections) if flaws.linearisation.scatter else None
    out = scan.projections if in_place else np.empty_like(scan.projections)
    for batch in _batches(scan.geometry):
        images = flaws.linearise(torch.from_numpy(scan.projections[batch]))
        if is_misaligned:
            images = flaws.select(batch).align(images, scan.geometry[batch])
        out[batch] = images.numpy()
    if air_before is not None and (air := measure_air_level(out)) is not None:
        out -= air - max(air_before, 0)  # scatter had brightened the air by which the level was set
    return out


def _record(scan: Scan, flaws: Flaws, shifts: np.ndarray) -> dict[str, Any]:
    """What `run.json` holds of the flaws that were removed."""
    found = flaws.misalignment
    values = {
        "roll_degrees": np.degrees(found.roll),
        "tilt_degrees": np.degrees(found.tilt),
        "arc_error_per_cent": 100 * found.arc_error,
        **vars(flaws.linearisation),
    }
    record: dict[str, Any] = {name: float(value) for name, value in values.items() if value}
    if shifts.any():
        numbers = scan.per_view.get("number", np.arange(len(shifts)))
        order = np.argsort(numbers)
        across, down = shifts[order].round(3).T.tolist()
        record["shifts"] = {"views": numbers[order].tolist(), "columns": across, "rows": down}
    if flaws.linearisation:
        record["gain"] = flaws.gain
        record["curve"] = _mean_curve(scan, flaws)
    return record


def _mean_curve(scan: Scan, flaws: Flaws) -> dict[str, list[float]]:
    """Evenly spaced measured line integrals, and what they become on average."""
    measured = torch.from_numpy(scan.limit_views(_CURVE_VIEWS).projections)
    added = (flaws.linearise(measured) - measured).numpy().ravel()
    levels = np.linspace(0, min(flaws.ceiling, float(measured.max())), _CURVE_POINTS)
    nearest = np.rint(measured.numpy().ravel() / max(levels[1], 1e-9)).clip(0, _CURVE_POINTS - 1).astype(int)
    counts = np.bincount(nearest, minlength=_CURVE_POINTS)
    sums = np.bincount(nearest, added, _CURVE_POINTS)
    is_seen = counts > 0
    corrected = levels + np.interp(levels, levels[is_seen], sums[is_seen] / counts[is_seen])
    return {"measured": levels.round(4).tolist(), "corrected": corrected.round(4).tolist()}


def _notes_on_geometry(geometry: Geometry, flaws: Flaws, shifts: np.ndarray) -> list[str]:
    found = flaws.misalignment
    notes = []
    if shifts.any():
        across, down = np.sqrt(np.square(shifts).mean(0))
        largest = norm(flaws.shifts * geometry.pixel_size_at((0, 0, 0))).max()
        notes.append(
            f"Aligned the views, which were displaced by {across:.2f} columns and {down:.2f} rows (rms), and by up "
            f"to {largest:.2g} mm at the axis."
        )
    if found.roll:
        notes.append(f"Corrected a detector roll of {np.degrees(found.roll):.2f}° (--roll).")
    if found.tilt:
        notes.append(f"Corrected an axis tilt of {np.degrees(found.tilt):.2f}° (--tilt).")
    if found.arc_error:
        stated = np.degrees(np.ptp(flaws.turned))
        notes.append(
            f"Corrected the angles by {100 * found.arc_error:+.2f} % (--arc-error): the views span "
            f"{stated * (1 + found.arc_error):.1f}°, not {stated:.1f}°."
        )
    return notes


def _note_on_linearisation(record: dict[str, Any]) -> str:
    if "curve" not in record:
        return ""
    measured = record["curve"]["measured"][-1]
    corrected = record["curve"]["corrected"][-1]
    deficit = 1 - measured * record["gain"] / corrected
    causes = [cause for cause, names in _CAUSES.items() if any(record.get(name, 0) > _WORTH_NAMING for name in names)]
    named = " and ".join(causes) or "a slight curve"
    scale = " Values are attenuation at the beam's effective energy." if record["gain"] != 1 else ""
    return f"Corrected {named}: the thickest rays read {deficit:.0%} too low beside the thinnest.{scale}"


@with_unused_views
def straighten_detector(scan: Scan) -> Scan:
    """Resample the views of a circular scan whose stated detector leans a little, so that the fast kernels take it."""
    geometry = scan.geometry
    sines = np.maximum(norm(normalise(geometry.v)[:, :2]), np.abs(normalise(geometry.u)[:, 2]))
    lean = float(np.arcsin(min(sines.max(), 1)))
    if geometry.is_upright or lean > _SLIGHT_LEAN or geometry.rows == 1:
        return scan
    upright = make_upright(geometry)
    if not upright.is_circular:
        return scan
    projections = resample(torch.from_numpy(scan.projections), geometry, upright).numpy()
    note = f"Resampled the views onto an upright detector. The stated one leans by {np.degrees(lean):.2f}°."
    return scan.replace(note, projections=projections, geometry=upright)
