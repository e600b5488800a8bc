"""A bench's results, and the files that hold them."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from xct.errors import check_format, reading

FORMAT_VERSION = 1
RECORD, TRIAL, SLICES, VOLUME = "bench.json", "trial.json", "slices.npz", "volume.nrrd"
SCORES = ("psnr", "ssim", "unused_view_psnr", "unused_view_ssim", "rendered_psnr", "rendered_ssim")
TIMES = ("seconds", "cpu_seconds")


@dataclass
class Result:
    """One method on one scan.

    Attributes:
        asked: The number of views that was asked for, if one was. `views` is what the method got.
        status: "done", "reused", "failed", "interrupted" or "not started". `message` says why it failed.
        figures: Its scores and times.
        folder: Where its files are, within the bench's folder.
    """

    scan: str
    asked: int | None
    label: str
    method: str
    status: str
    message: str = ""
    views: int | None = None
    figures: dict[str, float] = field(default_factory=dict)
    device: str = ""
    threads: int | None = None
    folder: str = ""


class Section(NamedTuple):
    """Means over one set of scans, by view count and label. A text takes the place of a mean that lacks a scan."""

    title: str
    figures: list[str]
    means: dict[str, dict[str, dict[str, float] | str]]


@dataclass
class Bench:
    """What `xct.bench` returns. `rendered` is whether its tables show the scores of models' own renderings."""

    results: list[Result]
    folder: Path
    rendered: bool = False

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.status == "failed"]

    def sections(self) -> list[Section]:
        """The scans that have a reference, then the others. A scan that no method finished is in neither."""
        has_reference = {result.scan: "psnr" in result.figures for result in self.results if result.figures}
        found = []
        for kind, words in ((True, "with a reference"), (False, "scored on unused views alone")):
            if rows := [result for result in self.results if has_reference.get(result.scan) == kind]:
                scans = list(dict.fromkeys(result.scan for result in rows))
                title = f"Mean of {len(scans)} scans" if len(scans) > 1 else scans[0]
                found.append(self.section(f"{title}, {words}", rows))
        return found

    def section(self, title: str, rows: list[Result]) -> Section:
        means: dict[str, dict[str, dict[str, float] | str]] = {}
        for asked in dict.fromkeys(result.asked for result in rows):
            group = [result for result in rows if result.asked == asked]
            counts = {result.views for result in group if result.views}
            views = asked or (counts.pop() if len(counts) == 1 else "own")
            labels = dict.fromkeys(result.label for result in group)
            means[f"{views} views"] = {label: _mean([row for row in group if row.label == label]) for label in labels}
        keys = [key for key in (*SCORES, *TIMES) if any(key in result.figures for result in rows)]
        return Section(title, [key for key in keys if self.rendered or not key.startswith("rendered")], means)

    def notes(self) -> list[str]:
        """Where the times were taken, and why any trial failed."""
        setups = sorted({f"{row.device}, {row.threads} thread{'s' * (row.threads != 1)}" for row in self.finished})
        caution = ", so they cannot all be compared" * (len(setups) > 1)
        notes = [f"Times are of the method alone, on {' and on '.join(setups)}{caution}."] if setups else []
        causes: dict[tuple[str, str], list[str]] = {}
        for row in self.failures:
            causes.setdefault((describe(row.scan, row.asked), row.message), []).append(row.label)
        return notes + [f"Failed on {scan}: {', '.join(labels)}. {why}" for (scan, why), labels in causes.items()]

    @property
    def finished(self) -> list[Result]:
        return [result for result in self.results if result.figures]


def describe(scan: str, views: int | None) -> str:
    return f"{scan}, {views} views" if views else scan


def _mean(results: list[Result]) -> dict[str, float] | str:
    if missing := [result for result in results if not result.figures]:
        word = "failed" if any(result.status == "failed" for result in missing) else "not run"
        return word if len(results) == 1 else f"{word} on {len(missing)} of {len(results)}"
    keys = [key for key in results[0].figures if all(key in result.figures for result in results)]
    return {key: fmean(result.figures[key] for result in results) for key in keys}


def read(path: Path) -> dict[str, Any]:
    with reading(path, "a bench's record"):
        record = json.loads(path.read_bytes())
        check_format(record["format_version"], FORMAT_VERSION, path)
        return record


def write(path: Path, record: dict[str, Any]) -> None:
    path.write_text(json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2, default=str) + "\n")
