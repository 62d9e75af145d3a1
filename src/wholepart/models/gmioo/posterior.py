"""What a pass of GMIOO's inference gives, and the terms of its evidence lower bound."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from wholepart.distributions.stick_breaking import stick_breaking_kl, unordered_presence_kl
from wholepart.models.layered.scene import Stack


@dataclass
class Posterior:
    latent: Tensor
    """(B, K, Z): shift, scale, shape and appearance; their means, or a draw."""
    background_latent: Tensor
    kl: Tensor
    """(B, K): of each object's latent."""
    background_kl: Tensor
    logit: Tensor
    """(B, K): of presence."""
    tau: Tensor | None
    """(B, K, 2): the sticks' Beta posteriors. None takes their conjugate update, the likeliest object first."""
    stack: Stack

    def presence_kl(self, alpha: float) -> Tensor:
        if self.tau is None:
            return unordered_presence_kl(self.logit, alpha)
        return stick_breaking_kl(self.logit, self.tau[..., 0], self.tau[..., 1], alpha)

    def errors(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """For each scene: the squared error of the blended image, and that expected of a draw from the mixture."""
        stack = self.stack
        blend, share, rest = stack.compose(self.logit.sigmoid())
        own = (share * _squared_error(stack.colour, image[:, None]).sum(2)).sum((1, 2, 3))
        behind = (rest * _squared_error(stack.background, image)).sum((1, 2, 3))
        return _squared_error(blend, image).sum((1, 2, 3)), own + behind


def _squared_error(colour: Tensor, image: Tensor) -> Tensor:
    """In one pass over memory, forwards and backwards."""
    colour, image = torch.broadcast_tensors(colour, image)
    return mse_loss(colour, image, reduction="none")
