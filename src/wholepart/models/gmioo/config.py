"""GMIOO's settings. The defaults are the ``fast`` preset."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from wholepart.models.config import bounded
from wholepart.models.layered.config import LayeredConfig

_FAST_AND_FLAT = {"networks": ("fast",), "textured": (False,)}


@dataclass(frozen=True)
class GMIOOConfig(LayeredConfig):
    """The settings of `GMIOO` and `FastGMIOO`."""

    adjustable: ClassVar = ("slots", "iterations", "sharpen", "denoise", "temperature")
    requires: ClassVar = dict.fromkeys(("sharpen", "denoise", "collages"), _FAST_AND_FLAT)

    networks: Literal["fast", "paper"] = "fast"
    """Which model and optimiser to use: the published ones, or our self-trained variant that learns in minutes."""
    textured: bool = False
    """Give objects and the background a colour at each pixel, instead of one flat colour."""
    iterations: int = bounded(3, 0, 64)
    """Passes in which the objects are updated in turn, after the one that finds them."""
    sharpen: bool = True
    """Update each pixel of a shape from the image, after the last pass (fast networks, flat colours)."""
    denoise: bool = True
    """Filter pixel noise and JPEG's colour fringes out of an image first (fast networks, flat colours)."""
    latent: int = bounded(24, 4, 512)
    """Size of a shape's latent. The paper's networks give appearance and background the same size."""
    patch: int = bounded(24, 8, 128)
    """Cells along each side of an object's own frame."""
    alpha: float = bounded(1e-3, 1e-9, 100)
    """Concentration of the stick-breaking prior: the smaller, the more evidence an object needs."""
    presence_beta: float = bounded(5.0, 0, 100)
    """Weight of the KL to the stick-breaking prior."""
    beta: float = bounded(0.3, 0, 100)
    """Weight of the Gaussian latents' KL."""
    collages: int = bounded(24, 0, 4096)
    """Scenes in a step of copy-paste self-training, pasted together from lone objects (fast networks, flat colours)."""


PRESETS = {
    "fast": GMIOOConfig(batch=16),
    "paper": GMIOOConfig(
        networks="paper",
        batch=128,
        lr=1e-4,
        default_steps=39_000,
        iterations=2,
        sharpen=False,
        denoise=False,
        latent=32,
        patch=20,
        presence_beta=1.0,
        beta=1.0,
        collages=0,
    ),
}
