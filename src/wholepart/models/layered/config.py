"""The settings that every model of a single image has."""

from dataclasses import dataclass

from wholepart.models.config import Config, bounded


@dataclass(frozen=True)
class LayeredConfig(Config):
    """The base of the configs of `LayeredModel`."""

    slots: int = bounded(4, 1, 64)
    """The most objects in a scene."""
    sigma: float = bounded(0.3, 0.005, 2)
    """Standard deviation of a colour."""
    temperature: float = bounded(0.6, 0, 2)
    """Scales the noise of an object's latent, when sampling scenes."""
