"""From DATA to prepared cases. Nothing depends on a global random state, so every process of a run gets the same."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from xct import memory
from xct.datasets import sources, window
from xct.datasets.cases import Cases, Dataset, Store
from xct.datasets.preparation import Preparation
from xct.datasets.settings import DataSettings
from xct.datasets.splits import SPLITS, Entry, Split, divide, limited
from xct.errors import XctError
from xct.progress import Progress

_SURVEYED = 32  # training cases that choose the window
_Remarks = defaultdict[str, list[str]]  # the cases that each applies to


def _read(entries: list[Entry], size: int, progress: Progress) -> Iterator[window.Cubed]:
    for index in progress.steps("Preparing cases", len(entries)):
        yield window.cubed(entries[index], size)
    if progress.stopped:
        raise KeyboardInterrupt


def _store(case: window.Cubed, preparation: Preparation, store: Store, remarks: _Remarks) -> bool:
    volume, losses = window.windowed(case, preparation)
    if not volume.max() > 0:
        remarks["Left out as empty on this grid"].append(case.name)
        return False
    for loss in losses:
        remarks[loss].append(case.name)
    if len(case.pictures) >= (count := len(preparation.angles)):
        views = preparation.views_of_pictures(case.pictures[:count], invert=False)
    else:
        views = preparation.views_of_volumes(volume[None])[0]
    store.add(case.name, case.side, volume, views)
    return True


def _drop_copies(rows: dict[Split, list[int]], store: Store, remarks: _Remarks) -> str:
    """Leave a volume in only the last split that has it. Returns a digest of what remains before the test split."""
    owners: dict[bytes, Split] = {}
    for split in reversed(SPLITS):
        for row in rows[split].copy():
            if owners.setdefault(hashlib.sha256(store.volumes[row].tobytes()).digest(), split) != split:
                rows[split].remove(row)
                remarks["Left out as copies of a validation or test case"].append(store.names[row])
    kept = (split.encode() + digest for digest, split in owners.items() if split != "test")
    return hashlib.sha256(b"".join(kept)).hexdigest()[:16]


def load(
    source: str | Path | None = None,
    settings: DataSettings | None = None,
    progress: Progress | None = None,
    preparation: Preparation | None = None,
) -> Dataset:
    """Read, check and prepare every case.

    Args:
        source: A folder of cases, a MedMNIST file, `phantom:bags`, or `phantom:torsos`, which is the default.
        preparation: A trained model's. It overrules the settings, but for `cases` and `seed`.
    """
    source, settings, progress = source or sources.DEFAULT, settings or DataSettings(), progress or Progress()
    size, remarks = (preparation or settings).size, _Remarks(list)
    entries = sources.entries(source, settings.model_copy(update={"size": size}))
    splits = divide(entries)
    for name in sorted({entry.name for entry in entries} - {entry.name for entry in chain(*splits.values())}):
        remarks["Left out, as the same patient is in the validation or test split"].append(name)
    splits = limited(splits, settings.cases)

    order = [split for split in SPLITS for _ in splits[split]]
    cases = _read([entry for split in SPLITS for entry in splits[split]], size, progress)
    if not preparation:
        count = min(_SURVEYED, len(splits["train"]))
        memory.require(4 * (count + 8) * size**3, f"Preparing cases of {size}³ voxels", "Choose a smaller size.")
        sample = list(islice(cases, count))
        preparation, cases = window.choose(sample, settings), chain(sample, cases)
    store, rows = Store(len(order), preparation), {split: list[int]() for split in SPLITS}
    for split, case in zip(order, cases, strict=True):
        if _store(case, preparation, store, remarks):
            rows[split].append(len(store.names) - 1)
    fingerprint = _drop_copies(rows, store, remarks)

    notes = tuple(
        f"{remark}: {', '.join(names[:3])}" + (f" and {len(names) - 3} more." if len(names) > 3 else ".")
        for remark, names in remarks.items()
    )
    if not all(rows.values()):
        raise XctError(" ".join([f"{source} has too few distinct cases for three splits.", *notes, "Add more."]))
    for note in notes:
        progress.note(note)
    train, val, test = (Cases(preparation, store, np.array(rows[split])) for split in SPLITS)
    return Dataset(train, val, test, preparation, fingerprint, notes)
