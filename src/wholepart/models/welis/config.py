"""WeLIS's settings. The defaults are the ``fast`` preset."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from wholepart.errors import InputError
from wholepart.models.config import Config, bounded


@dataclass(frozen=True)
class WeLISConfig(Config):
    adjustable: ClassVar = ("iterations", "temperature")

    networks: Literal["fast", "paper"] = "fast"
    """Which encoders, decoder and optimiser to use: the paper's Tables 3-7, or the ones that learn in minutes."""
    slots: int = bounded(8, 2, 64)
    """Mixture components, the background included."""
    latent: int = bounded(16, 12, 512)
    """Size of a slot's latent."""
    global_latent: int = bounded(1548, 8, 16384)
    """Size of the global latent. The fast networks give 12 numbers to the background and 8 to each place."""
    sigma: float = bounded(0.1, 0.005, 1)
    """Standard deviation of a colour."""
    per_channel: bool = False
    """Take the mixture for each colour channel apart, as MulMON does, instead of for whole pixels."""

    experts: Literal["product", "mean"] = "product"
    """How the views' Gaussians over the global latent are joined."""
    flows: int = bounded(16, 0, 256)
    """Planar flow steps on the global latent; 0 is the paper's model without the flow."""
    iterations: int = bounded(5, 1, 64)
    """Decodings in iterative inference, with one update between each two."""
    max_observed: int = bounded(5, 1, 64)
    """The most views observed in a training step. Inference takes any number."""
    queries: int = bounded(2, 0, 64)
    """The most unobserved views scored in a training step."""
    pixels: int = bounded(192, 0, 1 << 18)
    """Pixels scored in each view of a training step; 0 scores all. Only the fast networks can sample."""
    viewpoint_noise: float = bounded(0.0, 0, 1)
    """Standard deviation of the noise on viewpoint vectors in training."""

    geco: bool = True
    """Let GECO steer beta. Without it, beta stays fixed."""
    geco_target: float = bounded(0.0004, 1e-6, 1)
    """GECO's bound on the negative log-likelihood, given as the mean squared error that it corresponds to."""
    beta: float = bounded(0.02, 1e-4, 100)
    """Weight of the KL terms: where GECO starts, or the fixed value."""
    slot_beta: float = bounded(0.1, 0, 100)
    """Weight of the slots' KL to N(0, I) while the Structured Prior is not trained."""
    pixel_price: float = bounded(0.15, 0, 100)
    """Nats charged for each pixel that an object takes from the background (fast networks)."""
    object_price: float = bounded(5.0, 0, 1e4)
    """Nats charged for each object (fast networks)."""

    prior: Literal["transformer", "mlp", "joint-mlp", "none"] = "transformer"
    """The Structured Prior: a Transformer, an MLP on each slot, an MLP on all slots, or none."""
    prior_training: Literal["separate", "joint"] = "separate"
    """Fit the Structured Prior in a second stage, or together with the rest."""
    prior_share: float = bounded(0.15, 0.01, 0.9)
    """The second stage's part of the budget."""
    prior_components: int = bounded(40, 1, 256)
    """Gaussians in the prior's mixture for each slot."""
    temperature: float = bounded(0.5, 0, 2)
    """Scales the noise of a slot drawn from the prior, when inventing scenes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.networks == "paper" and self.pixels:
            raise InputError("the paper's networks score whole images; set pixels to 0, or use the paper preset")
        if self.networks == "fast" and (self.global_latent % 8 != 4 or self.global_latent < 12 + 8 * self.slots):
            raise InputError(
                "with the fast networks, global_latent must be 12 + 8 * places, with a place or more for each slot"
            )


PRESETS = {
    "fast": WeLISConfig(),
    "paper": WeLISConfig(
        networks="paper",
        lr=2e-4,
        default_steps=330_000,
        prior_share=1 / 11,  # 300,000 steps for the first stage
        slots=7,
        global_latent=32,
        per_channel=True,
        max_observed=6,
        queries=9,
        pixels=0,
        viewpoint_noise=0.015,
        geco_target=0.002,
        beta=1.0,
        slot_beta=0.0,
        pixel_price=0.0,
        object_price=0.0,
        prior_components=1,
        temperature=1.0,
    ),
}
