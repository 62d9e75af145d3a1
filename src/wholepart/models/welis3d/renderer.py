"""What the renderer learns. The rendering itself is in `rendering/part_splatting.py`, which scenes use too."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.rendering.floor_shadows import Lighting
from wholepart.rendering.part_splatting import PartGaussians, PixelBatch, RenderedParts, render_parts


class Renderer(nn.Module):
    """It holds what all scenes share: the floor's height, the lamp's, and how dark shadows are."""

    def __init__(self, config: WeLIS3DConfig) -> None:
        super().__init__()
        self.thickness = 2 * config.thickness / config.resolution  # An image is two canonical units wide.
        self.floor_height = (nn.Parameter if config.learns_floor else nn.Buffer)(torch.tensor(-0.2))
        self.lamp_nearness = nn.Parameter(torch.tensor(0.15))
        self.darkness_logit = nn.Parameter(torch.tensor([0.0, 0.5]))

    @property
    def lighting(self) -> Lighting:
        return Lighting(self.floor_height[None], self.lamp_nearness[None], self.darkness_logit.sigmoid()[None])

    def forward(self, parts: PartGaussians, slant: Float[Tensor, "B 2"], pixels: PixelBatch) -> RenderedParts:
        return render_parts(parts, pixels, self.lighting, slant, self.thickness)
