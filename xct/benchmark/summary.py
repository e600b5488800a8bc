"""Writes the files that sum a bench up. They are made again from the trials whenever it is run."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from xct.benchmark import pictures, results, tables
from xct.benchmark.results import RECORD, SLICES, Bench, Result
from xct.errors import XctError, reading
from xct.io.whole import check_writable, staged

PLOT, CSV, MARKDOWN = "quality-time.png", "table.csv", "table.md"


def files_in(folder: Path) -> list[Path]:
    """The files in a folder that a summary could replace."""
    return [path for pattern in (RECORD, CSV, MARKDOWN, PLOT, "slices-*.png") for path in folder.glob(pattern)]


def _listed(folder: Path) -> list[str]:
    return [RECORD, *results.read(folder / RECORD).get("files", [])] if (folder / RECORD).exists() else []


def check_free(folder: Path, overwrite: bool) -> None:
    """Raise if a summary would replace a file that no bench wrote."""
    check_writable(folder, 0)
    if not overwrite and (foreign := sorted({path.name for path in files_in(folder)} - set(_listed(folder)))):
        raise XctError(f"{folder} already holds {foreign[0]}. Choose another folder with -o, or pass --overwrite.")


def _column(bench: Bench, result: Result) -> tuple[str, str, pictures.Slices]:
    path = bench.folder / result.folder / SLICES
    with reading(path, "a trial's slices"), np.load(path) as slices:
        if "psnr" in result.figures:
            return result.label, f"{result.figures['psnr']:.2f} dB", dict(slices)
        return result.label, f"{result.figures['unused_view_psnr']:.2f} dB, unused views", dict(slices)


def _draw(bench: Bench, clock: str, stage: Path) -> list[str]:
    if not bench.finished:
        return []
    pictures.plot(bench.sections(), clock, stage / PLOT)
    names, scans = [PLOT], list(dict.fromkeys(result.scan for result in bench.results))
    for scan, views in dict.fromkeys((result.scan, result.views) for result in bench.finished):
        columns = [_column(bench, row) for row in bench.finished if (row.scan, row.views) == (scan, views)]
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", scan)[-60:].strip("-")
        names.append(f"slices-{scans.index(scan) + 1}-{stem}-{views}.png")
        pictures.side_by_side(results.describe(scan, views), columns).save(stage / names[-1])
    return names


def save(bench: Bench, clock: str, asked: dict[str, Any]) -> None:
    """Write the tables and pictures, and remove the pictures of an earlier summary that this one lacks."""
    try:
        earlier = _listed(bench.folder)
    except XctError:
        earlier = []
    with staged(bench.folder, last=RECORD) as stage:
        drawn = _draw(bench, clock, stage)
        (stage / CSV).write_text(tables.as_csv(bench), "utf-8")
        (stage / MARKDOWN).write_text(tables.as_markdown(bench, drawn), "utf-8")
        written = [CSV, MARKDOWN, *drawn]
        results.write(stage / RECORD, {**asked, "results": [asdict(row) for row in bench.results], "files": written})
    for path in files_in(bench.folder):
        if path.name in earlier and path.name not in (RECORD, *written):
            path.unlink()
