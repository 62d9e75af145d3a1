"""Colours as networks take them, and telling which pixels have an object's colour."""

import torch
from jaxtyping import Float
from torch import Tensor

STRONGEST_CELLS = 7


def standardised_colour(colour: Float[Tensor, "*batch"]) -> Float[Tensor, "*batch"]:
    """From [0, 1] to [-2, 2], where usual images have about unit variance."""
    return 4 * colour - 2


def median_colour(image: Float[Tensor, "B 3 H W"], stride: int = 1) -> Float[Tensor, "B 3"]:
    """Of every `stride`-th pixel. It is the background's, where that is flat and covers most of the image."""
    return image[:, :, ::stride, ::stride].flatten(2).median(2).values


@torch.no_grad()
def likeness(residual: Float[Tensor, "B 3 H W"], tint: Float[Tensor, "B 3 1 1"]) -> Float[Tensor, "B 1 H W"]:
    """The opacity of an object whose colour is the background's plus `tint`, where it alone accounts for the image
    less its background; elsewhere near 0. It has no gradient."""
    along_tint = tint.flatten(1)[:, None] / (tint.square().sum(1, keepdim=True)[..., 0] + 1e-4)
    opacity = torch.bmm(along_tint, residual.flatten(2)).clamp_(0, 1).unflatten(2, residual.shape[2:])
    unexplained = torch.addcmul(residual, opacity, tint, value=-1).abs_().amax(1, keepdim=True)
    return unexplained.mul_(-2.5 / (tint.abs().amax(1, keepdim=True) + 1e-2)).add_(1).relu_().mul_(opacity)


def distance(difference: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B H W"]:
    """The largest difference in any channel."""
    return difference.abs().amax(1)


def strongest_colour(residual: Float[Tensor, "B 3 H W"], weight: Float[Tensor, "B 1 H W"]) -> Float[Tensor, "B 3 1 1"]:
    """The median colour of the few cells with the most weight. A mean would mix two objects' colours."""
    weight = weight[:, :, ::2, ::2].flatten(2)
    best = weight.topk(min(STRONGEST_CELLS, weight.shape[2]), sorted=False).indices
    return residual[:, :, ::2, ::2].flatten(2).gather(2, best.expand(-1, 3, -1)).median(2).values[..., None, None]
