"""Tells degrees from radians: by a label, or by the numbers alone where those leave no doubt."""

import re
from pathlib import Path

import numpy as np

from xct.errors import XctError

_DEGREES = re.compile(r"(?<![a-z])(deg|degs|degrees?|grad)(?![a-z])|[°º](?! ?[cf]\b)")  # but not °C or °F
_RADIANS = re.compile(r"(?<![a-z])(rad|rads|radians?)(?![a-z])")
# Only where a unit would stand, since "one turn" labels nothing and a bare "rev" may mean reversed or revision.
_TURNS = re.compile(
    r"(?:^|[(\[/]|\bin |\bunits?\W+)\s*(?:revs?|revolutions?|turns?|rotations)\s*(?:[)\].,;]|$)"
    r"|(?:angles?|theta)[ _](?:revs|revolutions|turns)\b",
    re.IGNORECASE | re.MULTILINE,
)
_QUANTITY = re.compile(r"\d[ -]?(deg|rad|[°º])")  # as in "a 360 degree scan", which labels no column

# What counts as a round choice, in degrees. Each tolerance is 1/1000 of its unit, so that few numbers pass by chance.
_ROUND_ANGLE = 0.1
_ROUND_ANGLE_TOLERANCE = 1e-4
_ROUND_ARC = 5
_ROUND_ARC_TOLERANCE = 0.005
_SHORTEST_ARC = 1  # 0 is a multiple of anything

_GOLDEN = np.array([360, 180]) * (np.sqrt(5) - 1) / 2  # the golden section of a full and a half turn
_GOLDEN_STEPS = np.concatenate([_GOLDEN, (360, 180) - _GOLDEN])
_GOLDEN_TOLERANCE = 0.01  # degrees: the step may have been written with two decimals
_EXACTLY_GOLDEN = 1e-3

# Judgements, checked only by the tests.
_EVEN_STEPS = 0.02  # the spread of steps that are still even, relative to their mean
_TURN_SLACK = 1  # degrees by which a scan may overshoot its turn, or stop short of it
_CLOSING_GAPS = 1.5  # from the last view to the turn's end, in widest gaps between views
_TWO_TURNS = 4.1 * np.pi  # radians, with a margin
_PI_TOLERANCE = 0.005  # relative. It lets 6.3 pass for 2π.


def stated_unit(label: str) -> str | None:
    """The unit, "degrees" or "radians", if a heading, a name or an attribute states one of them and not the other."""
    words = re.sub(r"([a-z])([A-Z])", r"\1 \2", label).lower()  # splits camelCase
    words = _QUANTITY.sub(" ", words)
    says_degrees = bool(_DEGREES.search(words))
    says_radians = bool(_RADIANS.search(words))
    if says_degrees == says_radians:
        return None
    return "degrees" if says_degrees else "radians"


def states_turns(label: str) -> bool:
    """Whether a heading or an attribute gives whole turns as the unit, and no other."""
    return bool(_TURNS.search(label)) and not stated_unit(label)


def evident_unit(values: np.ndarray) -> str | None:
    """The unit, "degrees" or "radians", if the numbers alone show it."""
    as_radians = _suit_radians(values)
    as_degrees = _fill_a_turn(values)
    if as_radians == as_degrees:
        return None
    return "radians" if as_radians else "degrees"


def _suit_radians(values: np.ndarray) -> bool:
    """Whether they are round if taken as radians, and that is no coincidence.

    Degrees can pass: a step of 1.2 radians is a golden angle, and 355 radians are 113 half turns. So whole tenths and
    hundredths never do, and other numbers that are round either way must be exactly golden or cover whole half turns.
    """
    degrees = np.degrees(values)
    if not are_round(degrees) or _are_whole_tenths(values) or _are_whole_tenths(10 * values):
        return False
    if not are_round(values):
        return True
    step = np.abs(np.diff(degrees)).mean()
    is_golden = np.abs(_GOLDEN_STEPS - step).min() < _EXACTLY_GOLDEN
    arcs = np.ptp(degrees) + np.array([0, step])
    return bool(is_golden or _are_multiples(arcs, 180, _ROUND_ARC_TOLERANCE).any())


def _are_whole_tenths(degrees: np.ndarray) -> bool:
    return bool(_are_multiples(degrees - degrees[0], _ROUND_ANGLE, _ROUND_ANGLE_TOLERANCE).all())


def _are_multiples(values: np.ndarray, unit: float, tolerance: float) -> np.ndarray:
    return np.abs(values - unit * np.rint(values / unit)) < tolerance


def are_round(degrees: np.ndarray) -> bool:
    """Whether a person could have chosen these angles. Numbers in the wrong unit pass about once in 200 times.

    They are whole tenths of a degree apart, or take even steps that are golden or that cover a round arc.
    """
    if _are_whole_tenths(degrees):
        return True

    steps = np.abs(np.diff(degrees))
    step = steps.mean()
    if np.ptp(steps) > _EVEN_STEPS * step:
        return False
    if np.abs(_GOLDEN_STEPS - step).min() < _GOLDEN_TOLERANCE:
        return True

    arcs = abs(degrees[-1] - degrees[0]) + np.array(
        [0, step]
    )  # the last view lies at the arc's end, or a step short of it
    is_round = _are_multiples(arcs, _ROUND_ARC, _ROUND_ARC_TOLERANCE) & (arcs > _SHORTEST_ARC)
    return bool(is_round.any())


def _fill_a_turn(degrees: np.ndarray) -> bool:
    """Whether angles span half a turn or a whole one, but for about the widest gap between them."""
    widest_gap = np.diff(np.sort(degrees)).max(initial=0)
    for turn in (180, 360):
        remainder = turn - np.ptp(degrees) + _TURN_SLACK
        reaches_end = 0 <= remainder <= _CLOSING_GAPS * widest_gap + 2 * _TURN_SLACK
        if reaches_end and widest_gap < turn / 4:
            return True
    return False


def look_like_degrees(radians: np.ndarray) -> bool:
    """Whether angles that should be radians run on past a turn, and not as those of a helix or a golden-angle scan."""
    span = np.ptp(radians) if radians.size else 0
    if span <= 2 * np.pi or _suit_radians(radians):
        return False
    return bool(span > _TWO_TURNS or are_round(radians))


def refuse_degrees(path: Path, radians: np.ndarray) -> None:
    """Raise if a file whose format stores radians seems to hold degrees."""
    if np.isfinite(radians).all() and look_like_degrees(radians):
        raise XctError(f"The angles in {path} span {np.ptp(radians):.0f}, like degrees. Store radians.")


def refuse_radians(option: str, *spans: float) -> None:
    """Raise if an arc that should be in degrees is a quarter, half or whole turn in radians."""
    for span in spans:
        if np.isclose(abs(span), np.pi * np.array([0.5, 1, 2]), rtol=_PI_TOLERANCE).any():
            raise XctError(
                f"With this {option} the views span {abs(span):.3g}°, which looks like radians. Give degrees."
            )
