"""The 3D sets of MedMNIST: an .npz of cubes of bytes, already split."""

from functools import cache, partial
from pathlib import Path

import numpy as np

from xct import memory
from xct.datasets.splits import SPLITS, Case, Entry
from xct.errors import XctError, reading
from xct.volume import Grid, Volume


def is_medmnist(path: Path) -> bool:
    if path.suffix.lower() != ".npz" or not path.is_file():
        return False
    with reading(path, "an .npz file"), np.load(path) as file:
        return "train_images" in file.files


def entries(path: Path) -> list[Entry]:
    """The files hold no units, so voxels are 1 mm, and the byte 255 is 1 /mm."""

    @cache
    def images(split: str) -> np.ndarray:
        with reading(path, "a MedMNIST file"), np.load(path) as file:
            if (key := f"{split}_images") not in file.files:
                return np.empty(0)
            memory.require(file.zip.getinfo(f"{key}.npy").file_size, f"Reading {path}", "Save its cases as files.")
            found = file[key]
        if found.ndim != 4 or min(found.shape[1:]) <= 4:
            raise XctError(f"{key} in {path} has shape {found.shape}, so it holds no volumes. Give one of the 3D sets.")
        return found

    def read(split: str, index: int) -> Case:
        values = images(split)[index]
        return Case(Volume(values / np.float32(255 if values.dtype == np.uint8 else 1), Grid(values.shape)))

    return [
        Entry(f"{split}/{index}", partial(read, split, index), split)
        for split in SPLITS
        for index in range(len(images(split)))
    ]
