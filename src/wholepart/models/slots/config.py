"""The settings that WeLIS and MulMON share. The defaults are those of their ``fast`` presets."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from wholepart.models.config import Config, bounded

ONLY_FAST = {"networks": ("fast",)}
ONLY_PAPER = {"networks": ("paper",)}


@dataclass(frozen=True)
class SlotConfig(Config):
    """The base of the configs of `SlotModel`."""

    adjustable: ClassVar = ("iterations", "temperature")
    requires: ClassVar[Mapping[str, Any]] = {
        **dict.fromkeys(("pixels", "pixel_price", "object_price"), ONLY_FAST),
        **dict.fromkeys(("decoder_channels", "optimiser", "initialisation", "curriculum_steps"), ONLY_PAPER),
    }

    networks: Literal["fast", "paper"] = "fast"
    """Which model and optimiser to use: the published ones, or our variant that learns in minutes."""
    slots: int = bounded(8, 2, 64)
    """Mixture components, the background included."""
    latent: int = bounded(16, 12, 512)
    """Size of a slot's latent."""
    decoder_channels: int = bounded(32, 4, 512)
    """Width of the spatial broadcast decoder, which takes most of a step's time (paper networks)."""
    sigma: float = bounded(0.1, 0.005, 1)
    """Standard deviation of a colour."""
    per_channel: bool = False
    """Take the mixture for each colour channel apart, as MulMON's code does, instead of for whole pixels."""
    iterations: int = bounded(5, 1, 64)
    """Decodings in iterative inference, with one update between each two."""
    max_observed: int = bounded(5, 1, 64)
    """The most views observed in a training step. Inference takes any number."""
    queries: int = bounded(2, 0, 64)
    """The most novel views scored in a training step."""
    pixels: int = bounded(192, 0, 1 << 18)
    """Pixels scored in each view of a training step; 0 scores all (fast networks)."""
    viewpoint_noise: float = bounded(0.0, 0, 1)
    """Standard deviation of the noise on viewpoint vectors in training."""
    curriculum_steps: int = bounded(0, 0, 10**9)
    """Steps over which training widens from two neighbouring views to all; 0 begins with all (paper networks).

    It ends by half of the stage at the latest, and fine-tuning skips it.
    """
    optimiser: Literal["adam", "muon"] = "adam"
    """Adam with MulMON's slow decay, or Muon with a warm-up and a linear decay (paper networks).

    Change `lr` with it: about 2e-4 suits Adam, and 6e-3 Muon.
    """
    initialisation: Literal["pytorch", "he"] = "pytorch"
    """The first weights: PyTorch's own, as in MulMON's code, or He et al.'s with small outputs (paper networks)."""
    beta: float = bounded(0.02, 1e-4, 100)
    """Weight of the KL terms; with GECO, where it starts."""
    slot_beta: float = bounded(0.1, 0, 100)
    """Weight of the slots' KL to N(0, I), which keeps codes compact while no prior is fitted to them."""
    pixel_price: float = bounded(0.15, 0, 100)
    """Sparsity penalty, in nats, on each pixel that an object takes from the background (fast networks)."""
    object_price: float = bounded(5.0, 0, 1e4)
    """Sparsity penalty, in nats, on each object (fast networks)."""
    temperature: float = bounded(0.5, 0, 2)
    """Scales the noise of a slot that is sampled from the prior."""


# The published recipe, which both models follow.
PAPER: dict[str, Any] = {
    "networks": "paper",
    "lr": 2e-4,
    "slots": 7,
    "per_channel": True,
    "max_observed": 6,
    "queries": 9,
    "pixels": 0,
    "viewpoint_noise": 0.015,
    "beta": 1.0,
    "slot_beta": 0.0,
    "pixel_price": 0.0,
    "object_price": 0.0,
    "temperature": 1.0,
}

# What `paper-small` changes in it, so that a CPU can train on `tabletop-small`. docs/welis.md has the reasons.
SMALL: dict[str, Any] = {
    "resolution": 32,  # That of the set, whose images would otherwise be enlarged.
    "decoder_channels": 16,
    "slots": 4,  # As published, one for each object of the fullest scene, and one for the background.
    "per_channel": False,  # WeLIS's equation 2 as it is printed
    "max_observed": 3,
    "queries": 3,  # Their term is a mean, so fewer of them leave the expected loss as it is.
    "default_steps": 8000,
    "curriculum_steps": 3000,
    "optimiser": "muon",
    "lr": 6e-3,
    "initialisation": "he",
}
