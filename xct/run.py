"""A finished reconstruction, and the folder that stores it."""

import json
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image
from safetensors.numpy import save

from xct.errors import XctError, check_format, reading
from xct.io import nrrd
from xct.io.whole import check_writable, staged
from xct.volume import Volume

FORMAT_VERSION = 1
RECORD = "run.json"
_PATTERNS = (RECORD, "volume.nrrd", "volume-*.nrrd", "preview.png", "recipe.toml", "model.safetensors")


@dataclass
class Run:
    """What `xct.recon` returns.

    Attributes:
        record: The content of `run.json`.
        recipe: The text of `recipe.toml`.
        model: The arrays of `model.safetensors`, if the method has a model.
        stages: Earlier volumes that the method kept, by name.
        folder: Where it was last saved.
    """

    volume: Volume
    record: dict[str, Any]
    recipe: str
    preview: Image
    model: dict[str, np.ndarray]
    stages: dict[str, np.ndarray]
    folder: Path | None = None

    @property
    def scores(self) -> dict[str, float]:
        return self.record["scores"]

    @property
    def interrupted(self) -> bool:
        return self.record["interrupted"]

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        folder = Path(folder)
        check_free(folder, overwrite)
        earlier = _files_of(folder)
        with staged(folder, last=RECORD) as stage:
            nrrd.write(stage / "volume.nrrd", self.volume)
            for name, values in self.stages.items():
                nrrd.write(stage / f"volume-{name}.nrrd", replace(self.volume, values=values))
            if self.model:
                metadata = {"format_version": str(FORMAT_VERSION), "method": self.record["method"]}
                (stage / "model.safetensors").write_bytes(save(self.model, metadata))
            self.preview.save(stage / "preview.png")
            (stage / "recipe.toml").write_text(self.recipe, "utf-8")
            written = sorted(path.name for path in stage.iterdir())
            record = {"format_version": FORMAT_VERSION, **self.record, "files": written}
            (stage / RECORD).write_text(json.dumps(record, indent=2) + "\n")
        for path in earlier:
            if path.name not in written:
                path.unlink()
        self.folder = folder


def read_record(folder: Path) -> dict[str, Any]:
    with reading(folder / RECORD, "a run's record"):
        record = json.loads((folder / RECORD).read_bytes())
        check_format(record["format_version"], FORMAT_VERSION, folder / RECORD)
        return record


def files_in(folder: Path) -> list[Path]:
    """The files in a folder that saving a run there could replace."""
    return [path for pattern in _PATTERNS for path in folder.glob(pattern)]


def _files_of(folder: Path) -> list[Path]:
    """The files that the run in a folder wrote. The user's own files there are not among them."""
    try:
        listed = read_record(folder).get("files", [])
    except XctError:
        return []
    return [path for path in files_in(folder) if path.name in listed]


def check_free(folder: Path, overwrite: bool, needed: float = 0) -> None:
    """Raise unless a run can be saved there without unasked loss."""
    check_writable(folder, needed)
    if not overwrite and (present := files_in(folder)):
        raise XctError(f"{folder} already holds {present[0].name}. Choose another folder with -o, or pass --overwrite.")


def fresh_folder(stem: Path) -> Path:
    """`stem`, or else the first of `stem-2`, `stem-3`, ... that does not exist."""
    candidates = (stem.with_name(f"{stem.name}-{n}") if n > 1 else stem for n in count(1))
    return next(path for path in candidates if not path.exists())
