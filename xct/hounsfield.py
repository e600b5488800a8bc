"""Tells Hounsfield units from attenuation, and converts them."""

from dataclasses import replace

import numpy as np

from xct.volume import Volume

WATER = 0.02  # 1/mm, near 60 keV


def is_hounsfield(volume: Volume) -> bool:
    """Air and fat are far below 0 HU, and attenuation never is."""
    return bool(np.mean(volume.values < -50) > 0.001)


def attenuation(volume: Volume) -> Volume:
    """Convert Hounsfield units, and leave anything else alone."""
    if not is_hounsfield(volume):
        return volume
    return replace(volume, values=np.maximum(WATER * (1 + volume.values / 1000), 0), peak=None)
