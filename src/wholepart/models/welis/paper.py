"""The networks of the WeLIS paper, layer for layer: Tables 3, 4, 5 and 7."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.models.slots.networks import Decode, Observation
from wholepart.models.slots.projection import projected
from wholepart.models.welis.config import WeLISConfig
from wholepart.models.welis.networks import Networks
from wholepart.parts.broadcast import BroadcastDecoder
from wholepart.parts.layers import mlp, standardised
from wholepart.rendering.pixels import Pixels


class PaperNetworks(Networks):
    def __init__(self, config: WeLISConfig, viewpoint_size: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.slots, self.size = config.slots, size
        z, g, v = config.latent, config.global_latent, viewpoint_size
        # Table 3
        convolutions = (nn.Conv2d(a, b, 3, stride=2, padding=1) for a, b in pairwise((3, 32, 32, 64, 64)))
        self.cnn = nn.Sequential(*[module for conv in convolutions for module in (conv, nn.ReLU())], nn.Flatten())
        self.embedding = mlp(v, 128, v, activation=nn.ReLU)
        self.expert = mlp(64 * math.prod(math.ceil(side / 16) for side in size) + v, 256, 2 * g)
        # Table 4
        self.sequence, self.slot = nn.LSTMCell(2 * z + g, 256), nn.Linear(256, 2 * z)
        # Table 5
        self.evidence, self.update = mlp(4 * z + 2 * g, 256, 256, activation=nn.ELU), nn.LSTMCell(256, 2 * z)
        # Table 7
        self.projector, self.broadcast = mlp(z + v, 512, z, activation=nn.ReLU), BroadcastDecoder(z, size)

    def experts(self, seen: Observation) -> Gaussian:
        features = self.cnn(seen.image.flatten(0, 1)).unflatten(0, seen.valid.shape)
        return Gaussian.of(self.expert(torch.cat([features, self.embedding(seen.viewpoint)], -1)))

    def first_slots(self, whole: Tensor) -> tuple[Tensor, None]:
        slots, state = [whole.new_zeros(len(whole), self.slot.out_features)], None
        for _ in range(self.slots):
            state = self.sequence(torch.cat([slots[-1], whole], -1), state)
            slots.append(self.slot(state[0]))
        return torch.stack(slots[1:], 1), None

    def refine(self, slots: Tensor, gradient: Tensor, context: Tensor, state: Any) -> tuple[Tensor, Any]:
        state = self.update(self.evidence(torch.cat([slots, standardised(gradient), context], -1)).flatten(0, 1), state)
        return state[0].view_as(slots), state

    def decoder(self, viewpoint: Tensor, pixels: Pixels) -> Decode:
        return projected(self.projector, self.broadcast, viewpoint, pixels)
