"""A residual U-Net in two or three dimensions. It has no normalisation, so it works alike on inputs of any size."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, silu


def initialise(module: nn.Module, gain: float = 1.0) -> None:
    """Weights that keep the variance of their input, times `gain` squared, and no bias."""
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d | nn.Conv3d):
            nn.init.normal_(layer.weight, std=gain / layer.weight[0].numel() ** 0.5)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)


class UNet(nn.Module):
    """Maps features (B, widths[0], ...) to features of the same shape. Each further width halves the resolution."""

    def __init__(self, dimensions: int, widths: Sequence[int]) -> None:
        super().__init__()
        convolution = nn.Conv2d if dimensions == 2 else nn.Conv3d
        self.layout = torch.channels_last if dimensions == 2 else torch.channels_last_3d
        self.down = nn.ModuleList(convolution(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.encode = nn.ModuleList(
            nn.Sequential(nn.SiLU(), convolution(width, width, 3, 1, 1), nn.SiLU(), convolution(width, width, 3, 1, 1))
            for width in widths[1:]
        )
        self.up = nn.ModuleList(convolution(coarse, fine, 1) for fine, coarse in pairwise(widths))
        self.decode = nn.ModuleList(convolution(width, width, 3, 1, 1) for width in widths[:-1])
        initialise(self)

    def forward(self, features: Tensor) -> list[Tensor]:
        """The decoded features of every level, the finest first."""
        levels = [features.contiguous(memory_format=self.layout)]
        for down, encode in zip(self.down, self.encode, strict=True):
            coarse = down(levels[-1])
            levels.append(coarse + encode(coarse))
        for level in reversed(range(len(self.up))):
            merged = levels[level] + interpolate(self.up[level](levels[level + 1]), scale_factor=2)
            levels[level] = merged + silu(self.decode[level](merged))
        return levels
