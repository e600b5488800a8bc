"""Decides whether a scan's images are counts or line integrals, and where the beam's intensity is to come from."""

from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from xct.errors import XctError
from xct.io.frames import median_filter
from xct.io.scans.description import ScanDescription
from xct.io.scans.value_kind import LARGEST_TRANSMISSION, are_line_integrals
from xct.preprocess import air_level, bad_pixels
from xct.preprocess.base import AmbiguousScanError
from xct.preprocess.binning import DetectorWindow
from xct.preprocess.reference_fields import Field, average_field, flat_adds_its_pattern

_LIKE_THE_FLATS = 0.01  # views at least this bright, relative to the flats, are counts: their logarithm is far smaller
_DARK_EDGE = 0.1  # of the highest value
_FEWEST_COUNTS = 100  # flats that read more are counts
_SATURATED = 0.02  # of the pixels, from which it is worth saying
_OTHER_SCALE = 1.5  # between air in the views and in the flats, either way. A source drifts by far less.
_JUDGED_ROWS = 128  # about so many of each view are compared with the fields
_DARKEST = 0.01  # the share of a view that is compared with the darks, more than its bad pixels
# How far that may lie below the darks: an offset drifts by some per cent, and one near 0 is lost in the noise.
_BELOW_DARKS = 0.2  # of the darks
_NOISE = 0.01  # of the views' highest value
_LEAST_TRANSMISSION = 1e-5  # keeps the logarithm finite
_CORRECTED_ALREADY = (
    "The views lack the flats' pattern, so they were taken as flat-field corrected already, and the flats and darks "
    "were not used. If they are raw, these flats are another scan's."
)


class BeamSource(Enum):
    """Where the intensity of the beam in air comes from. The values are the notes that say so."""

    NOT_NEEDED = "Took the images as line integrals."
    FLATS = "Converted counts to line integrals with the flats."
    FLATS_AND_DARKS = "Converted counts to line integrals with the flats and darks."
    USER = "Converted counts to line integrals with the given air level."
    FILE = "Converted intensities to line integrals with the file's own air level."
    EDGES = "Converted counts to line integrals with the edges as air. If they are not, give --flats."


@dataclass(frozen=True)
class Beam:
    """`intensity` is what air reads above the `dark` field; None for line integrals."""

    source: BeamSource
    intensity: np.ndarray | float | None = None
    dark: np.ndarray | float = 0.0
    notes: tuple[str, ...] = ()


def _quantile(sample: np.ndarray, share: float) -> float:
    return float(np.quantile(np.nan_to_num(sample[:, ::4], posinf=0), share))


def _match_flats(flat: np.ndarray, highest: float) -> bool:
    """Whether views with this highest value are in the unit of a flat field that is more than a placeholder of ones."""
    flat = np.nan_to_num(flat)
    return bool(highest > _LIKE_THE_FLATS * np.median(flat) and (flat != 1).any())


def _are_counts(description: ScanDescription, sample: np.ndarray, flat: np.ndarray | None) -> bool:
    """For a format that does not tell. Raises if the images do not either."""
    assert description.frames
    highest = _quantile(sample, 0.999)
    if flat is not None and _match_flats(flat, highest):
        return True
    look_logged = are_line_integrals(sample)
    if description.frames.dtype.kind != "f":
        darkest_edge = np.median(sample[..., [0, -1]], (0, 1)).min()
        if look_logged and darkest_edge < _DARK_EDGE * highest:
            raise AmbiguousScanError(
                f"The images of {description.path} are integers like raw counts, but dark at their edges. If they are "
                "scaled line integrals, give --values integrals. If the edges are shielded, use --crop-columns."
            )
        return True
    if look_logged is None and description.format != "NumPy":
        raise AmbiguousScanError(
            f"The images of {description.path} may be intensities or their logarithm, as no edge sees air. "
            "Give --values counts or --values integrals."
        )
    return look_logged is False


def _check_darks(description: ScanDescription, sample: np.ndarray, dark: np.ndarray) -> None:
    low, high = np.nanquantile((sample - dark)[:, ::4], (0.05, 0.995))
    if low + high < 0:
        raise XctError(
            f"The darks of {description.path} are brighter than its views. Check for flats swapped with them."
        )
    rows = _judged_rows(sample)
    above_darks = np.nan_to_num(sample[:, rows] - dark[rows], posinf=0, neginf=0)
    darkest = np.median([np.quantile(median_filter(image), _DARKEST) for image in above_darks])
    level = np.nanmedian(dark[rows])
    if -darkest > max(_BELOW_DARKS * level, _NOISE * high):
        raise XctError(
            f"Parts of the views of {description.path} read {-darkest:.3g} less than its darks, which read "
            f"{level:.3g}, so those are on another scale or were subtracted already. Give --darks with the views' "
            "exposure and bit depth, or move the darks away."
        )


def _judged_rows(sample: np.ndarray) -> slice:
    return slice(None, None, max(sample.shape[1] // _JUDGED_ROWS, 1))


def _note_on_scale(description: ScanDescription, sample: np.ndarray, beam: Beam) -> str:
    """A warning if the edges of the views see air, and it reads far from what the flats do."""
    assert description.frames
    if not isinstance(beam.intensity, np.ndarray):
        return ""
    rows = _judged_rows(sample)
    dark = np.broadcast_to(beam.dark, beam.intensity.shape)[rows]
    with np.errstate(all="ignore"):
        transmission = np.nan_to_num((sample[:, rows] - dark) / beam.intensity[rows], nan=1, posinf=1, neginf=1)
    images = -np.log(np.maximum(transmission, _LEAST_TRANSMISSION))
    level = air_level.measure_air_level_of_counts(images, is_known=True)
    if level is None or abs(level) < np.log(_OTHER_SCALE):
        return ""
    geometry = description.geometry()
    views = description.frames.sample_numbers(bad_pixels.SAMPLE_VIEWS)
    if geometry and air_level.edges_see_a_plate(images, geometry[views], level):
        return ""

    note = (
        f"Air reads {np.exp(-level):.3g} times as much in the views as in the flats, so they differ in exposure, bit "
        "depth or the number of frames summed."
    )
    if beam.source is BeamSource.FLATS_AND_DARKS:
        note += " If the darks differ too, dense parts read wrongly: give --darks that were taken as the views were."
    return note


def _choose_air_level(given: float | None, stated: float | None, brightest: float) -> tuple[BeamSource, float]:
    if given:
        return BeamSource.USER, given
    if stated:
        return BeamSource.FILE, stated
    return BeamSource.EDGES, brightest


def choose_beam(
    description: ScanDescription, sample: np.ndarray, window: DetectorWindow, air_counts: float | None, use_fields: bool
) -> Beam:
    """The best that is known of the beam: the user's `air_counts`, the flats, the file's air level, or the views.

    Args:
        sample: A few stored views, cropped to the window.
        use_fields: False leaves the flat and dark fields out of the correction.
    """
    fields = _average_fields(description, sample, window)
    flats = fields.get("flats")
    if description.holds_line_integrals is None:
        are_counts = bool(air_counts) or _are_counts(description, sample, flats.image if flats else None)
    else:
        are_counts = not description.holds_line_integrals
    if not are_counts:
        return Beam(BeamSource.NOT_NEEDED)

    brightest = _quantile(sample, 0.995)
    if not brightest > 0:
        raise XctError(f"The images of {description.path} are blank. Check that the source was on.")
    if not use_fields:
        return _find_beam(description, sample, brightest, air_counts)
    if flats and _are_corrected(description, sample, brightest, flats):
        return replace(_find_beam(description, sample, brightest, air_counts), notes=(_CORRECTED_ALREADY,))
    images = {role: field.image for role, field in fields.items()}
    beam = _find_beam(description, sample, brightest, air_counts, images.get("flats"), images.get("darks"))
    notes = [field.note for field in fields.values()]
    return replace(beam, notes=(*notes, _note_on_scale(description, sample, beam)))


def _average_fields(description: ScanDescription, sample: np.ndarray, window: DetectorWindow) -> dict[str, Field]:
    """Those of the "flats" and "darks" that there are."""
    fields = {}
    if description.flats:
        fields["flats"] = average_field(description.flats.map_images(window.crop), "flats")
    if description.darks:
        lit = [sample, *(field.image[None] for field in fields.values())]
        beam = max(_quantile(images, 0.995) for images in lit)
        fields["darks"] = average_field(description.darks.map_images(window.crop), "darks", beam)
    return fields


def _is_transmission(description: ScanDescription, brightest: float) -> bool:
    assert description.frames
    return description.frames.dtype.kind == "f" and brightest < LARGEST_TRANSMISSION


def _are_corrected(description: ScanDescription, sample: np.ndarray, brightest: float, flats: Field) -> bool:
    """Whether the views were divided by a flat field before they were saved."""
    if _is_transmission(description, brightest) and np.median(flats.image) > _FEWEST_COUNTS:
        return True
    return flat_adds_its_pattern(sample, flats.image, flats.frames)


def _find_beam(
    description: ScanDescription,
    sample: np.ndarray,
    brightest: float,
    air_counts: float | None,
    flat: np.ndarray | None = None,
    dark: np.ndarray | None = None,
) -> Beam:
    if dark is not None:
        _check_darks(description, sample, dark)

    if flat is not None and not air_counts:
        return Beam(BeamSource.FLATS, flat) if dark is None else Beam(BeamSource.FLATS_AND_DARKS, flat - dark, dark)
    stated = 1.0 if _is_transmission(description, brightest) else description.air_counts
    source, air = _choose_air_level(air_counts, stated, brightest)
    if dark is None:
        return Beam(source, air)
    intensity = air - float(np.median(dark))
    if not intensity > 0:
        raise XctError(f"The darks of {description.path} are as bright as air. Check --darks and --air-counts.")
    return Beam(source, intensity, dark)


def note_on_saturation(sample: np.ndarray, stored: np.dtype) -> str:
    """A warning if many counts stop at the end of a range of 8 or more bits."""
    most = sample.max()
    if stored.kind == "f" or most < 255 or np.log2(most + 1) % 1:
        return ""
    share = np.mean(sample == most)
    if share < _SATURATED:
        return ""
    return (
        f"{share:.0%} of the pixels are saturated at {most:.0f}. If the detector was overexposed, thin parts are lost "
        "and values read too low."
    )
