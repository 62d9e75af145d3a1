"""The spatial Gaussian mixture: every pixel is drawn from one of K slots."""

import math
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor


@dataclass
class Layers:
    """What K slots show at P pixels of V views."""

    colour: Tensor
    """(B, V, K, 3, P)."""
    logit: Tensor
    """(B, V, K, P): the masks are its softmax over slots."""
    shade: Tensor | None = None
    """(B, V, P): the factor by which the objects' shadows have darkened slot 0."""
    nearness: Tensor | None = None
    """(B, V, K - 1): larger for an object in front."""

    @cached_property
    def log_masks(self) -> Tensor:
        return self.logit.log_softmax(2)

    def blend(self) -> Tensor:
        """The mixture's mean, (B, V, 3, P)."""
        return (self.logit.softmax(2)[:, :, :, None] * self.colour).sum(2)

    def nll(self, target: Tensor, sigma: float, *, per_channel: bool, floor: float = 0.0) -> Tensor:
        """Negative log-likelihood (B, V, P) of colours (B, V, 3, P). With `per_channel`, each picks its own slot.

        `floor` is added to every mask.
        """
        error = (self.colour - target[:, :, None]).square()
        log_masks = ((self.logit.softmax(2) + floor).log() if floor else self.log_masks)[:, :, :, None]
        joint = log_masks.add(error if per_channel else error.sum(3, keepdim=True), alpha=-0.5 / sigma**2)
        peak = joint.detach().amax(2, keepdim=True)
        # The floor changes nothing in float32, and keeps exp off its slow path for very negative numbers.
        likelihood = (joint - peak).clamp(min=-30).exp().sum(2).log() + peak[:, :, 0]
        return 3 * log_normaliser(sigma) - likelihood.sum(2)


def log_normaliser(sigma: float) -> float:
    """The negative log-likelihood of one perfectly predicted value."""
    return math.log(sigma * math.sqrt(2 * math.pi))
