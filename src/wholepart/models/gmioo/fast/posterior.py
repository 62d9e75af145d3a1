"""What a pass of inference gives."""

from dataclasses import dataclass

from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.models.layered.scene import Stack


@dataclass
class Posterior:
    """q after one pass. The latents are its means, or a sample."""

    latent: Float[Tensor, "B K Z"]
    kl: Float[Tensor, "B K"]
    """Of each object's latent, to N(0, I)."""
    logit: Float[Tensor, "B K"]
    """Of each object's presence."""
    patches: list[Float[Tensor, "B 1 P P"]]
    """Each object's opacity in its own frame."""
    shape_logits: list[Float[Tensor, "B H W"]]
    background_latent: Float[Tensor, "B C"]
    stack: Stack

    @property
    def present(self) -> Bool[Tensor, "B K"]:
        return self.logit > 0
