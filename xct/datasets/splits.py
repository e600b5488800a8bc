"""Divides cases into training, validation and test sets."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from xct.errors import XctError
from xct.volume import Volume

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
_PATIENT = re.compile(r"(?<![a-z])(lidc-idri-\d+|sub-[a-z]*\d[a-z\d]*|(patient|subject)[-_ ]?\d+)")


@dataclass(frozen=True)
class Case:
    """A volume in 1/mm or Hounsfield units, and its own radiographs [row, col] if it has any."""

    volume: Volume
    pictures: list[np.ndarray] = field(default_factory=list)


@dataclass(frozen=True)
class Entry:
    """A case that has not been read yet. `split` is the one that its files give it."""

    name: str
    read: Callable[[], Case]
    split: Split | None = None

    @property
    def patient(self) -> str:
        """The part of the name that several scans of one person share, or else all of it."""
        return found[0] if (found := _PATIENT.search(self.name.lower())) else self.name

    @property
    def lot(self) -> float:
        """A number in [0, 1) that depends on the patient alone."""
        return int.from_bytes(hashlib.sha256(self.patient.encode(errors="replace")).digest()[:6]) / 2**48


def divide(entries: list[Entry]) -> dict[Split, list[Entry]]:
    """Keep the splits that are given, and draw the others by lot: a tenth each for validation and test.

    A split that would be empty takes the highest lot below it, so adding cases never moves a training case into
    another split. Each is in the order of its lots. Training leaves out patients who are given another split too.
    """
    entries = sorted(entries, key=lambda entry: (entry.lot, entry.name))
    splits = {split: [entry for entry in entries if entry.split == split] for split in SPLITS}
    held = {entry.patient for entry in splits["val"] + splits["test"]}
    free = [entry for entry in entries if entry.patient not in held]
    for tenths, split in enumerate([split for split in SPLITS[:0:-1] if not splits[split]], 1):
        least = min(1 - tenths / 10, free[-1].lot if free else 1)
        splits[split] = [entry for entry in free if entry.lot >= least]
        free = free[: len(free) - len(splits[split])]
    if not free:
        raise XctError(
            f"Of {len(entries)} case{'s' * (len(entries) != 1)}, none is left to train on. "
            "Give different patients or objects for training, validation and test."
        )
    return splits | {"train": free}


def limited(splits: dict[Split, list[Entry]], count: int | None) -> dict[Split, list[Entry]]:
    """The first cases of each split, in proportion: `count` in all, which is at least 3."""
    total = sum(map(len, splits.values()))
    if count is None or count >= total:
        return splits
    kept = {split: splits[split][: 1 + (count - 3) * len(splits[split]) // total] for split in SPLITS}
    return kept | {"train": splits["train"][: count - len(kept["val"]) - len(kept["test"])]}
