"""MulMON's published networks, layer for layer."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from wholepart.models.mulmon.config import MulMONConfig
from wholepart.models.mulmon.networks import CHANNELS, Look, Networks
from wholepart.models.slots.networks import Decode
from wholepart.models.slots.projection import projected
from wholepart.parts.broadcast import BroadcastDecoder
from wholepart.parts.layers import mlp, standardised
from wholepart.rendering.pixels import Pixels

SMALLEST = 31  # side that four unpadded convolutions of stride 2 can take


class PaperNetworks(Networks):
    grid: Tensor

    def __init__(self, config: MulMONConfig, viewpoint_size: int, size: tuple[int, int]) -> None:
        super().__init__()
        z, v, padding = config.latent, viewpoint_size, int(min(size) < SMALLEST)
        self.first = nn.Parameter(torch.randn(2 * z) - 0.5)
        self.embedding, self.projector = mlp(v, 128, v, activation=nn.ReLU), mlp(z + v, 512, z, activation=nn.ReLU)
        self.broadcast = BroadcastDecoder(z, size)
        convolutions = (nn.Conv2d(a, b, 3, 2, padding) for a, b in pairwise((CHANNELS + 2, 32, 32, 64, 64)))
        self.cnn = nn.Sequential(*[part for conv in convolutions for part in (conv, nn.ReLU(True))], nn.Flatten())
        cells = math.prod(math.ceil(side / 16) if padding else (side - 15) // 16 for side in size)
        self.code = mlp(64 * cells, 256, 128, activation=nn.ReLU)
        self.memory, self.update = nn.LSTMCell(4 * z + 128, 128), nn.Linear(128, 2 * z)
        rows, columns = (torch.linspace(-1, 1, side) for side in size)
        self.register_buffer("grid", torch.stack(torch.meshgrid(columns, rows, indexing="xy"), -1), persistent=False)

    def start(self, slots: int) -> Tensor:
        return self.first.expand(slots, -1)

    def refine(self, slots: Tensor, gradient: Tensor, evidence: Tensor, look: Look, state: Any) -> tuple[Tensor, Any]:
        maps = evidence.flatten(0, 1).mT.unflatten(1, self.grid.shape[:2])
        maps = torch.cat([maps, self.grid.expand(len(maps), -1, -1, -1)], -1).permute(0, 3, 1, 2)  # channels last
        vector = torch.cat([slots, standardised(gradient)], -1).flatten(0, 1)
        state = self.memory(torch.cat([vector, self.code(self.cnn(maps))], -1), state)
        return self.update(state[0]).view(slots.shape), state

    def decoder(self, viewpoint: Tensor, pixels: Pixels) -> Decode:
        return projected(self.projector, self.broadcast, self.embedding(viewpoint), pixels)
