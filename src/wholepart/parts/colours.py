"""Telling which pixels have an object's colour. Colours here are differences from the background."""

import torch
from torch import Tensor


def likeness(front: Tensor, tint: Tensor) -> Tensor:
    """The opacity (B, 1, H, W) of an object of colour `tint`, where it alone accounts for `front`; else near 0."""
    power = tint.square().sum(1, keepdim=True) + 1e-4
    opacity = ((front * tint).sum(1, keepdim=True) / power).clamp(0, 1)
    left = torch.addcmul(front, opacity, tint, value=-1)
    return opacity * (1 - 2.5 * distance(left)[:, None] / (tint.abs().amax(1, keepdim=True) + 1e-2)).relu()


def distance(difference: Tensor) -> Tensor:
    """The largest difference in any channel: (B, 3, H, W) to (B, H, W)."""
    return difference.abs().amax(1)


def strongest_colour(front: Tensor, weight: Tensor) -> Tensor:
    """The median colour (B, 3, 1, 1) of the few cells with the most weight. A mean would mix two objects' colours."""
    best = weight[:, :, ::2, ::2].flatten(2).topk(7, sorted=False).indices
    return front[:, :, ::2, ::2].flatten(2).take_along_dim(best, 2).median(2).values[..., None, None]
