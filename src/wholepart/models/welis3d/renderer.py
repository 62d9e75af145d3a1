"""What the renderer learns: the floor and the lamp that all scenes share."""

import torch
from torch import Tensor, nn

from wholepart.rendering.floor_shadows import Lighting
from wholepart.rendering.part_splatting import PartGaussians, PixelBatch, RenderedParts, render_parts


class Renderer(nn.Module):
    def __init__(self, thickness: float) -> None:
        super().__init__()
        self.thickness = thickness
        self.floor, self.nearness = nn.Parameter(torch.tensor(-0.2)), nn.Parameter(torch.tensor(0.15))
        self.darkness = nn.Parameter(torch.tensor([0.0, 0.5]))

    @property
    def lighting(self) -> Lighting:
        return Lighting(self.floor[None], self.nearness[None], self.darkness.sigmoid()[None])

    def forward(self, parts: PartGaussians, light: Tensor, pixels: PixelBatch) -> RenderedParts:
        return render_parts(parts, pixels, self.lighting, light, self.thickness)
