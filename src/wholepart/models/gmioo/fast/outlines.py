"""Resizes images of flat colours so that their outlines stay sharp. The search takes a mixed colour for an object."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import interpolate

from wholepart.images import resize

CRISP = 1.7  # the least `sharpness` of an image that has no mixed colours


def sharpness(maps: Float[Tensor, "B C H W"]) -> Float[Tensor, " B"]:
    """Along rows, the energy of second differences over that of first ones. It is 2 at a crisp outline."""
    steps = maps.diff(dim=3)
    return steps.diff(dim=3).square().mean((1, 2, 3)) / steps.square().mean((1, 2, 3))


def resized_sharply(image: Float[Tensor, "B 3 H W"], size: tuple[int, int]) -> Float[Tensor, "B 3 h w"]:
    """Each new pixel takes the colour at its middle, where `resize` would take a mean."""
    if image.shape[2:] == size:
        return image
    picked = interpolate(image, size, mode="nearest-exact")
    if image.shape[2] >= size[0]:
        return picked
    # In an image that is enlarged, picking would widen any mixed colours into stripes.
    return torch.where((sharpness(image) > CRISP)[:, None, None, None], picked, resize(image, size))
