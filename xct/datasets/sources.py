"""Finds the cases that DATA names."""

from pathlib import Path

from xct.datasets import folders, generators, medmnist
from xct.datasets.settings import DataSettings
from xct.datasets.splits import Entry
from xct.errors import XctError

DEFAULT = "phantom:torsos"
_PHANTOMS = 1000


def entries(source: str | Path, settings: DataSettings) -> list[Entry]:
    kind, _, name = str(source).partition(":")
    path = Path(source).expanduser()
    if kind == "phantom" and not path.exists():
        return generators.entries(name or "torsos", settings.size, settings.cases or _PHANTOMS, settings.seed)
    if not path.exists():
        raise XctError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        return folders.entries(path)
    if medmnist.is_medmnist(path):
        return medmnist.entries(path)
    raise XctError(f"{path} is not a set of cases. Give a folder of volumes, or a MedMNIST file with train_images.")
