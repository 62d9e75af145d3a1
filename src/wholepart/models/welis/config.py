"""WeLIS's settings. The defaults are the ``fast`` preset."""

from dataclasses import dataclass
from typing import Literal

from wholepart.errors import InputError
from wholepart.models.config import bounded
from wholepart.models.slots.config import PAPER, SlotConfig


@dataclass(frozen=True)
class WeLISConfig(SlotConfig):
    global_latent: int = bounded(1548, 8, 16384)
    """Size of the global latent. The fast networks give 12 numbers to the background and 8 to each place."""

    experts: Literal["product", "mean"] = "product"
    """How the views' Gaussians over the global latent are joined."""
    flows: int = bounded(16, 0, 256)
    """Planar flow steps on the global latent; 0 is the paper's model without the flow."""

    geco: bool = True
    """Let GECO steer beta. Without it, beta stays fixed."""
    geco_target: float = bounded(0.0004, 1e-6, 1)
    """GECO's bound on the negative log-likelihood, given as the mean squared error that it corresponds to."""

    prior: Literal["transformer", "mlp", "joint-mlp", "none"] = "transformer"
    """The Structured Prior: a Transformer, an MLP on each slot, an MLP on all slots, or none."""
    prior_training: Literal["separate", "joint"] = "separate"
    """Fit the Structured Prior in a second stage, or together with the rest."""
    prior_share: float = bounded(0.15, 0.01, 0.9)
    """The second stage's part of the budget."""
    prior_components: int = bounded(40, 1, 256)
    """Gaussians in the prior's mixture for each slot."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.networks == "fast" and (self.global_latent % 8 != 4 or self.global_latent < 12 + 8 * self.slots):
            raise InputError(
                "with the fast networks, global_latent must be 12 + 8 * places, with a place or more for each slot"
            )


PRESETS = {
    "fast": WeLISConfig(),
    "paper": WeLISConfig(
        **PAPER,
        default_steps=330_000,
        prior_share=1 / 11,  # 300,000 steps for the first stage
        global_latent=32,
        geco_target=0.002,
        prior_components=1,
    ),
}
