"""The networks that differ between MulMON's presets, as its inference sees them."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from wholepart.distributions.gaussian import Gaussian
from wholepart.models.slots.networks import Decode, Observation, SlotNetworks
from wholepart.rendering.mixture import Layers, log_normaliser
from wholepart.rendering.pixels import Pixels

CHANNELS = 15  # of `evidence`; two coordinates follow
MASK_FLOOR = 1e-6


@dataclass
class Look:
    """One view of each scene, so V = 1."""

    seen: Observation
    pixels: Pixels
    decode: Decode


class Networks(SlotNetworks):
    @abstractmethod
    def start(self, slots: int) -> Tensor:
        """lambda_0: each slot's mean and log-variance before any view, (K, 2Z)."""

    def draw(self, scenes: int, slots: int, temperature: float) -> Tensor:
        """Invented slots (S, K, Z), each drawn on its own."""
        return Gaussian.of(self.start(slots).expand(scenes, -1, -1)).sample(temperature)

    def begin(self, slots: Tensor, look: Look, earlier: Tensor) -> tuple[Tensor, Tensor]:
        """The slots (B, K, 2Z) to refine in this view, and their prior. `earlier` (B,) counts the views before."""
        return slots, slots

    @abstractmethod
    def refine(self, slots: Tensor, gradient: Tensor, evidence: Tensor, look: Look, state: Any) -> tuple[Tensor, Any]:
        """The change to `slots`, and the recurrent state, which starts as None in each view."""


def evidence(layers: Layers, colour: Tensor, sigma: float, *, per_channel: bool) -> Tensor:
    """The refinement network's image-sized inputs (B, K, CHANNELS, P), from one view's colours (B, 1, 3, P).

    They are the image; a slot's colour, mask and logit; the loss's gradients with respect to the first two, in closed
    form; the slots' shares of the colour density; the pixel's likelihood; and that likelihood without this slot.
    """
    mean, logit = layers.colour[:, 0], layers.logit[:, 0, :, None]
    mask, error = logit.softmax(1), mean - colour
    each = error.square() / (-2 * sigma**2) - log_normaliser(sigma)
    whole = each.sum(2, keepdim=True)
    with torch.no_grad():
        joint = (mask + MASK_FLOOR).log() + (each if per_channel else whole)
        peak = joint.amax(1, keepdim=True)
        weight = (joint - peak).clamp(min=-30).exp()
        total = weight.sum(1, keepdim=True)
        share, own = weight / total, mask * whole.clamp(min=-60).exp()
        likelihood = (total.log() + peak).sum(2, keepdim=True).clamp(min=-60).exp()
        without = (own.sum(1, keepdim=True) - own) / (1 - mask + 1e-5)
        slopes = share * error / sigma**2, -share.sum(2, keepdim=True) / (mask + MASK_FLOOR)
        *gradients, likelihood, without = map(_standardised, (*slopes, likelihood, without))
    parts = colour.expand_as(mean), mean, mask, logit, *gradients, whole.softmax(1), likelihood.expand_as(mask), without
    return torch.cat(parts, 2)


def _standardised(maps: Tensor) -> Tensor:
    centred = maps - maps.mean((2, 3), keepdim=True)
    return centred / (centred.square().mean((2, 3), keepdim=True).sqrt() + 1e-5)
