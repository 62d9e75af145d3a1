"""The spatial Gaussian mixture: every pixel is sampled from one of K slots."""

import math
from dataclasses import dataclass
from functools import cached_property

from jaxtyping import Float
from torch import Tensor


@dataclass
class Layers:
    """What K slots show at P pixels of V views."""

    colour: Float[Tensor, "B V K 3 P"]
    logit: Float[Tensor, "B V K P"]
    """The masks are its softmax over slots."""
    shade: Float[Tensor, "B V P"] | None = None
    """The factor by which the objects' shadows have darkened slot 0."""
    nearness: Float[Tensor, "B V K-1"] | None = None
    """Larger for an object in front."""

    @cached_property
    def log_masks(self) -> Float[Tensor, "B V K P"]:
        return self.logit.log_softmax(2)

    def blend(self) -> Float[Tensor, "B V 3 P"]:
        """The mixture's mean."""
        return (self.logit.softmax(2)[:, :, :, None] * self.colour).sum(2)

    def nll(
        self, target: Float[Tensor, "B V 3 P"], sigma: float, *, per_channel: bool, floor: float = 0.0
    ) -> Float[Tensor, "B V P"]:
        """The negative log-likelihood of colours. With `per_channel`, each channel picks its own slot.

        `floor` is added to every mask.
        """
        error = (self.colour - target[:, :, None]).square()
        log_masks = ((self.logit.softmax(2) + floor).log() if floor else self.log_masks)[:, :, :, None]
        joint = log_masks.add(error if per_channel else error.sum(3, keepdim=True), alpha=-0.5 / sigma**2)
        peak = joint.detach().amax(2, keepdim=True)
        # The clamp changes nothing in float32, and keeps exp off its slow path for very negative numbers.
        likelihood = (joint - peak).clamp(min=-30).exp().sum(2).log() + peak[:, :, 0]
        return 3 * log_normaliser(sigma) - likelihood.sum(2)


def log_normaliser(sigma: float) -> float:
    """The negative log-likelihood of one perfectly predicted value."""
    return math.log(sigma * math.sqrt(2 * math.pi))
