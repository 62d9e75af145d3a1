"""The spatial broadcast decoder (Watters et al., 2019), as MulMON and WeLIS use it."""

from contextlib import nullcontext

import torch
from jaxtyping import Float
from torch import Tensor, nn

CHUNK_VALUES = 14 * 32 * 70**2  # of a layer's output that a CPU computes at once: few enough to stay in cache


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
        """Training on a GPU runs the convolutions in bfloat16."""
        # The tiled code is the same everywhere, so its part of the first convolution is one matrix product.
        tiled, placed = self.first.weight.split([code.shape[-1], 2], 1)
        from_code = nn.functional.linear(code.flatten(0, -2), tiled.sum((2, 3)))
        from_grid = nn.functional.conv2d(self.grid, placed, self.first.bias).permute(1, 2, 0).contiguous()
        in_bfloat16 = self.training and code.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
        if in_bfloat16:
            from_code = from_code.bfloat16()
            from_grid = from_grid.bfloat16()
        with torch.autocast("cuda", torch.bfloat16) if in_bfloat16 else nullcontext():
            maps = [  # channels last in memory
                self.rest(part[..., None, None] + from_grid[None].permute(0, 3, 1, 2))
                for part in from_code.split(
                    max(1, CHUNK_VALUES // from_grid.numel()) if code.is_cpu else len(from_code)
                )
            ]
        return torch.cat(maps).to(code.dtype).unflatten(0, code.shape[:-1])
