"""Bare NumPy volumes, [x, y, z]."""

from pathlib import Path

import numpy as np

from xct.errors import reading
from xct.io.placed import check_size, placed
from xct.volume import Volume


def read(path: Path) -> Volume:
    """Voxels are taken to be 1 mm. Values up to about 1 are scored with a peak of 1, as the R² benchmark's are."""
    with reading(path, "a NumPy array"):
        mapped = np.load(path, mmap_mode="r")
        check_size(path, mapped.shape)
        values = np.array(mapped)
        return placed(path, values, np.eye(4), 1.0 if 0.25 < values.max() < 4 else None)
