"""Says how far a result can be trusted, from what its own scan shows."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from xct.geometry import norm
from xct.geometry.view_selection import measure_arc
from xct.report.sampled_views import Sample
from xct.run import Run
from xct.scan import Scan
from xct.solvers.noise import estimate_noise

Tone = Literal["good", "fair", "poor", "unknown"]

# The verdict's thresholds are rules of thumb. docs/report.md lists them.
_LARGE_ERROR = 0.1  # as a fraction of the signal. It shows plainly in a view.
_ABOVE_NOISE = 2.0  # times the noise, beyond which an error is the volume's own
_ABOVE_USED = 1.25  # times the error on used views, beyond which unused views hold something new
_LIMITED_ANGLE = np.radians(170)  # an arc below this is clearly short of the half turn that a complete scan needs
_TILTED_BEAM = np.sin(np.radians(15))  # the sine of the beam's angle to the plane of rotation

# The noise is estimated from part of the scan, to be quick.
_NOISE_ROWS = 32  # around the middle of the detector
_NOISE_PIXELS = 2**16

_MIN_VIEWS_TO_SPARE = 4
_MAX_SPARED_VIEWS = 50

# The keys of `Verdict.errors`, which are also their labels on the page.
_USED = "used views"
_UNUSED = "unused views"
_UNUSED_BY_FDK = "unused views, by FDK"
_NOISE = "noise behind the object"


@dataclass
class Verdict:
    """`errors` holds the RMS of the residuals and of the noise, as fractions of that of the measured line integrals."""

    tone: Tone
    headline: str
    advice: list[str]
    errors: dict[str, float] = field(default_factory=dict)


def judge(run: Run, scan: Scan, samples: dict[str, Sample]) -> Verdict:
    """`samples` are those of `sampled_views.reproject`."""
    if not samples:
        advice = (
            "The rays of a cone beam cross other slices too. "
            "To test it, reconstruct a thicker region of interest or the whole."
        )
        return Verdict("unknown", "Untested: too few slices to project", [advice])

    errors = _measure_errors(run, scan, samples)
    has_unused_views = _UNUSED in errors
    verdict = _judge_by_unused_views(run, errors) if has_unused_views else _judge_by_used_views(run, scan, errors)

    warning = _missing_angle_warning(scan)
    if warning:
        verdict.advice.insert(1, warning)
        if has_unused_views:
            verdict.headline += ", from the directions that were scanned"
    if verdict.tone == "good" and (warning or run.record.get("generated")):
        verdict.tone = "fair"
    return verdict


def format_per_cent(fraction: float) -> str:
    """With two significant digits, from 0.1 % up."""
    if fraction >= 0.1:
        decimals = 0
    elif fraction >= 0.01:
        decimals = 1
    else:
        decimals = 2
    return f"{100 * fraction:.{decimals}f}\u00a0%"


def _measure_errors(run: Run, scan: Scan, samples: dict[str, Sample]) -> dict[str, float]:
    """The content of `Verdict.errors`. Views that are all zero give no entry."""
    errors = {}
    for name, sample in samples.items():
        if signal := _rms(sample.measured):
            errors[f"{name} views"] = _rms(sample.residual) / signal

    # The run's scores cover every unused view, so they are preferred to the sample.
    if scan.unused and (signal := _rms(scan.unused.projections)):
        peak = float(scan.unused.projections.max())
        fdk_scores = run.record.get("other_scores", {}).get("fdk", {})
        for key, scores in ((_UNUSED, run.scores), (_UNUSED_BY_FDK, fdk_scores)):
            if "unused_view_psnr" in scores:
                residual_rms = peak * 10 ** (-scores["unused_view_psnr"] / 20)
                errors[key] = residual_rms / signal

    if _USED in errors:
        errors[_NOISE] = _sample_noise(scan.projections) / _rms(samples["used"].measured)
    return errors


def _rms(images: np.ndarray) -> float:
    sum_of_squares = sum(float(np.vdot(image, image)) for image in images)
    return float(np.sqrt(sum_of_squares / images.size))


def _sample_noise(projections: np.ndarray) -> float:
    middle = projections.shape[1] // 2
    band = projections[:, max(middle - _NOISE_ROWS // 2, 0) : middle + _NOISE_ROWS // 2]
    view_step = max(band.size // _NOISE_PIXELS, 1)
    return estimate_noise(band[::view_step])


def _is_large(errors: dict[str, float], key: str) -> bool:
    """Whether an error shows plainly, and noise does not explain it."""
    return errors.get(key, 0) > max(_LARGE_ERROR, _ABOVE_NOISE * errors.get(_NOISE, 0))


def _judge_by_unused_views(run: Run, errors: dict[str, float]) -> Verdict:
    unused = errors[_UNUSED]
    used = errors.get(_USED, 0)
    noise = errors.get(_NOISE, 0)

    tone: Tone
    if _is_large(errors, _USED):
        tone = "poor"
        advice = ["It does not even fit the views that it was made from.", _causes_of_poor_fit(run)]
    elif _is_large(errors, _UNUSED):
        tone = "poor"
        advice = ["It fits the used views but not the others, so even large shapes may be wrong. It needs more views."]
    elif unused > _ABOVE_USED * max(used, noise):
        tone = "fair"
        advice = [
            "That is more than on the used views: the others hold detail that the volume lacks. Rely on large shapes, "
            "and doubt small or faint ones. More views would help."
        ]
    elif unused > _ABOVE_NOISE * noise:
        tone = "fair"
        advice = [
            "That is above the noise, and so is the error on the used views. Doubt small or faint shapes.",
            _causes_of_poor_fit(run),
        ]
    elif unused > _LARGE_ERROR:
        tone = "fair"
        advice = ["That is near the noise, but noise this strong would hide large errors."]
    else:
        tone = "good"
        advice = ["That is near the noise, so these views find little in the volume to dispute."]

    advice.append(
        "Errors cancel along a ray, so those in the volume are several times larger than those in its views, and a "
        "small or faint feature can be missing without showing here."
    )
    headline = f"Predicts views that it never saw with an error of {format_per_cent(unused)}"
    return Verdict(tone, headline, advice, errors)


def _judge_by_used_views(run: Run, scan: Scan, errors: dict[str, float]) -> Verdict:
    """The used views can show that a volume is wrong, but not that it is right."""
    fits_poorly = _is_large(errors, _USED)
    advice = [_causes_of_poor_fit(run)] if fits_poorly else []
    if "psnr" in run.scores:
        headline = f"Scores {run.scores['psnr']:.1f} dB against the true volume"
        advice.append("The truth is known here, so it is the test. Switch to the reference below to see what was lost.")
    else:
        headline = (
            "Does not fit the views that it was made from" if fits_poorly else "Untested: no view was left unused"
        )
        advice.append(
            "Many volumes fit the same few views, so a close fit to the used ones does not show that this is right."
        )
        advice.append(_how_to_test(len(scan.geometry)))
    return Verdict("poor" if fits_poorly else "unknown", headline, advice, errors)


def _how_to_test(views: int) -> str:
    if views < _MIN_VIEWS_TO_SPARE:
        return "There are too few views to spare one. Measure another, from a new angle, and compare."
    spared = min(max(views // 10, 1), _MAX_SPARED_VIEWS)
    return (
        f"To test it, run the same command with --views {views - spared}. xct then keeps the other views from the "
        "method, and reports here how well they are predicted."
    )


def _causes_of_poor_fit(run: Run) -> str:
    causes = (
        "Look at the residuals below. Doubled edges point to a wrong centre of rotation, distance or angle, or to "
        "movement; an error at the borders to truncation or an object larger than the grid; a smooth bowl to beam "
        "hardening (try --hardening) or a wrong flat field; thin outlines to voxels that are too large."
    )
    if run.record["method"] != "fdk":
        return causes
    return f"FDK streaks when views are few or noisy, and an iterative method such as tv fits them far better. {causes}"


def _missing_angle_warning(scan: Scan) -> str | None:
    """Views cannot test the directions that were never scanned."""
    along_arc, is_full_turn = measure_arc(scan.geometry.angles)
    if is_full_turn:
        tilt = scan.geometry.beam[:, 2] / norm(scan.geometry.beam)
        if tilt.min() > _TILTED_BEAM or tilt.max() < -_TILTED_BEAM:
            return (
                "Every view looks at a slant, so faces across z are inferred, and views of this kind cannot test them."
            )
        return None

    views = len(along_arc)
    span = along_arc.max()
    if views < 3 or span * views / (views - 1) >= _LIMITED_ANGLE:  # each view stands for one step of the arc
        return None
    return (
        f"This is a limited-angle scan: the views span only {np.degrees(span):.0f}°. Edges that no ray ran along are "
        "inferred, and views from within the same span cannot test them."
    )
