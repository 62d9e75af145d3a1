"""The posterior of each pixel of a complete shape, given the image, with the decoded shapes as its prior."""

from dataclasses import replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.models.layered.scene import OPAQUE, Stack
from wholepart.parts.colours import distance, likeness
from wholepart.rendering.compositing import compositing_weights

OUTLIER = 0.01  # the prior weight of a pixel's belonging to none of the objects


def sharpened(
    stack: Stack, present: Bool[Tensor, "B K"], image: Float[Tensor, "B 3 H W"], contrast: Float[Tensor, ""]
) -> Stack:
    """For flat colours. An object is where it is seen, and not where the background or an object behind it is seen.

    Where something hides it, or nothing explains the image, it keeps its decoded shape.
    """
    assert stack.depth is not None
    residual = image - stack.background
    prior = stack.shape.flatten(2)  # (B, K, P)
    tints = (stack.colour - stack.background[:, None]).unbind(1)
    likelihood = torch.cat([likeness(residual, tint) for tint in tints], 1).flatten(2)

    # Bayes's rule says which object is seen. At an outline, the likelihood is also how much of the pixel it covers.
    joint = compositing_weights(prior * (OPAQUE * present[..., None]), stack.depth)[0].mul_(likelihood)
    is_seen = (likelihood * joint).div_(joint.sum(1, keepdim=True) + OUTLIER)  # (B, K, P)
    is_foreground = (distance(residual) / contrast).clamp(max=1).flatten(1)[:, None]
    is_unexplained = (is_foreground - is_seen.sum(1, keepdim=True)).relu_()  # (B, 1, P)
    is_in_front = (stack.depth[:, None] < stack.depth[..., None]).float()  # (B, K, K): the column, of the row
    is_hidden = torch.baddbmm(is_unexplained, is_in_front, is_seen)
    return replace(stack, shape=is_seen.addcmul(prior, is_hidden).clamp_(max=1).view_as(stack.shape))
