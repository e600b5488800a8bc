"""A bench's tables. Labels, names and messages stay text in each."""

import csv
import re
from collections.abc import Iterable, Iterator
from io import StringIO

from xct.benchmark.results import SCORES, TIMES, Bench, Section

TITLES = {
    "psnr": "PSNR",
    "ssim": "SSIM",
    "unused_view_psnr": "Unused PSNR",
    "unused_view_ssim": "Unused SSIM",
    "rendered_psnr": "Rendered PSNR",
    "rendered_ssim": "Rendered SSIM",
    "seconds": "Seconds",
    "cpu_seconds": "CPU seconds",
}
_PAIRS = {
    "The volume: PSNR in dB / SSIM": SCORES[:2],
    "Unused views, projected from the volume: PSNR in dB / SSIM": SCORES[2:4],
    "Unused views, rendered by the method's own model: PSNR in dB / SSIM": SCORES[4:],
    "Seconds / CPU seconds": TIMES,
}


def printable(text: str) -> str:
    """On one line, with nothing that a terminal would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def figure(key: str, value: float) -> str:
    if key in TIMES:
        return f"{value:.{3 if value < 0.1 else 2 if value < 10 else 1 if value < 100 else 0}f}"
    return f"{value:.{3 if key.endswith('ssim') else 2}f}"


def cells(mean: dict[str, float] | str, keys: Iterable[str]) -> list[str]:
    if isinstance(mean, str):
        return [mean]
    return [figure(key, mean[key]) if key in mean else "" for key in keys]


def _inert(value: object) -> object:
    """A spreadsheet takes a cell that starts with one of these for a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def as_csv(bench: Bench) -> str:
    """A line for each trial."""
    file, last = StringIO(), ("device", "threads", "folder", "message")
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow(["scan", "views", "label", "method", "status", *SCORES, *TIMES, *last])
    for row in bench.results:
        first = row.scan, row.views or row.asked, row.label, row.method, "done" if row.figures else row.status
        figures = [row.figures.get(key) for key in (*SCORES, *TIMES)]
        writer.writerow(map(_inert, [*first, *figures, *(getattr(row, key) for key in last)]))
    return file.getvalue()


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_{}\[\]<>#|!~&$@^]|:(?=\S)|(?<=www)\.", r"\\\g<0>", printable(text), flags=re.IGNORECASE)


def _wide(section: Section) -> Iterator[str]:
    """For each pair of figures, a table with a row for each method and a column for each number of views."""
    columns = list(section.means.values())
    for title, keys in _PAIRS.items():
        if keys[0] in section.figures:
            rows = [
                [_escaped(label), *(" / ".join(filter(None, cells(column[label], keys))) for column in columns)]
                for label in columns[0]
            ]
            lines = [["Method", *section.means], ["---", *["---:"] * len(columns)], *rows]
            yield title
            yield "\n".join(f"| {' | '.join(line)} |" for line in lines)


def as_markdown(bench: Bench, pictures: Iterable[str]) -> str:
    parts = ["# Bench"]
    for section in bench.sections():
        parts += [f"## {_escaped(section.title)}", *_wide(section)]
    parts += map(_escaped, bench.notes())
    return "\n\n".join([*parts, *(f"![]({name})" for name in pictures)]) + "\n"
