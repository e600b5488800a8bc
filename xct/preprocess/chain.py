"""Applies the corrections in order. A new one goes into `_correct_values` or `_correct_geometry`."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from xct.errors import XctError
from xct.geometry import Geometry
from xct.geometry.view_selection import select_even_views, split_views
from xct.io.scans.description import ScanDescription
from xct.preprocess import air_level, line_integrals, outliers, repeated_view
from xct.preprocess.angle_unit import resolve_angle_unit
from xct.preprocess.axis_order import resolve_axis_order
from xct.preprocess.base import IS_UNUSED, AmbiguousScanError, split_off_unused, subtract
from xct.preprocess.beam_drift import correct_beam_drift
from xct.preprocess.beam_intensity import BeamSource
from xct.preprocess.binning import DetectorWindow, choose_window, rescale_column
from xct.preprocess.blank_views import drop_blank_views, refuse_blank_ends
from xct.preprocess.calibration.correction import calibrate_with, straighten_detector
from xct.preprocess.centre_of_rotation.correction import AxisHints, find_centre_of_rotation, set_centre_of_rotation
from xct.preprocess.centre_of_rotation.search import SEARCH_VIEWS
from xct.preprocess.offset_detector import check_coverage
from xct.preprocess.region_of_interest import select_region, select_slice
from xct.preprocess.rings import suppress_evident_rings, suppress_rings
from xct.scan import Scan
from xct.settings.scan import ScanSettings

_ROUGH_COLUMNS = 64  # at least, of the views that decide the unit of angles


def resolve_ambiguities(description: ScanDescription, settings: ScanSettings) -> ScanDescription:
    """Let the views decide what the files leave open. Raises `AmbiguousScanError` if they cannot."""
    return resolve_angle_unit(resolve_axis_order(description), partial(_read_roughly, settings=settings))


def stored_geometry(description: ScanDescription, settings: ScanSettings) -> tuple[Geometry, list[str]]:
    """Of the whole detector and of all the views that are worth reading, with notes on any that are not."""
    geometry = line_integrals.require_geometry(description)
    if settings.drop_repeated_view and repeated_view.repeats_first_view(geometry):
        return geometry[:-1], [repeated_view.NOTE]
    return geometry, []


def preprocess_files(description: ScanDescription, settings: ScanSettings) -> Scan:
    """Read a scanner's files, and apply every correction that the settings leave on."""
    description = resolve_ambiguities(description, settings)
    geometry = line_integrals.require_geometry(description)
    window = choose_window(geometry, settings, settings.size, description.is_sized)
    searches = geometry.is_circular and (settings.seeks_axis or settings.seeks_sense(geometry.is_parallel))
    scan, calibration = _read_views(description, settings, window, settings.views, with_calibration=searches)
    _require_matter(scan, str(description.path))

    binning = window.binning[1]
    guesses = [rescale_column(column - window.cols.start, binning) for column in description.axis_guesses]
    hints = AxisHints(
        axis_stated=description.axis_stated,
        sense_stated=description.sense_stated,
        binning=binning,
        guesses=[column for column in guesses if 0 < column < scan.geometry.cols - 1],
    )
    if settings.calibrate is not False and settings.find_axis:
        scan = straighten_detector(scan)
        calibration = calibration and straighten_detector(calibration)
    scan = _correct_geometry(scan, settings, window, hints, calibration)
    if settings.rings is None:
        scan = suppress_evident_rings(scan, in_place=True)
    if description.darks and settings.dark_level is None:
        settings = settings.model_copy(update={"dark_level": 0.0})
    return calibrate_with(scan, settings, settings.find_axis, settings.seeks_axis, window.binning, in_place=True)


def preprocess_scan(scan: Scan, settings: ScanSettings, name: str) -> Scan:
    """A scan that is no scanner's, such as a prepared one, is changed only as the user asks."""
    if settings.views:
        scan = scan.subsample_views(settings.views)
    window = DetectorWindow.whole(scan.geometry)
    if settings.given():
        window = choose_window(scan.geometry, settings, None, is_sized=True)
        scan = window.apply(scan)
    _require_matter(scan, name)
    scan = _correct_geometry(scan, settings, window)
    return calibrate_if_asked(scan, settings, window.binning)


def calibrate_if_asked(scan: Scan, settings: ScanSettings, binning: tuple[int, int] = (1, 1)) -> Scan:
    """A finished scan loses the flaws that the user states, and with `calibrate` those that a scanner's files would."""
    if not (settings.calibrate or settings.states_a_flaw):
        return scan
    if not settings.calibrate:
        return calibrate_with(scan, settings.model_copy(update={"calibrate": False}), binning=binning)
    if settings.remove_outliers:
        scan = outliers.remove_outliers(scan)
    if settings.rings is None:
        scan = suppress_evident_rings(scan)
    return calibrate_with(scan, settings, settings.find_axis, settings.seeks_axis, binning)


def apply_given_axis(scan: Scan, settings: ScanSettings, first_column: int = 0, binning: int = 1) -> Scan:
    """The centre and sense of rotation that the user states, for a scan that was cropped and binned so."""
    column = None if settings.axis_column is None else settings.axis_column - first_column
    return set_centre_of_rotation(scan, column, settings.sense == "reverse", binning)


def apply_region_of_interest(scan: Scan, settings: ScanSettings) -> Scan:
    if settings.slice is not None:
        return select_slice(scan, settings.slice)
    if settings.region is not None:
        return select_region(scan, settings.region)
    return scan


def _read_roughly(description: ScanDescription, settings: ScanSettings) -> Scan:
    geometry = line_integrals.require_geometry(description)
    columns = len(choose_window(geometry, settings, None, is_sized=True).cols)
    settings = settings.model_copy(update={"bin": max(columns // _ROUGH_COLUMNS, 1), "rings": False})
    return _read_views(description, settings, choose_window(geometry, settings, None, is_sized=True))[0]


def _read_views(
    description: ScanDescription,
    settings: ScanSettings,
    window: DetectorWindow,
    views: int | None = None,
    with_calibration: bool = False,
) -> tuple[Scan, Scan | None]:
    """Corrected line integrals of so many views, chosen as `Scan.subsample_views` would; and calibration views.

    The geometry is searched in the calibration views, which are the same however many views are kept.
    """
    whole, notes = stored_geometry(description, settings)
    geometry = window.geometry(whole)
    grid = geometry.default_grid()
    geometry.check(grid)

    kept, spare = split_views(geometry, views or len(geometry))
    numbers = np.concatenate([kept, spare])
    fixed = select_even_views(geometry, min(len(geometry), SEARCH_VIEWS)) if with_calibration else np.arange(0)
    line_integrals.require_memory(whole, geometry[kept], len(numbers) + len(fixed))
    reader = line_integrals.LineIntegralReader(description, settings, window)
    checks_ends = reader.has_counts and _may_end_in_flats(description, settings)
    ends = np.array([0, len(whole) - 1]) if checks_ends else np.arange(0)
    images, fixed_images, end_images = reader.read(numbers, fixed, ends)

    notes = [*description.notes, *notes, window.note(whole), *reader.notes()]
    per_view = {"number": numbers, IS_UNUSED: np.isin(numbers, spare)}
    scan = Scan(images, geometry[numbers], grid, notes=tuple(filter(None, notes)), per_view=per_view)
    if checks_ends:
        refuse_blank_ends(scan, dict(zip(ends, end_images, strict=True)), description.path)
    scan = _correct_values(scan, reader.beam_source, settings, description.path, reader.outliers_removed)
    if scan.per_view[IS_UNUSED].all():
        raise XctError(f"The beam was off in the views kept of {description.path}. Keep more --views.")
    scan = split_off_unused(scan)
    if scan.unused:
        scan = scan.replace(f"Kept {len(scan.geometry)} of {len(geometry)} views.")
    if not with_calibration:
        return scan, None

    calibration = Scan(fixed_images, geometry[fixed])
    with suppress(AmbiguousScanError):  # the views that are kept have decided that
        # So few views would take detail for stripes or outliers.
        plain = settings.model_copy(update={"rings": False, "remove_outliers": False})
        calibration = _correct_values(calibration, reader.beam_source, plain, description.path)
    return scan, calibration


def _may_end_in_flats(description: ScanDescription, settings: ScanSettings) -> bool:
    """Whether the angles follow from the number of images, so that a flat among them would not be noticed."""
    return settings.drop_blank_views and description.format == "TIFF" and not (settings.angles or settings.geometry)


def _correct_values(
    scan: Scan, beam: BeamSource, settings: ScanSettings, path: Path, outliers_removed: int = 0
) -> Scan:
    """The corrections of line integrals. They overwrite the scan's projections."""
    if settings.drop_blank_views and beam is not BeamSource.NOT_NEEDED:
        scan = drop_blank_views(scan)
    if beam is not BeamSource.USER:
        scan = _normalise_to_air(scan, beam, settings, path)
    if settings.remove_outliers:
        scan = outliers.remove_transient_spots(scan, outliers_removed)
    if settings.rings:
        scan = suppress_rings(scan, in_place=True)
    return scan


def _normalise_to_air(scan: Scan, beam: BeamSource, settings: ScanSettings, path: Path) -> Scan:
    """Subtract the air level and the beam's drift, if the detector's edges see air."""
    if beam is BeamSource.NOT_NEEDED:
        return air_level.subtract_air_level(scan, in_place=True) if settings.subtract_air_level else scan

    is_known = beam is not BeamSource.EDGES
    level = air_level.measure_air_level_of_counts(scan.projections, is_known)
    if level is None and not is_known:
        raise AmbiguousScanError(
            f"No edge of the images of {path} sees air, so the beam's intensity is unknown. "
            "Give --flats, or what a pixel reads in air with --air-counts."
        )
    if level is None:
        return scan
    if not is_known:  # this is how the counts are converted, and no correction of them
        scan = subtract(scan, np.float32(level), "", in_place=True)
    elif air_level.is_a_plate(scan, level):
        return scan.replace(air_level.note_on_plate(level))
    elif settings.subtract_air_level:
        scan = air_level.subtract_air_level(scan, level, in_place=True)
    remaining = level if is_known and not settings.subtract_air_level else 0.0
    return correct_beam_drift(scan, remaining, in_place=True) if settings.correct_beam_drift else scan


def _require_matter(scan: Scan, name: str) -> None:
    if not scan.projections.max() > 0:
        raise XctError(f"{name} has no positive value. Store -log(I / I0), in which matter is positive.")


def _correct_geometry(
    scan: Scan,
    settings: ScanSettings,
    window: DetectorWindow,
    hints: AxisHints | None = None,
    calibration: Scan | None = None,
) -> Scan:
    """What the user states is applied first. With `hints`, the rest is sought in the views."""
    first_column = window.cols.start
    if first_column:
        scan = scan.replace(f"Columns below are counted from the crop, which starts at {first_column}.")
    scan = apply_given_axis(scan, settings, first_column, window.binning[1])
    if calibration:
        calibration = apply_given_axis(calibration, settings, first_column, window.binning[1])
    if hints:
        seeks_sense = settings.seeks_sense(scan.geometry.is_parallel)
        scan = find_centre_of_rotation(scan, settings.seeks_axis, seeks_sense, hints, calibration)
    return check_coverage(scan)
