"""Telling which pixels have an object's colour. Colours here are differences from the background."""

import torch
from torch import Tensor


@torch.no_grad()
def likeness(front: Tensor, tint: Tensor) -> Tensor:
    """The opacity (B, 1, H, W) of an object of colour `tint`, where it alone accounts for `front`; else near 0.

    It has no gradient.
    """
    along = tint.flatten(1)[:, None] / (tint.square().sum(1, keepdim=True)[..., 0] + 1e-4)
    opacity = torch.bmm(along, front.flatten(2)).clamp_(0, 1).unflatten(2, front.shape[2:])
    left = torch.addcmul(front, opacity, tint, value=-1).abs_().amax(1, keepdim=True)
    return left.mul_(-2.5 / (tint.abs().amax(1, keepdim=True) + 1e-2)).add_(1).relu_().mul_(opacity)


def distance(difference: Tensor) -> Tensor:
    """The largest difference in any channel: (B, 3, H, W) to (B, H, W)."""
    return difference.abs().amax(1)


def strongest_colour(front: Tensor, weight: Tensor) -> Tensor:
    """The median colour (B, 3, 1, 1) of the few cells with the most weight. A mean would mix two objects' colours."""
    best = weight[:, :, ::2, ::2].flatten(2).topk(7, sorted=False).indices
    return front[:, :, ::2, ::2].flatten(2).gather(2, best.expand(-1, 3, -1)).median(2).values[..., None, None]
