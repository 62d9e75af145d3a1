"""tabletop3d's settings. It has one preset."""

from dataclasses import dataclass
from typing import ClassVar

from wholepart.models.config import Config, bounded


@dataclass(frozen=True)
class Tabletop3DConfig(Config):
    adjustable: ClassVar[tuple[str, ...]] = ("iterations", "use_depth", "max_views")

    resolution: int = bounded(1280, 8, 4096)
    """The longer side, in pixels, past which photos are shrunk before it looks at them. It renders at any size."""
    iterations: int = bounded(24, 0, 1000)
    """Steps of refinement against the photos. With 0, the networks' surfaces are only coloured."""
    use_depth: bool = True
    """Whether to use the depth that views come with."""
    max_views: int = bounded(24, 3, 300)
    """Of more views than this, it takes those that are best spread."""
    image_width: int = bounded(32, 2, 256)
    """Channels at the image network's finest level."""
    volume_width: int = bounded(24, 2, 256)
    """Channels at the volume network's finest level."""
    surface_width: int = bounded(40, 2, 256)
    """Hidden units of the surface network."""
    grouping_width: int = bounded(48, 2, 256)
    """Hidden units of the grouping network."""


PRESETS = {"fast": Tabletop3DConfig(batch=2, lr=4e-3)}
