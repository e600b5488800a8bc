"""Images that stay on disk until they are asked for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from xct import memory

_GOLDEN_SECTION = 0.618034


@dataclass(frozen=True)
class Frames:
    """A stack of images that is read on demand. Indexing it and mapping it read nothing.

    Attributes:
        shape: (frame, row, col).
        read: Takes rising frame numbers, and yields those images [row, col] in their stored `dtype`.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[np.ndarray], Iterator[np.ndarray]]

    @classmethod
    def of(cls, images: np.ndarray) -> "Frames":
        """Images [frame, row, col] that are in memory already."""
        return cls(images.shape, images.dtype, lambda frames: (images[frame] for frame in frames))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: np.ndarray | slice) -> "Frames":
        numbers = np.arange(len(self))[chosen]
        return replace(self, shape=(len(numbers), *self.shape[1:]), read=lambda frames: self.read(numbers[frames]))

    def map_images(self, transform: Callable[[np.ndarray], np.ndarray]) -> "Frames":
        """Each image cropped, flipped or transposed by `transform`."""
        image_shape = transform(np.broadcast_to(0, self.shape[1:])).shape
        return replace(self, shape=(len(self), *image_shape), read=lambda frames: map(transform, self.read(frames)))

    def sinograms_to_views(self) -> "Frames":
        """Frames stored as (row, view, col), reordered as (view, row, col). Each read makes one pass over the file."""
        rows, view_count, cols = self.shape

        def read(views: np.ndarray) -> Iterator[np.ndarray]:
            size = len(views) * rows * cols * self.dtype.itemsize
            memory.require(size, "Reading views that are stored by row", "Store them as (view, row, column).")
            images = np.empty((len(views), rows, cols), self.dtype)
            for row, sinogram in enumerate(self.read_all()):
                images[:, row] = sinogram[views]
            return iter(images)

        return Frames((view_count, rows, cols), self.dtype, read)

    def read_all(self) -> Iterator[np.ndarray]:
        return self.read(np.arange(len(self)))

    def stack(self, frames: np.ndarray) -> np.ndarray:
        """Read those frames into one float32 array [frame, row, col]."""
        return np.array(list(self.read(frames)), np.float32)

    def sample(self, count: int) -> np.ndarray:
        """Stack up to `count` frames, the first among them."""
        return self.stack(self.sample_numbers(count))

    def sample_numbers(self, count: int) -> np.ndarray:
        """The frames that `sample` takes. Golden-section spacing avoids pairs of opposite views."""
        if len(self) <= count:
            return np.arange(len(self))
        fractions = np.arange(count) * _GOLDEN_SECTION % 1
        return np.unique((fractions * len(self)).astype(int))

    def mean(self) -> np.ndarray:
        """The mean image, float32 [row, col]. One frame is held at a time."""
        total = np.zeros(self.shape[1:])
        for image in self.read_all():
            total += image
        return (total / len(self)).astype(np.float32)


def median_filter(image: np.ndarray) -> np.ndarray:
    """The median of five columns and then of five rows, which removes flaws up to two pixels wide."""
    return _median_of_five_columns(_median_of_five_columns(image).T).T


def _median_of_five_columns(image: np.ndarray) -> np.ndarray:
    """A selection network of minima and maxima, which needs no sort."""
    padded = np.pad(image, ((0, 0), (2, 2)), "reflect")
    a, b, c, d, e = (padded[:, shift : shift + image.shape[1]] for shift in range(5))
    # Neither the least nor the greatest of four values can be the median of five. These are the other two.
    first = np.maximum(np.minimum(a, b), np.minimum(c, d))
    second = np.minimum(np.maximum(a, b), np.maximum(c, d))
    return np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), e))
