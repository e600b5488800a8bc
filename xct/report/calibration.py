"""Charts of the flaws that were measured in a scan."""

from dataclasses import dataclass
from typing import Any

from xct.report import charts


@dataclass
class Figure:
    """Two lines, with their `names`. `along` holds the labels of the horizontal axis."""

    title: str
    names: tuple[str, str]
    chart: charts.Chart
    along: tuple[object, ...]


def charts_of(record: dict[str, Any]) -> list[Figure]:
    """From a run's "calibration"."""
    figures = []
    if shifts := record.get("shifts"):
        chart = charts.line_chart([shifts["columns"], shifts["rows"]], linear=True)
        along = (shifts["views"][0], "view", shifts["views"][-1])
        figures.append(Figure("Shift of each view, in pixels", ("across", "down"), chart, along))
    if curve := record.get("curve"):
        chart = charts.line_chart([curve["measured"], curve["corrected"]], linear=True)
        along = (0, "measured line integral", f"{curve['measured'][-1]:.3g}")
        figures.append(Figure("Beam hardening and scatter", ("measured", "corrected"), chart, along))
    return figures
