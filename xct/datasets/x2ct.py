"""The cases of X2CT: an HDF5 file with a volume `ct`, and perhaps its radiographs `xray1` and `xray2`."""

from dataclasses import dataclass
from itertools import permutations, product, starmap
from pathlib import Path

import numpy as np
import torch

from xct import memory
from xct.datasets.perturb import misalign
from xct.datasets.splits import Case
from xct.errors import XctError, reading
from xct.ops.resize import resize_volume
from xct.volume import Grid, Volume

_SIDE = 320.0  # mm, by the published recipe. The files hold no spacing.
_WATER = 1000  # air is 0
_VIEWS = ("xray1", "xray2")
_COMPARED = 8  # cases
_ZOOMS = 1.08 ** torch.arange(-5, 5)  # the pictures' field of view is not recorded either


@dataclass(frozen=True)
class Layout:
    """Which of the array's axes are x, y and z, whether z runs down, and whether each radiograph is mirrored."""

    axes: tuple[int, ...] = (2, 1, 0)
    runs_down: bool = True
    mirrored: tuple[bool, ...] = (False, False)

    def apply(self, values: np.ndarray, pictures: list[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        values = values.transpose(self.axes)
        turned = [np.fliplr(one) if flip else one for one, flip in zip(pictures, self.mirrored, strict=False)]
        return np.flip(values, 2) if self.runs_down else values, turned


def holds(path: Path) -> bool:
    if path.suffix.lower() not in (".h5", ".hdf5"):
        return False
    import h5py

    with reading(path, "an HDF5 file"), h5py.File(path) as file:
        return "ct" in file


def _arrays(path: Path) -> tuple[np.ndarray, list[np.ndarray]]:
    import h5py

    with reading(path, "an X2CT case"), h5py.File(path) as file:
        memory.require(16 * file["ct"].size, f"Reading {path}", "Shrink it first.")
        values = file["ct"][()].astype(np.float32)
        pictures = [np.squeeze(file[key][()]).astype(np.float32) for key in _VIEWS if key in file and _VIEWS[0] in file]
    if [array.ndim for array in (values, *pictures)] != [3] + [2] * len(pictures) or not np.isfinite(values).all():
        raise XctError(
            f"{path} is no X2CT case. Store finite values: a 3D array as ct, and 2D ones as xray1 and xray2."
        )
    return values, pictures


def _small(array: np.ndarray) -> np.ndarray:
    shape = (1, 32, 32) if array.ndim == 2 else (32, 32, 32)
    return resize_volume(torch.from_numpy(array).reshape(-1, *array.shape[-2:]), shape).squeeze().numpy()


def find_layout(paths: list[Path]) -> Layout:
    """The files do not say how they lie. This is the layout in which sums through some volumes match their pictures."""
    sample = [(_small(values), [*map(_small, shown)]) for values, shown in map(_arrays, paths[:_COMPARED]) if shown]
    if not sample:
        return Layout()

    def likeness(layout: Layout) -> float:
        pairs = [
            (values.sum(axis).T[::-1], picture)
            for values, pictures in (layout.apply(*case) for case in sample)
            for axis, picture in zip((1, 0), pictures, strict=False)
        ]
        sums, pictures = (torch.from_numpy(np.stack(images)) for images in zip(*pairs, strict=True))
        zoomed = misalign(sums.expand(len(_ZOOMS), *sums.shape), zoom=_ZOOMS[:, None])
        a, b = (images.flatten(-2) - images.mean((-2, -1))[..., None] for images in (zoomed, pictures))
        return float(torch.cosine_similarity(a, b, dim=-1).mean(1).max())

    both = (False, True)
    best = max(starmap(Layout, product(permutations((2, 1, 0)), both, product(both, both))), key=likeness)
    if likeness(best) < 0.5:
        raise XctError(
            f"The radiographs in {paths[0]} and its neighbours do not look like their volumes. Store them upright with "
            "dense matter bright, or remove them to have views simulated."
        )
    return best


def read(path: Path, layout: Layout) -> Case:
    """The volume is in Hounsfield units."""
    values, pictures = layout.apply(*_arrays(path))
    offset = 0 if np.mean(values < -_WATER / 2) > 0.01 else _WATER
    return Case(Volume(values - offset, Grid(values.shape, _SIDE / max(values.shape))), pictures)
