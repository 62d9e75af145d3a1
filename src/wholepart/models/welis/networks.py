"""The four networks that differ between WeLIS's presets, as the inference chain sees them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from wholepart.parts.gaussian import Gaussian
from wholepart.parts.mixture import Layers
from wholepart.parts.pixels import Pixels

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


class Networks(nn.Module, ABC):
    def explain(self, seen: Observation) -> Observation:
        """Adds what can be said about the background before any object is known."""
        return seen

    @abstractmethod
    def experts(self, seen: Observation) -> Gaussian:
        """The Global Encoder, up to the product: each view's Gaussian over the global latent, (B, V, G)."""

    @abstractmethod
    def first_slots(self, whole: Tensor) -> tuple[Tensor, Tensor | None]:
        """The Sequential Encoder: from global latents (B, G), each slot's mean and log-variance (B, K, 2Z).

        Also gives what each slot read of the global latent, (B, K, C), unless all of them read all of it.
        """

    @abstractmethod
    def refine(self, slots: Tensor, gradient: Tensor, context: Tensor, state: Any) -> tuple[Tensor, Any]:
        """The refinement network: the change to `slots` (B, K, 2Z), and its recurrent state, which starts as None."""

    @abstractmethod
    def decoder(self, viewpoint: Tensor, pixels: Pixels) -> Decode:
        """The decoder for some pixels of some views. What does not depend on the slots is computed once."""
