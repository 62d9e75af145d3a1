"""N-EM's settings. The defaults are the ``fast`` preset."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from wholepart.models.config import bounded
from wholepart.models.layered.config import LayeredConfig


@dataclass(frozen=True)
class NEMConfig(LayeredConfig):
    """The settings of `NEM` and `FastNEM`."""

    adjustable: ClassVar = ("slots", "iterations", "min_area", "temperature")

    networks: Literal["fast", "paper"] = "fast"
    """Which model and optimiser to use: the convolutional RNN-EM, or our variant that learns in minutes."""
    iterations: int = bounded(6, 1, 64)
    """Steps of expectation maximisation."""
    latent: int = bounded(8, 4, 2048)
    """Size of a component's recurrent state."""
    pull: float = bounded(1.5, 0, 100)
    """Weight of the inter-cluster loss, which pulls a component to the background where it is not responsible."""
    noise: float = bounded(0.0, 0, 1)
    """The share of input values that training replaces by uniform noise."""
    min_area: float = bounded(0.008, 0, 1)
    """The share of the image that a component must win, where it departs from the background, to count as an object."""


PRESETS = {
    "fast": NEMConfig(batch=16, sigma=0.25),
    "paper": NEMConfig(
        networks="paper",
        batch=64,
        lr=1e-3,
        default_steps=50_000,
        sigma=0.25,
        iterations=10,
        latent=250,
        pull=0.2,
        noise=0.2,
    ),
}
