"""AIR's settings. The defaults are the ``fast`` preset."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from wholepart.models.config import bounded
from wholepart.models.layered.config import LayeredConfig


@dataclass(frozen=True)
class AIRConfig(LayeredConfig):
    """The settings of `AIR` and `FastAIR`."""

    adjustable: ClassVar = ("slots", "temperature")

    networks: Literal["fast", "paper"] = "fast"
    """Which model and optimiser to use: the AIR of GMIOO's first author, or our variant that learns in minutes."""
    latent: int = bounded(24, 4, 512)
    """Size of z_what, the latent of a patch."""
    more: float = bounded(1e-4, 1e-12, 0.999)
    """The prior probability of one more object."""
    presence_beta: float = bounded(12.0, 0, 100)
    """Weight of the count's KL."""
    beta: float = bounded(0.5, 0, 100)
    """Weight of the Gaussian latents' KL."""


PRESETS = {
    "fast": AIRConfig(batch=16),
    "paper": AIRConfig(
        networks="paper",
        batch=128,
        lr=5e-4,
        default_steps=200_000,
        latent=64,
        more=0.99,
        presence_beta=1.0,
        beta=1.0,
    ),
}
