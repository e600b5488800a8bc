"""One HTML page that shows a run, and needs no other file and no network."""

import hashlib
from base64 import b64encode
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2

from xct.presentation import wording
from xct.report import calibration, charts, pictures, privacy, sampled_views, slices, trust, views
from xct.run import Run
from xct.scan import Scan

_PREVIEW_QUALITY = 75  # of the JPEG that a browser shows if it runs no script


@cache
def _template() -> jinja2.Template:
    """Everything that is put into it is escaped, and the browser is told to run no script but this package's."""
    package = files(__name__)
    html = (package / "page.html").read_text("utf-8")
    style = (package / "page.css").read_text("utf-8")
    script = (package / "page.js").read_text("utf-8")
    script_hash = b64encode(hashlib.sha256(script.encode()).digest()).decode()

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["per_cent"] = trust.format_per_cent
    return environment.from_string(html, {"style": style, "script": script, "script_hash": script_hash})


def _facts(run: Run, scan: Scan | None, privacy_filter: privacy.Filter) -> dict[str, str]:
    """The list under "The run"."""
    facts: dict[str, Any] = {
        "Scan": scan.geometry if scan else None,
        "Grid": run.volume.grid,
        "Seconds": run.record.get("seconds"),
        "Device": run.record.get("device"),
        "Versions": run.record.get("versions"),
    }
    for key, value in run.record.get("details", {}).items():
        if privacy_filter.allows(wording.format_value(value)):
            facts[key.replace("_", " ").capitalize()] = value
    return {title: wording.format_value(value) for title, value in facts.items() if value is not None}


def page(
    run: Run,
    scan: Scan | None,
    curves: dict[str, list[float]],
    within: Scan | None = None,
    warn: Callable[[str], None] | None = None,
    title: str | None = None,
) -> str:
    """The text of `report.html`.

    Args:
        scan: What was reconstructed, with its reference and unused views. None for a volume made from pictures.
        curves: A value for each step of the work, by what it measures.
        within: The scan less whatever lies outside the grid, which is what the volume's own views should match.
        warn: Is told of a poor verdict, since the page may go unread.
        title: Its heading. The page holds no other name of the input, nor of any file.
    """
    record = run.record
    privacy_filter = privacy.Filter(run.recipe, record["method"])
    verdict = None
    gallery = None
    if scan:
        samples = sampled_views.reproject(run.volume, within or scan)
        verdict = trust.judge(run, scan, samples)
        gallery = views.draw(samples) if samples else None
        if warn and verdict.tone == "poor":
            warn("This volume fits its scan poorly. Its report shows where, and lists the likely causes.")

    text = _template().render(
        heading=title,
        method=record["method"],
        generated=record.get("generated", False),
        interrupted=record.get("interrupted", False),
        view_count=len(scan.geometry) if scan else None,
        grid=run.volume.grid,
        viewer=slices.viewer_data(run, scan.reference if scan else None),
        preview=pictures.data_url(pictures.encode(run.preview, _PREVIEW_QUALITY)),
        verdict=verdict,
        gallery=gallery,
        curves={name: charts.line_chart([values]) for name, values in curves.items() if len(values) > 1},
        calibration=calibration.charts_of(record.get("calibration", {})),
        scores=wording.score_table(record),
        notes=privacy_filter.public_notes(record.get("notes", [])),
        facts=_facts(run, scan, privacy_filter),
        recipe=privacy_filter.recipe,
    )
    return text.encode("utf-8", "replace").decode()  # a title need not be valid Unicode
