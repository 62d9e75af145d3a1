"""WeLIS's settings. The defaults are the ``fast`` preset."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from wholepart.errors import InputError
from wholepart.models.config import bounded
from wholepart.models.slots.config import ONLY_PAPER, PAPER, SMALL, SlotConfig

_WITH_A_PRIOR = {"prior": ("transformer", "mlp", "joint-mlp")}
_TRAINED_SEPARATELY = {"prior_training": ("separate", "both")}


@dataclass(frozen=True)
class WeLISConfig(SlotConfig):
    """The settings of `WeLIS` and `FastWeLIS`."""

    requires: ClassVar = {
        **SlotConfig.requires,
        "geco_target": {"geco": (True,)},
        "prior_training": _WITH_A_PRIOR,
        "prior_components": _WITH_A_PRIOR,
        "prior_width": _WITH_A_PRIOR | ONLY_PAPER,
        "prior_share": _WITH_A_PRIOR | _TRAINED_SEPARATELY,
        "slot_beta": _TRAINED_SEPARATELY,
    }

    global_latent: int = bounded(1548, 8, 16384)
    """Size of the global latent. The fast networks give 12 numbers to the background and 8 to each anchor."""

    experts: Literal["product", "mean"] = "product"
    """How the views' Gaussians over the global latent are pooled."""
    flows: int = bounded(16, 0, 256)
    """Planar flow steps on the global latent; 0 is the paper's model without the flow."""

    geco: bool = True
    """Let GECO steer beta. Without it, beta stays fixed."""
    geco_target: float = bounded(0.0004, 1e-6, 1)
    """GECO's bound on the negative log-likelihood, given as the mean squared error that it corresponds to."""

    prior: Literal["transformer", "mlp", "joint-mlp", "none"] = "transformer"
    """The Structured Prior: a Transformer, an MLP on each slot, an MLP on all slots, or none."""
    prior_training: Literal["separate", "joint", "both"] = "separate"
    """Train the Structured Prior in a stage of its own, together with the rest, or first together and then alone."""
    prior_share: float = bounded(0.15, 0.01, 0.9)
    """That stage's part of the budget."""
    prior_width: int = bounded(256, 8, 4096)
    """Of the Structured Prior, whose feed-forward layers are four times as wide; a multiple of 8 (paper networks)."""
    prior_components: int = bounded(40, 1, 256)
    """Gaussians in the prior's mixture for each slot."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prior_width % 8:
            raise InputError(f"the setting prior_width must be a multiple of 8, not {self.prior_width}")

    @property
    def has_prior_stage(self) -> bool:
        return self.prior != "none" and self.prior_training != "joint"

    @property
    def has_joint_prior(self) -> bool:
        return self.prior != "none" and self.prior_training != "separate"


PRESETS = {
    "fast": WeLISConfig(),
    "paper": WeLISConfig(
        **PAPER,
        default_steps=330_000,
        prior_share=1 / 11,  # This leaves the paper's 300,000 steps to the first stage.
        global_latent=32,
        geco_target=0.002,
        prior_components=1,
    ),
}
# GECO's target is the error of `tabletop-small`'s true masks, each painted in its mean colour.
PRESETS["paper-small"] = replace(PRESETS["paper"], **SMALL, prior_width=128, geco_target=0.003)
