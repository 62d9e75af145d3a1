"""The pixels that a likelihood is computed on: all of them, or an importance sample."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad

from wholepart.tensors import constant


@dataclass
class Pixels:
    """P points in each view. Sums over them, weighted by `area`, estimate sums over the image."""

    uv: Float[Tensor, "*views P 2"]
    """x and y in [-1, 1]: each view's own, or the same for all."""
    size: tuple[int, int] | None = None
    """(height, width) when these are all the pixels of an image, row by row."""
    colour: Float[Tensor, "B V C P"] | None = None
    """The observed colours."""
    area: Float[Tensor, "B V P"] | float = 1.0
    """How many pixels each one stands for."""

    @staticmethod
    def grid(size: tuple[int, int], device: torch.device) -> "Pixels":
        """All pixels of an image that is yet to be rendered."""
        return Pixels(pixel_grid(size, device), size)


@constant
def pixel_grid(size: tuple[int, int], device: torch.device) -> Float[Tensor, "P 2"]:
    """The `uv` of the centres of all pixels, row by row."""
    rows, columns = ((torch.arange(side, device=device) + 0.5) * 2 / side - 1 for side in size)
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1).flatten(0, 1)


def all_pixels(image: Float[Tensor, "B V C H W"]) -> Pixels:
    size = image.shape[-2], image.shape[-1]
    return Pixels(pixel_grid(size, image.device), size, image.flatten(-2))


def foreground_probabilities(
    is_foreground: Bool[Tensor, "B V H W"], margin: int, floor: float
) -> Float[Tensor, "B V H*W"]:
    """Probabilities that favour the foreground, and the pixels `margin` away from it.

    Any other pixel is sampled about `floor` times as often.
    """
    height, width = is_foreground.shape[-2:]
    wide = pad(is_foreground, (margin,) * 4)
    wide = wide[..., :width] | wide[..., margin:-margin] | wide[..., -width:]
    weight = (wide[..., :height, :] | wide[..., margin:-margin, :] | wide[..., -height:, :]).flatten(2) + floor
    return weight / weight.sum(-1, keepdim=True)


def sample_pixels(
    image: Float[Tensor, "B V C H W"],
    count: int,
    probability: Float[Tensor, "B V H*W"] | None = None,
    *,
    random: bool = True,
) -> Pixels:
    """A stratified sample: `count` pixels a view, one from each equal share of the probability, by default uniform.

    With `random`, weighted sums are unbiased. Without, the middle of each share is taken, which is always the same.
    """
    height, width = image.shape[-2:]
    if probability is None:
        probability = torch.ones_like(image[:, :, 0]).flatten(2) / (height * width)
    shape = (*probability.shape[:2], count)
    jitter = torch.rand(shape, device=image.device) if random else torch.full(shape, 0.5, device=image.device)
    quantiles = (torch.arange(count, device=image.device) + jitter) / count
    index = torch.searchsorted(probability.cumsum(-1), quantiles).clamp(max=height * width - 1)
    uv = pixel_grid((height, width), image.device)[index]
    colour = image.flatten(-2).take_along_dim(index[:, :, None], -1)
    return Pixels(uv, None, colour, 1 / (count * probability.gather(-1, index)))
