"""Files that list the angle of each view: bare numbers, or a column of a motor's log."""

import re
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from xct.errors import XctError
from xct.io import text
from xct.units.angles import stated_unit, states_turns

_HEADING_LINES = 20  # at the top of a table, in which its headings are sought
_SEPARATORS = "\t;,"
_SPACES = re.compile(r"\s+(?![\s(\[])")  # between headings. A unit in brackets stays with its own.
_WORDS = re.compile(r"[^\W\d_]{3}|[°º]")  # three letters, or a degree sign

_ANGLE = re.compile(r"\s*(angle|theta)", re.IGNORECASE)
_LIKE_AN_ANGLE = re.compile(
    r"angle|theta|omega|(?<![a-z])(rot|phi|tilt|pos|deg|rad|revs?\b|revolution|turns)|[°º]", re.IGNORECASE
)
_NO_ANGLE = re.compile(r"time|speed|/s|temp|current", re.IGNORECASE)
_INDEX = re.compile(r"(i|idx|index|n|no|nr|num|number|frame|view|proj|projection|image|step)\b", re.IGNORECASE)
_TIME = re.compile(r"time(?!.*exp)|date|started", re.IGNORECASE)
_SAME_ANGLES = 0.01  # of their range, by which a motor's set and actual angles may differ


class _Column(NamedTuple):
    heading: str
    values: np.ndarray


class _Log(NamedTuple):
    """A table with headings, whose cells may be text. `angle_column` indexes the one that holds the angles."""

    headings: list[str]
    rows: list[list[str]]
    angle_column: int

    def cells(self, column: int) -> list[str]:
        return [row[column].strip() if column < len(row) else "" for row in self.rows]


def read_angles_with_unit(path: Path, files: Sequence[Path], unit: str | None) -> tuple[np.ndarray, str | None]:
    """The angles of these images, and "degrees" or "radians" if `unit` or the file states it. Turns become degrees."""
    named = read_angles_of_files(path, files)
    values = read_angles(path) if named is None else named
    label = read_angle_label(path)
    if not unit and states_turns(label):
        return 360 * values, "degrees"
    return values, unit or stated_unit(label) or stated_unit(path.stem)


def read_angles_of_files(path: Path, files: Sequence[Path]) -> np.ndarray | None:
    """The angle of each image file, if the table names them. Its rows may be in any order, and list others too."""
    log = _find_log(path)
    if log is None or len(files) < 2:
        return None
    stems = [file.stem.lower() for file in files]
    for column in range(len(log.headings)):
        names = [_stem_in_cell(cell) for cell in log.cells(column)]
        if set(names).isdisjoint(stems) or all(text.parse_number(cell) is not None for cell in log.cells(column)):
            continue
        rows = dict(zip(names, log.rows, strict=True))  # of an image that was taken twice, the file holds the last
        if absent := [file for file, stem in zip(files, stems, strict=True) if stem not in rows]:
            raise XctError(f"{path} names the images, but not {absent[0].name}. List its angle, or move it away.")
        return _parse_angles(path, log._replace(rows=[rows[stem] for stem in stems]))
    return None


def _stem_in_cell(cell: str) -> str:
    return re.sub(r"\.tiff?$", "", PureWindowsPath(cell).name.lower())


def read_angles(path: Path) -> np.ndarray:
    """The column headed as angles; or else the only row, the only column, or the column after the views' numbers."""
    if log := _find_log(path):
        columns = [log.cells(column) for column in range(len(log.headings))]
        return _parse_angles(path, log)[_order_of_views(log.headings, columns)]
    if column := _choose_among_numbers(path):
        return column.values
    rows = text.read_table(path)
    if 1 in rows.shape:
        return rows.ravel()
    if not text.has_index_column(rows):
        raise XctError(f"{path} has {rows.shape[1]} columns. Give the angles alone, or after the views' numbers.")
    return rows[:, 1]


def read_angle_label(path: Path) -> str:
    """What a file says of its angles: their column's heading, or else its lines of words, comments included."""
    if text.is_npy(path):
        return ""
    if log := _find_log(path):
        return log.headings[log.angle_column]
    if column := _choose_among_numbers(path):
        return column.heading
    return "\n".join(line for line in text.read_text(path).splitlines() if _WORDS.search(line))


def _find_log(path: Path) -> _Log | None:
    """A delimited table in which only one column is headed "angle" or "theta"."""
    lines = [] if text.is_npy(path) else text.read_table_lines(path)
    for at in reversed(range(min(len(lines) - 1, _HEADING_LINES))):  # the headings nearest to the numbers count
        separator = next((mark for mark in _SEPARATORS if mark in lines[at]), None)
        if separator is None or separator not in lines[at + 1]:
            continue
        headings = lines[at].split(separator)
        columns = [column for column, heading in enumerate(headings) if _ANGLE.match(heading)]
        is_title = columns == [0] and not "".join(headings[1:]).strip()  # which a spreadsheet padded
        if len(columns) == 1 and not is_title:
            return _Log(headings, [line.split(separator) for line in lines[at + 1 :]], columns[0])
    return None


def _parse_angles(path: Path, log: _Log) -> np.ndarray:
    angles = []
    for view, cell in enumerate(log.cells(log.angle_column), 1):
        angle = text.parse_number(cell)
        if angle is None:
            raise XctError(f"Angle {view} in {path} is {cell!r}. Write a number for every view.")
        angles.append(angle)
    return np.array(angles)


def _order_of_views(headings: list[str], columns: list[list[str]]) -> np.ndarray:
    """The rows of a table that may have been sorted, in the order of their view numbers, or else of their times."""
    rows = np.arange(len(columns[0]))
    for heading, cells in zip(headings, columns, strict=True):
        numbers = np.array(list(map(text.parse_number, cells)), float)
        if _INDEX.match(heading.strip()) and (np.diff(np.sort(numbers)) == 1).all():
            return np.argsort(numbers)
    for heading, cells in zip(headings, columns, strict=True):
        times = [list(map(float, re.findall(r"\d+(?:\.\d+)?", cell))) for cell in cells]
        if _TIME.search(heading) and times[0] > times[-1] and times == sorted(times, reverse=True):
            return rows[::-1]
    return rows


def _choose_among_numbers(path: Path) -> _Column | None:
    """In a table of numbers with a choice of columns, the one that varies and is headed like an angle."""
    rows = text.read_table(path)
    first = int(text.has_index_column(rows))
    if text.is_npy(path) or len(rows) < 2 or rows.shape[1] < 2:
        return None
    headings = _read_headings(path, rows.shape[1], has_index=bool(first))
    if headings:
        rows = rows[_order_of_views(headings, rows.T.astype(str).tolist())]
    columns = [_Column(heading, values) for heading, values in zip(headings, rows.T, strict=False)][first:]
    likely = [
        column
        for column in columns
        if np.ptp(column.values) and _LIKE_AN_ANGLE.search(column.heading) and not _NO_ANGLE.search(column.heading)
    ]
    values = np.array([column.values for column in likely])
    if len(columns) == len(likely) == 1:  # there is no choice, and a comment may state the unit
        return None
    if likely and np.ptp(values, axis=0).max() <= _SAME_ANGLES * np.ptp(values):
        return likely[-1]
    if likely or (columns and _NO_ANGLE.search(columns[0].heading)):
        raise XctError(f"It is not clear which column of {path} holds the angles. Head that one alone 'angle'.")
    return None


def _read_headings(path: Path, count: int, has_index: bool) -> list[str]:
    """Those of the last line of words above a table, which may be a comment. Empty unless each column has one."""
    lines = [line for line in text.read_text(path).splitlines()[:_HEADING_LINES] if _WORDS.search(line)]
    line = lines[-1].lstrip("#% ").rstrip(text.PADDING) if lines else ""
    if any(mark in line for mark in _SEPARATORS):
        headings = re.split(f"[{_SEPARATORS}]", line)
    else:
        headings = _SPACES.split(line)
        if has_index and not _INDEX.match(headings[0]):  # a title, with as many words by chance
            return []
    return headings if len(headings) == count else []
