"""A scan's views at the low resolution at which its flaws are measured."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, max_pool2d

from xct.geometry import Geometry
from xct.ops.resize import resize_volume
from xct.preprocess.calibration.flaws import Flaws
from xct.scan import Scan

_FEWEST_ROWS = 4
_AIR = 0.02  # of the highest line integral
_EMPTY = 0.005  # likewise. A holder of foam reads more.
_OVERSAMPLING = 4  # Hardening is not linear, so it is corrected before the last of the binning.


class CoarseViews:
    """Views of at most `columns` columns.

    Attributes:
        stated: The scan's own geometry.
        images: Its line integrals, at a few times the coarse resolution.
        shape: The rows and columns of a coarse view.
        pixel: The width and height of a coarse pixel, in the scan's.
    """

    def __init__(self, scan: Scan, columns: int) -> None:
        self.stated = scan.geometry
        views, rows, cols = self.stated.shape
        columns = min(columns, cols)
        self.shape = (min(max(round(rows * columns / cols), _FEWEST_ROWS), rows), columns)
        self.pixel = np.array([cols, rows]) / self.shape[::-1]
        oversampled = np.minimum(np.multiply(self.shape, _OVERSAMPLING), (rows, cols))
        self.images = resize_volume(torch.from_numpy(scan.projections), (views, *oversampled))

    def geometry(self, flaws: Flaws) -> Geometry:
        return flaws.corrected_geometry(self.stated).resized(*self.shape)

    def corrected(self, flaws: Flaws) -> Tensor:
        """`images`, without the flaws."""
        return flaws.linearise(self.aligned(flaws))

    def aligned(self, flaws: Flaws) -> Tensor:
        return flaws.align(self.images, self.stated, sharp=False)

    def shrink(self, images: Tensor) -> Tensor:
        """To the coarse resolution."""
        return resize_volume(images.contiguous(), (len(images), *self.shape), sharp=True)

    def find_air(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Masks of the coarse pixels that lie clear of the object: those that read little, and those that read none."""
        means = adaptive_avg_pool2d(images, self.shape)
        nearby = max_pool2d(means, 3, stride=1, padding=1)
        return nearby < _AIR * means.max(), nearby < _EMPTY * means.max()

    def unevenness(self, images: Tensor, is_air: Tensor) -> Tensor:
        """How far each of those pixels is from the mean of its view's."""
        means = adaptive_avg_pool2d(images, self.shape) * is_air
        levels = means.sum((1, 2), keepdim=True) / is_air.sum((1, 2), keepdim=True).clamp(min=1)
        return (means - levels)[is_air]

    def view_derivatives(self, images: Tensor) -> Tensor:
        """Coarse [view, 4, row, col]: how views change with a shift by a column, by a row, a blur and the air level.

        Nothing corrects the last two. They keep a flicker, and the projector's own blur, from passing for a flaw.
        """
        across = _slope(images, 2, self.stated.cols)
        down = _slope(images, 1, self.stated.rows)
        derivatives = [self.shrink(each) for each in (across, down, _slope(across, 2, self.stated.cols))]
        return torch.stack([*derivatives, torch.ones_like(derivatives[0])], 1)


def _slope(images: Tensor, axis: int, pixels: int) -> Tensor:
    """The change from one pixel to the next, if the axis had that many."""
    count = images.shape[axis]
    if count < 2:
        return torch.zeros_like(images)
    return torch.gradient(images, spacing=pixels / count, dim=axis)[0]
