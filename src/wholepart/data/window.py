"""A part of a picture at a chosen size, and looking pixels up without mixing them.

Coordinates are in pixels, from (0, 0) at the picture's top left corner. Sizes are (height, width).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Shaped
from numpy import ndarray

Size = tuple[int, int]
Box = tuple[float, float, float, float]  # left, top, right, bottom

BAND_PIXELS = 1 << 19  # Large pictures are mapped a band of rows at a time, since coordinates outweigh colours.


@dataclass(frozen=True)
class Window:
    """A `box` of a source picture, shown at `size`. The box may reach beyond the source."""

    box: Box
    size: Size

    @staticmethod
    def whole(size: Size) -> "Window":
        return Window((0, 0, size[1], size[0]), size)

    @staticmethod
    def middle(source: Size, size: Size) -> "Window":
        """The largest part about the middle of the source that has the aspect ratio of `size`."""
        height, width = source
        scale = max(size[0] / height, size[1] / width)
        left = max(0, (width - size[1] / scale) / 2)
        top = max(0, (height - size[0] / scale) / 2)
        return Window((left, top, width - left, height - top), size)

    @property
    def scale(self) -> tuple[float, float]:
        """The window's pixels for each pixel of the source, along x and along y."""
        left, top, right, bottom = self.box
        return self.size[1] / (right - left), self.size[0] / (bottom - top)

    def then(self, inner: "Window") -> "Window":
        """A window on this one, as a window on the source."""
        x, y = self.to_source(np.array(inner.box[::2]), np.array(inner.box[1::2]))
        return Window((x[0], y[0], x[1], y[1]), inner.size)

    def to_source(self, x: ndarray, y: ndarray) -> tuple[ndarray, ndarray]:
        return self.box[0] + x / self.scale[0], self.box[1] + y / self.scale[1]

    def from_source(self, x: ndarray, y: ndarray) -> tuple[ndarray, ndarray]:
        return (x - self.box[0]) * self.scale[0], (y - self.box[1]) * self.scale[1]

    def intrinsics(self, of_source: Shaped[ndarray, "*batch 4"]) -> Float[ndarray, "*batch 4"]:
        """(fx, fy, cx, cy) of the camera that would see just this window."""
        return (of_source - np.array([0, 0, *self.box[:2]])) * np.array(self.scale * 2)


def is_same_aspect(one: Sequence[float], other: Sequence[float]) -> bool:
    """Whether one size can be a scaled copy of the other, given that sides are rounded to whole pixels."""
    return abs(one[0] * other[1] - one[1] * other[0]) <= 1.5 * max(*one, *other)


def bands(size: Size) -> Iterator[tuple[Float[ndarray, "1 W"], Float[ndarray, "rows 1"]]]:
    """The x and y of all pixels' centres, some rows at a time."""
    height, width = size
    step = max(1, BAND_PIXELS // width)
    for top in range(0, height, step):
        yield np.arange(width)[None] + 0.5, np.arange(top, min(top + step, height))[:, None] + 0.5


def is_inside(x: ndarray, y: ndarray, size: Sequence[int]) -> Bool[ndarray, "..."]:
    return (x >= 0) & (x < size[1]) & (y >= 0) & (y < size[0])


def nearest(values: Shaped[ndarray, "H W"], x: ndarray, y: ndarray) -> Shaped[ndarray, "..."]:
    """The value of the pixel that each point falls in, and 0 where it falls in none."""
    height, width = values.shape
    rows = np.nan_to_num(y).clip(0, height - 1).astype(np.intp)
    columns = np.nan_to_num(x).clip(0, width - 1).astype(np.intp)
    return np.where(is_inside(x, y, values.shape), values[rows, columns], values.dtype.type(0))
