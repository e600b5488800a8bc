"""Measures the noise in projections."""

import numpy as np

_MEDIAN_OF_NORMAL = 0.6745  # of its absolute value, in standard deviations


def noise_level(images: np.ndarray) -> float:
    """The standard deviation of a pixel behind the object, from second differences along both axes.

    They span two pixels, because detectors blur the noise of neighbours together. A median ignores edges.
    """
    centres = residue = images[:: max(len(images) // 8, 1)]
    for axis in (1, 2):
        if residue.shape[axis] > 8:
            line = residue.swapaxes(0, axis)
            residue = ((line[:-4] - 2 * line[2:-2] + line[4:]) / 6**0.5).swapaxes(0, axis)
            centres = centres.swapaxes(0, axis)[2:-2].swapaxes(0, axis)
    behind = centres > 0.02 * centres.max()
    if residue is centres or not behind.any():
        return 0.0
    # A thin object is all edges, and then the air around it is the better witness.
    return float(min(np.median(np.abs(residue[behind])), 3 * np.median(np.abs(residue)))) / _MEDIAN_OF_NORMAL
