"""The spatial broadcast decoder (Watters et al., 2019), as MulMON and WeLIS use it."""

from contextlib import nullcontext

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.parts.layers import has_bfloat16

CHUNK_VALUES = 1 << 19  # of a layer's output that a CPU computes at once: few enough to stay in cache


class BroadcastDecoder(nn.Module):
    """Tiles a code over a coordinate grid, then four unpadded 3x3 convolutions and a 1x1 one to colour and logit."""

    grid: Float[Tensor, "2 H+8 W+8"]

    def __init__(self, latent: int, size: tuple[int, int], channels: int = 32) -> None:
        super().__init__()
        self.first = nn.Conv2d(latent + 2, channels, 3)
        hidden = [module for _ in range(3) for module in (nn.Conv2d(channels, channels, 3), nn.ReLU(inplace=True))]
        self.rest = nn.Sequential(nn.ReLU(inplace=True), *hidden, nn.Conv2d(channels, 4, 1))
        rows, columns = (torch.linspace(-1, 1, side + 8) for side in size)
        self.register_buffer("grid", torch.stack(torch.meshgrid(columns, rows, indexing="xy")), persistent=False)

    def forward(self, code: Float[Tensor, "*batch Z"]) -> Float[Tensor, "*batch 4 H W"]:
        """Training runs the convolutions in bfloat16, on a device that has instructions for it."""
        # The tiled code is the same everywhere, so its part of the first convolution is one matrix product.
        tiled, placed = self.first.weight.split([code.shape[-1], 2], 1)
        from_code = nn.functional.linear(code.flatten(0, -2), tiled.sum((2, 3)))  # (N, C)
        from_grid = nn.functional.conv2d(self.grid, placed, self.first.bias).permute(1, 2, 0).contiguous()  # (H, W, C)
        in_bfloat16 = self.training and code.dtype == torch.float32 and has_bfloat16(code.device)
        if in_bfloat16:
            from_code = from_code.bfloat16()
            from_grid = from_grid.bfloat16()
        at_once = max(1, CHUNK_VALUES // from_grid.numel()) if code.is_cpu else len(from_code)
        # With autocast's cache, the chunks' gradients for a weight would be summed in bfloat16.
        with torch.autocast(code.device.type, torch.bfloat16, cache_enabled=False) if in_bfloat16 else nullcontext():
            # The channels stay last in memory, for the values and for their gradients.
            maps = [
                self.rest((part[:, None, None] + from_grid).permute(0, 3, 1, 2)) for part in from_code.split(at_once)
            ]
        return torch.cat(maps).to(code.dtype, memory_format=torch.contiguous_format).unflatten(0, code.shape[:-1])
