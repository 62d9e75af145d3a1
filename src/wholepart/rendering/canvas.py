"""Stacks of images that are written to at scattered pixels, so that the others cost nothing."""

import math

import torch
from jaxtyping import Bool, Int, Shaped
from torch import Tensor

from wholepart.tensors import blank


class Canvas:
    """Images (..., H, W, C) that begin as zeros. Their pixels are numbered through the whole stack."""

    def __init__(self, shape: tuple[int, ...], device: torch.device, dtype: torch.dtype = torch.float32) -> None:
        self._shape = shape
        self._pixels = math.prod(shape[:-1])
        # One spare pixel takes whatever is not to be written, which is much faster than picking out the rest.
        self._values = blank(((self._pixels + 1) * shape[-1],), dtype, device)

    @staticmethod
    def of(images: Shaped[Tensor, "... H W C"]) -> "Canvas":
        """One that begins as a copy."""
        canvas = Canvas(tuple(images.shape), images.device, images.dtype)
        canvas.images.copy_(images)
        return canvas

    @property
    def images(self) -> Shaped[Tensor, "... H W C"]:
        return self._values[: -self._shape[-1]].view(self._shape)

    def write(
        self, pixel: Int[Tensor, "R P"], values: Shaped[Tensor, "R C P"], where: Bool[Tensor, "R P"] | None = None
    ) -> None:
        """No pixel may come twice."""
        if where is not None:
            pixel = (pixel - self._pixels) * where + self._pixels
        self._values.scatter_(0, _by_channel(pixel, self._shape[-1]).flatten(), values.flatten())


def read_pixels(images: Shaped[Tensor, "... H W C"], pixel: Int[Tensor, "R P"]) -> Shaped[Tensor, "R C P"]:
    """Pixels are numbered as in a `Canvas`."""
    index = _by_channel(pixel, images.shape[-1])
    return images.flatten().index_select(0, index.flatten()).view_as(index)


def _by_channel(pixel: Int[Tensor, "R P"], channels: int) -> Int[Tensor, "R C P"]:
    if channels == 1:
        return pixel[:, None]
    return (pixel * channels)[:, None] + torch.arange(channels, device=pixel.device)[:, None]
