"""welis3d's settings. It has one preset, which serves every data set."""

from dataclasses import dataclass
from typing import ClassVar

from wholepart.models.config import Config, bounded


@dataclass(frozen=True)
class WeLIS3DConfig(Config):
    adjustable: ClassVar = ("slots", "iterations", "temperature")

    slots: int = bounded(8, 1, 64)
    """The most parts in a scene. A compact object is one part."""
    levels: int = bounded(3, 1, 32)
    """3D Gaussians in each of a part's 8 sectors. It has 5 more on its axis, and 5 for its shadow."""
    places: int = bounded(256, 64, 2048)
    """Anchors in the global latent's map."""
    flows: int = bounded(16, 0, 256)
    """Planar flow steps on the global latent."""
    iterations: int = bounded(1, 0, 64)
    """Refinements of the parts from the gradient of the likelihood."""
    sigma: float = bounded(0.08, 0.005, 1)
    """Standard deviation of a colour."""
    alpha: float = bounded(1e-3, 1e-9, 100)
    """Concentration of the stick-breaking prior: the smaller, the more evidence a part needs."""
    beta: float = bounded(0.02, 0, 100)
    """Weight of the global latent's KL."""
    presence_beta: float = bounded(1.5, 0, 100)
    """Weight of the KL to the stick-breaking prior."""
    code_beta: float = bounded(0.02, 0, 100)
    """Weight of the codes' KL to N(0, I), which stands in for the Structured Prior in the first stage."""
    crispness: float = bounded(0.6, 0, 100)
    """Nats charged for alpha (1 - alpha) at each pixel of each part, so that objects are opaque."""
    max_observed: int = bounded(4, 1, 64)
    """The most views observed in a training step. Inference takes any number."""
    queries: int = bounded(2, 0, 64)
    """The most unobserved views scored in a training step."""
    pixels: int = bounded(256, 16, 1 << 16)
    """Pixels scored in each view."""
    prior_share: float = bounded(0.08, 0.01, 0.9)
    """The Structured Prior's part of the budget."""
    temperature: float = bounded(0.6, 0, 2)
    """Scales the noise of a part drawn from the prior, when inventing scenes."""


PRESETS = {"fast": WeLIS3DConfig(batch=5, lr=2.5e-3)}
