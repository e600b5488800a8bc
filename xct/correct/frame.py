"""Narrows a scan to one slice or a region, for a quick look."""

import re
from dataclasses import replace

from xct.errors import XctError
from xct.scan import Scan
from xct.settings.alignment import AlignSettings
from xct.volume import Grid


def _index(text: str, count: int, option: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,9})|(\d{1,3}(?:\.\d+)?) ?%", text.strip())):
        raise XctError(f"{option} holds {text!r}. Give a voxel's index from 0, such as 120, or a share, such as 50%.")
    return int(match[1]) if match[1] else int(float(match[2]) * count / 100)


def _spans(part: list[range]) -> str:
    return ", ".join(f"{name} {span.start}:{span.stop}" for name, span in zip("xyz", part, strict=True))


def _inside(part: list[range], grid: Grid) -> list[range]:
    if not all(span and span.stop <= count for span, count in zip(part, grid.shape, strict=True)):
        raise XctError(f"The part {_spans(part)} is empty or reaches outside the grid of {grid}. Choose one inside it.")
    return part


def box(region: str, grid: Grid) -> list[range]:
    """The indices along x, y and z that a region such as "40:200,25%:75%,:" names."""
    ranges = [part.split(":") for part in region.split(",")]
    if [len(ends) for ends in ranges] != [2, 2, 2]:
        raise XctError(f"--region {region} is not three ranges for x, y and z. Write it as 40:200,25%:75%,:")
    part = [
        range(_index(first.strip() or "0", count, "--region"), _index(last.strip() or "100%", count, "--region"))
        for (first, last), count in zip(ranges, grid.shape, strict=True)
    ]
    return _inside(part, grid)


def _layer(text: str, grid: Grid) -> list[range]:
    index = _index(text, grid.shape[2], "--slice")
    index -= index == grid.shape[2] and "%" in text
    return _inside([range(grid.shape[0]), range(grid.shape[1]), range(index, index + 1)], grid)


def framed(scan: Scan, settings: AlignSettings) -> Scan:
    """The scan on the slice or region that was asked for, with only the rows that see it."""
    if settings.slice is not None:
        kept = _layer(settings.slice, scan.grid)
    elif settings.region is not None:
        kept = box(settings.region, scan.grid)
    else:
        return scan
    grid, reference = scan.grid.window(kept), scan.reference
    if reference:
        values = reference.values[tuple(slice(span.start, span.stop) for span in kept)]
        reference = replace(reference, values=values, grid=grid, peak=reference.full_scale)
    part = scan.facing(grid)
    return scan.but(
        f"Kept only {_spans(kept)} of the grid of {scan.grid}.",
        projections=part.projections,
        geometry=part.geometry,
        grid=grid,
        whole=scan.whole or scan.grid,
        reference=reference,
        unused=scan.unused.facing(grid) if scan.unused and scan.unused.geometry.sees(grid) else None,
    )
