"""Opens what the user exports, without reading it whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from xct import field, registry
from xct import run as runs
from xct.errors import XctError, reading
from xct.io import nrrd, volumes
from xct.io.placed import Planes
from xct.volume import Grid, Volume

Source = str | Path | runs.Run | Volume
_MODEL = "model.safetensors"


@dataclass(frozen=True)
class Opened:
    """A volume. For a run, also its record, any Gaussians, and whether the volume was refined after them."""

    planes: Planes
    record: dict[str, Any]
    gaussians: field.Field | None = None
    is_refined: bool = False


def _field(record: dict[str, Any], model: dict[str, np.ndarray]) -> field.Field | None:
    """A run whose plugin is not installed still has its volume."""
    spec = next((method.spec for method in registry.methods() if method.name == record["method"]), None)
    return spec and field.of(spec, model)


@contextmanager
def open_source(source: Source, with_model: bool) -> Iterator[Opened]:
    if isinstance(source, Volume):
        yield Opened(Planes.of(source), {})
    elif isinstance(source, runs.Run):
        found = _field(source.record, source.model) if with_model else None
        yield Opened(Planes.of(source.volume), source.record, found, "gaussians" in source.stages)
    elif not isinstance(source, str | Path):
        raise XctError(f"The input is a {type(source).__name__}. Give a path, an xct.Run or an xct.Volume.")
    elif ((path := Path(source).expanduser()) / runs.RECORD).exists():
        record = runs.read_record(path)
        with nrrd.opened(path / "volume.nrrd") as planes:
            with reading(path, "a run"):
                grid, files = Grid(**record["grid"]), record.get("files") or [file.name for file in path.iterdir()]
                found = _field(record, load_file(path / _MODEL)) if with_model and _MODEL in files else None
            if grid.shape != planes.grid.shape:
                raise XctError(f"{path / 'volume.nrrd'} is not on the grid of its run. Export that file itself.")
            planes = replace(planes, grid=grid, placement=planes.affine @ np.linalg.inv(grid.affine))
            yield Opened(planes, record, found, "volume-gaussians.nrrd" in files)
    else:
        record = runs.read_record(path.parent) if (path.parent / runs.RECORD).exists() else {}
        with volumes.opened(path / "volume.nrrd" if (path / "volume.nrrd").exists() else path) as planes:
            yield Opened(planes, record if path.name in record.get("files", ()) else {})
