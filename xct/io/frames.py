"""Images that stay on disk until they are asked for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

SLAB_BYTES = 2**26  # read at once from a file that holds many frames


@dataclass(frozen=True)
class Frames:
    """`shape` is (frame, row, col). `read` takes rising frame numbers, and yields those images as they are stored."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[np.ndarray], Iterator[np.ndarray]]

    @classmethod
    def of(cls, images: np.ndarray) -> "Frames":
        return cls(images.shape, images.dtype, lambda frames: (images[frame] for frame in frames))

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: np.ndarray | slice) -> "Frames":
        numbers = np.arange(len(self))[chosen]
        return replace(self, shape=(len(numbers), *self.shape[1:]), read=lambda frames: self.read(numbers[frames]))

    def mapped(self, view: Callable[[np.ndarray], np.ndarray]) -> "Frames":
        """Each image cut, flipped or transposed by `view`."""
        shape = view(np.broadcast_to(0, self.shape[1:])).shape
        return replace(self, shape=(len(self), *shape), read=lambda frames: map(view, self.read(frames)))

    def sample(self, count: int) -> np.ndarray:
        """Up to `count` images from the first on, float32. Their uneven spacing keeps opposite views apart."""
        frames = np.unique((np.arange(count) * 0.618034 % 1 * len(self)).astype(int))
        return self.stack(frames if len(self) > count else np.arange(len(self)))

    def stack(self, frames: np.ndarray) -> np.ndarray:
        return np.array(list(self.read(frames)), np.float32)

    def mean(self) -> np.ndarray:
        total = np.zeros(self.shape[1:])
        for image in self.read(np.arange(len(self))):
            total += image
        return (total / len(self)).astype(np.float32)
