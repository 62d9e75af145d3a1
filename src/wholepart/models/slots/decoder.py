"""What a decoder of slots does, and the published one, which WeLIS takes from MulMON."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.images import read_maps
from wholepart.models.slots.config import SlotConfig
from wholepart.parts.broadcast import BroadcastDecoder
from wholepart.parts.layers import mlp
from wholepart.rendering.mixture import Layers
from wholepart.rendering.pixels import Pixels

Decode = Callable[[Tensor], Layers]
"""Turns slots (B, K, Z) into their colours and mask logits, for viewpoints and pixels that are already chosen."""


class SlotDecoder(nn.Module, ABC):
    """All that is needed to draw slots. A `SlotScene` keeps one."""

    has_background_slot: ClassVar[bool]
    """Whether slot 0 is the background by construction."""
    presence_size: tuple[int, int]
    """The size of image on which it is judged whether a slot shows anything."""

    @abstractmethod
    def for_views(self, viewpoint: Float[Tensor, "B V D"], pixels: Pixels) -> Decode:
        """The decoder for some pixels of some views. What does not depend on the slots is computed once."""


class ProjectedBroadcastDecoder(SlotDecoder):
    """WeLIS's Table 7: a viewpoint projector takes each slot into a view, and a spatial broadcast decoder draws it.

    The output is linear, as in MulMON, where the table ends in a ReLU.
    """

    has_background_slot = False

    def __init__(self, config: SlotConfig, viewpoint_size: int, size: tuple[int, int], embedding: nn.Module) -> None:
        """`embedding` turns a viewpoint into as many numbers for the projector."""
        super().__init__()
        latent = config.latent
        self.presence_size = size
        self.embedding = embedding
        self.projector = mlp(latent + viewpoint_size, 512, latent, activation=nn.ReLU)
        self.broadcast = BroadcastDecoder(latent, size, config.decoder_channels)

    def for_views(self, viewpoint: Float[Tensor, "B V D"], pixels: Pixels) -> Decode:
        """It also takes slots (B, V, K, Z) that differ by view."""
        embedded = self.embedding(viewpoint)

        def decode(z: Tensor) -> Layers:
            slots = (z[:, None] if z.ndim == 3 else z).expand(-1, viewpoint.shape[1], -1, -1)  # (B, V, K, Z)
            views = embedded[:, :, None].expand(-1, -1, slots.shape[2], -1)
            maps = self.broadcast(self.projector(torch.cat([slots, views], -1)))  # (B, V, K, colour and logit, H, W)
            values = maps.flatten(-2) if pixels.size == maps.shape[-2:] else read_maps(maps, pixels.uv)
            return Layers(colour=values[:, :, :, :3], logit=values[:, :, :, 3])

        return decode
