"""The published decoder of both models: each slot is projected into a view, then broadcast."""

import torch
from torch import Tensor, nn

from wholepart.images import read_maps
from wholepart.models.slots.networks import Decode
from wholepart.parts.broadcast import BroadcastDecoder
from wholepart.rendering.mixture import Layers
from wholepart.rendering.pixels import Pixels


def projected(projector: nn.Module, broadcast: BroadcastDecoder, view: Tensor, pixels: Pixels) -> Decode:
    """`view` (B, V, D) is what the projector is told of each viewpoint. Slots may differ by view: (B, V, K, Z)."""

    def decode(z: Tensor) -> Layers:
        pairs = (
            (z[:, None] if z.ndim == 3 else z).expand(-1, view.shape[1], -1, -1),
            view[:, :, None].expand(-1, -1, z.shape[-2], -1),
        )
        maps = broadcast(projector(torch.cat(pairs, -1)))
        values = maps.flatten(-2) if pixels.size == maps.shape[-2:] else read_maps(maps, pixels.uv)
        return Layers(values[:, :, :, :3], values[:, :, :, 3])

    return decode
