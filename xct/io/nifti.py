"""NIfTI volumes."""

from pathlib import Path
from typing import Any

import numpy as np

from xct.errors import reading
from xct.io.placed import check_size, placed
from xct.volume import Volume

_MILLIMETRES = {"meter": 1e3, "micron": 1e-3}


def read(path: Path) -> Volume:
    import nibabel

    with reading(path, "a NIfTI volume"):
        image: Any = nibabel.load(path)
        check_size(path, image.shape)
        unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
        ras_to_lps = np.diag([-unit, -unit, unit, 1])
        return placed(path, np.asarray(image.dataobj), ras_to_lps @ image.affine)
