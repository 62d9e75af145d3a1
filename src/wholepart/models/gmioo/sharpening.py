"""The posterior of each pixel of a complete shape, given the image and the decoded shapes as its prior."""

from dataclasses import replace

import torch
from torch import Tensor

from wholepart.models.layered.scene import OPAQUE, Stack
from wholepart.parts.colours import distance, likeness
from wholepart.rendering.compositing import compositing_weights

STRAY = 0.01  # the prior share of a pixel that belongs to none of the objects


def sharpened(stack: Stack, present: Tensor, image: Tensor, contrast: Tensor) -> Stack:
    """For flat colours. An object is where it is seen, and not where the background or an object behind it is seen.
    Where something hides it, or nothing explains the image, it keeps its decoded shape."""
    assert stack.depth is not None
    front, prior = image - stack.background, stack.shape.flatten(2)
    like = torch.cat([likeness(front, colour - stack.background) for colour in stack.colour.unbind(1)], 1).flatten(2)
    claim = compositing_weights(prior * (OPAQUE * present[..., None]), stack.depth)[0].mul_(like)
    seen = like.mul_(claim).div_(claim.sum(1, keepdim=True) + STRAY)
    unexplained = ((distance(front) / contrast).clamp_(max=1).flatten(1)[:, None] - seen.sum(1, keepdim=True)).relu_()
    hidden = torch.baddbmm(unexplained, (stack.depth[:, None] < stack.depth[..., None]).float(), seen)
    return replace(stack, shape=seen.addcmul_(prior, hidden).clamp_(max=1).view_as(stack.shape))
