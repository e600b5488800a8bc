"""Finds the cases that DATA names."""

from pathlib import Path

from xct.datasets import generators, medmnist
from xct.datasets.settings import DataSettings
from xct.datasets.splits import Entry

DEFAULT = "phantom:torsos"
_PHANTOMS = 1000


def entries(source: str | Path, settings: DataSettings) -> list[Entry]:
    kind, _, name = str(source).partition(":")
    path = Path(source).expanduser()
    if kind == "phantom" and not path.exists():
        return generators.entries(name or "torsos", settings.size, settings.cases or _PHANTOMS, settings.seed)
    return medmnist.entries(path)
