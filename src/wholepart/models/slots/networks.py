"""What any slot model's networks take and give."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

from wholepart.rendering.mixture import Layers
from wholepart.rendering.pixels import Pixels

Decode = Callable[[Tensor], Layers]
"""Turns slots (B, K, Z) into layers, for viewpoints and pixels that are already chosen."""


@dataclass
class Observation:
    """Views as the networks take them."""

    image: Tensor
    """(B, V, 3, H, W), at the model's resolution."""
    viewpoint: Tensor
    """(B, V, D)."""
    valid: Tensor
    """(B, V)."""
    residual: Tensor | None = None
    """(B, V, 3, H, W): the image minus its background, if the networks explain that first."""
    backdrop: Tensor | None = None
    """(B, V, C): that background's code."""

    def views(self, which: slice) -> "Observation":
        return Observation(*(None if part is None else part[:, which] for part in vars(self).values()))  # type: ignore[arg-type]


class SlotNetworks(nn.Module, ABC):
    def explain(self, seen: Observation) -> Observation:
        """Adds what can be said about the background before any object is known."""
        return seen

    @abstractmethod
    def decoder(self, viewpoint: Tensor, pixels: Pixels) -> Decode:
        """The decoder for some pixels of some views. What does not depend on the slots is computed once."""
