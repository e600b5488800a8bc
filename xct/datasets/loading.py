"""From DATA to prepared cases. No step draws a random number, so every process of a run gets the same ones."""

import hashlib
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from xct.api.inputs import attenuation
from xct.datasets import sources
from xct.datasets.cases import Cases, Dataset, Store
from xct.datasets.cube import cube_around, regrid, upright
from xct.datasets.preparation import Preparation
from xct.datasets.settings import DataSettings
from xct.datasets.splits import SPLITS, Entry, Split, divide
from xct.datasets.views import ANGLES
from xct.errors import XctError
from xct.progress import Progress

_SURVEYED = 32  # training cases that choose the window
_CLINICAL = 0.05  # 1/mm: the window of Hounsfield units ends at 1500


@dataclass(frozen=True)
class _Cubed:
    """A case in its cube, still in 1/mm. `peak` is the full scale that its kind of data implies, if any."""

    name: str
    values: Tensor
    side: float
    peak: float | None
    is_binary: bool
    pictures: list[np.ndarray]


def _cubed(entry: Entry, size: int) -> _Cubed:
    case = entry.read()
    converted = attenuation(case.volume)
    volume, top = upright(converted), float(converted.values.max())
    is_binary = converted is case.volume and bool(((volume.values == 0) | (volume.values == top)).all())
    peak = top if is_binary else volume.peak if converted is case.volume else _CLINICAL
    cube = cube_around(volume.grid, size)
    values = regrid(torch.from_numpy(volume.values), volume.grid, cube)
    return _Cubed(entry.name, values, float(cube.size[0]), peak, is_binary, case.pictures)


def _choose(sample: list[_Cubed], settings: DataSettings) -> Preparation:
    """Without a known scale, the window clips no more than a thousandth of the matter in any case of the sample."""
    filled = [case for case in sample if case.values.max() > 0]
    if not filled:
        raise XctError(f"{sample[0].name} and the other training cases are empty. Give volumes with positive values.")
    peaks = [case.peak or float(np.quantile(case.values[case.values > 0], 0.999)) for case in filled]
    return Preparation(
        size=settings.size,
        side=float(np.median([case.side for case in filled])),
        full_scale=settings.full_scale or max(peaks),
        is_binary=2 * sum(case.is_binary for case in filled) > len(filled),
        angles=ANGLES[: settings.views],
        view_size=settings.view_size or settings.size,
        source_distance=settings.source_distance,
    )


def _windowed(case: _Cubed, preparation: Preparation) -> Tensor:
    """Refuses a case that is plainly of another kind than the window was made for."""
    if case.is_binary != preparation.is_binary:
        kinds = ("a grey-level volume", "binary") if preparation.is_binary else ("a binary mask", "grey-level")
        raise XctError(f"{case.name} is {kinds[0]} and the model's cases are {kinds[1]}. Keep one kind in the data.")
    if case.is_binary:
        return (case.values >= 0.4999 * (case.peak or 1)).float()
    top, mass = float(case.values.max()), case.values.clamp_min(0).sum()
    if top < 0.01 * preparation.full_scale or (case.values - preparation.full_scale).relu().sum() > 0.9 * mass:
        raise XctError(
            f"{case.name} reaches {top:.3g} and the window ends at {preparation.full_scale:.3g}. "
            "Store every case in the same unit, and check the setting full_scale."
        )
    return preparation.windowed(case.values)


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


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
    settings, progress = settings or DataSettings(), progress or Progress()
    if preparation:
        settings = settings.model_copy(update={"size": preparation.size})
    splits = divide(sources.entries(source or sources.DEFAULT, settings), settings.cases)
    order = [(split, entry) for split in SPLITS for entry in splits[split]]
    sample = [] if preparation else [_cubed(entry, settings.size) for entry in splits["train"][:_SURVEYED]]
    preparation = preparation or _choose(sample, settings)
    cubed = chain(sample, (_cubed(entry, settings.size) for _, entry in order[len(sample) :]))

    store, remarks = Store(len(order), preparation), dict[str, list[str]]()
    owners: dict[bytes, tuple[Split, list[int]]] = {}
    for done, ((split, _), case) in enumerate(zip(order, cubed, strict=True), 1):
        if progress.stopped:
            raise KeyboardInterrupt
        progress.advance("Preparing cases", done, len(order))
        if not (case.values.max() > 0 and (volume := _windowed(case, preparation)).max() > 0):
            remarks.setdefault("Left out as empty on this grid", []).append(case.name)
            continue
        if not case.is_binary and (volume == 1).sum() > 0.05 * (volume > 0.02).sum():
            remarks.setdefault("The window clips over 5 % of the matter in", []).append(case.name)
        if not 0.5 < case.side / preparation.side < 2:
            remarks.setdefault("Scaled by more than a factor of 2 to fill the cube", []).append(case.name)
        if len(case.pictures) >= len(preparation.angles):
            views = preparation.views_of_pictures(case.pictures[: len(preparation.angles)], invert=False)
        else:
            views = preparation.views_of_volumes(volume[None])[0]
        row = len(store.names)
        store.add(case.name, case.side, volume, views)
        digest = hashlib.sha256(store.volumes[row].tobytes()).digest()
        owner, rows = owners.get(digest, (split, []))
        if owner != split:
            repeats = remarks.setdefault("Left out as copies of a validation or test case", [])
            repeats += [store.names[row] for row in rows]
        owners[digest] = split, [*rows, row] if owner == split else [row]

    kept = [sorted(row for owner, rows in owners.values() if owner == split for row in rows) for split in SPLITS]
    notes = tuple(f"{remark}: {_some(names)}." for remark, names in remarks.items())
    if not all(kept):
        raise XctError(f"{source} has too few distinct cases to fill three splits. {' '.join(notes)} Add more.")
    for note in notes:
        progress.note(note)
    fingerprint = hashlib.sha256(
        b"".join(key + owner.encode() for key, (owner, _) in owners.items() if owner != "test")
    )
    train, val, test = (Cases(preparation, store, np.array(rows)) for rows in kept)
    return Dataset(train, val, test, preparation, fingerprint.hexdigest()[:16], notes)
