"""Divides cases into training, validation and test sets."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from xct.errors import XctError
from xct.volume import Volume

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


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
    def lot(self) -> float:
        """A number in [0, 1) that depends on the name alone."""
        return int.from_bytes(hashlib.sha256(self.name.encode(errors="replace")).digest()[:6]) / 2**48


def divide(entries: list[Entry], limit: int | None = None) -> dict[Split, list[Entry]]:
    """Keep the splits that are given, and draw the others by name: a tenth each for validation and test.

    Each split is in the order of its lots. One that would be empty takes the highest lot below it, so adding cases
    never moves a training case into another split.
    """
    drawn = [split for split in SPLITS[1:] if all(entry.split != split for entry in entries)]
    splits: dict[Split, list[Entry]] = {split: [] for split in SPLITS}
    free = []
    for entry in sorted(entries, key=lambda entry: (entry.lot, entry.name)):
        (free if entry.split in (None, "train") else splits[entry.split]).append(entry)  # type: ignore[index]
    for tenths, split in enumerate(reversed(drawn), 1):
        count = max(sum(entry.lot >= 1 - tenths / 10 for entry in free), 1)
        free, splits[split] = free[:-count], free[-count:]
    splits["train"] = free
    if not free:
        raise XctError(
            f"Of {len(entries)} case{'s' * (len(entries) != 1)}, none is left to train on. "
            "Give at least one each for training, validation and test."
        )
    if limit and limit < len(entries):
        for split in SPLITS[1:]:
            splits[split] = splits[split][: max((limit - 1) * len(splits[split]) // len(entries), 1)]
        splits["train"] = free[: max(limit - len(splits["val"]) - len(splits["test"]), 1)]
    return splits
