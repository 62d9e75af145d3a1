"""The networks that differ between WeLIS's presets, as the inference chain sees them."""

from abc import abstractmethod
from typing import Any

from torch import Tensor

from wholepart.distributions.gaussian import Gaussian
from wholepart.models.slots.networks import Observation, SlotNetworks


class Networks(SlotNetworks):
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
