"""The pixels that a likelihood is computed on: all of them, or a weighted sample."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wholepart.tensors import constant, ordinary


@dataclass
class Pixels:
    """P places in each view. Weighted sums over them estimate sums over the image."""

    at: Tensor
    """(B, V, P, 2) or (P, 2): x and y in [-1, 1]."""
    size: tuple[int, int] | None = None
    """(height, width) when these are all the pixels of an image, row by row."""
    colour: Tensor | None = None
    """(B, V, 3, P): the observed colours."""
    area: Tensor | float = 1.0
    """(B, V, P): how many pixels each one stands for."""

    def ordinary(self) -> "Pixels":
        """See `tensors.ordinary`."""
        return Pixels(*(ordinary(part) if isinstance(part, Tensor) else part for part in vars(self).values()))  # type: ignore[arg-type]


@constant
def lattice(size: tuple[int, int], device: torch.device) -> Pixels:
    """The centres of all pixels."""
    rows, columns = ((torch.arange(n, device=device) + 0.5) * 2 / n - 1 for n in size)
    return Pixels(torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1), size)


def all_pixels(image: Tensor) -> Pixels:
    """Every pixel of images (B, V, 3, H, W)."""
    size = image.shape[-2], image.shape[-1]
    return Pixels(lattice(size, image.device).at, size, image.flatten(-2))


def pixel_chances(busy: Tensor, margin: int, floor: float) -> Tensor:
    """Probabilities (B, V, H * W) that favour busy pixels (B, V, H, W), and those within `margin` of one.

    Any other pixel is drawn about `floor` times as often.
    """
    (height, width), wide = busy.shape[-2:], nn.functional.pad(busy, (margin,) * 4)
    wide = wide[..., :width] | wide[..., margin:-margin] | wide[..., -width:]
    chance = (wide[..., :height, :] | wide[..., margin:-margin, :] | wide[..., -height:, :]).flatten(2) + floor
    return chance / chance.sum(-1, keepdim=True)


def some_pixels(image: Tensor, chance: Tensor, count: int, *, random: bool) -> Pixels:
    """`count` pixels a view, one from each equal share of `chance`. With `random`, weighted sums are unbiased."""
    shape = (*chance.shape[:2], count)
    jitter = torch.rand(shape, device=image.device) if random else torch.full(shape, 0.5, device=image.device)
    shares = (torch.arange(count, device=image.device) + jitter) / count
    index = torch.searchsorted(chance.cumsum(-1), shares).clamp(max=chance.shape[-1] - 1)
    at = all_pixels(image).at[index]
    colour = image.flatten(-2).take_along_dim(index[:, :, None], -1)
    return Pixels(at, None, colour, 1 / (count * chance.gather(-1, index)))
