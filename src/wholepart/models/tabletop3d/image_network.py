"""The first network: it reads each view on its own, beside the cues from the others."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, max_pool2d, pixel_shuffle, silu

from wholepart.geometry.pinholes import Pinholes
from wholepart.models.tabletop3d.cues import CUE_CHANNELS, HEIGHT_UNIT, cues, depth_of, normalised_colour
from wholepart.models.tabletop3d.grid import CanonicalViews
from wholepart.models.tabletop3d.unet import UNet, initialise

SHAPE_FEATURES, SURFACE_FEATURES = 10, 8


@dataclass(frozen=True)
class ViewFeatures:
    """What the image network makes of V views of H by W pixels. Most maps are at half that resolution."""

    views: CanonicalViews
    colour: Float[Tensor, "V 3 H W"]
    foreground_logit: Float[Tensor, "V 1 H W"]
    boundary_logit: Float[Tensor, "V 1 H W"]
    """Of the lines between one object and another."""
    height: Float[Tensor, "V 1 h w"]
    """Of what the pixel sees, over the support plane, in voxels."""
    log_scale: Float[Tensor, "V 1 h w"]
    """Of the Laplace distribution of that height."""
    shape_features: Float[Tensor, "V A h w"]
    """These speak of the whole ray."""
    surface_features: Float[Tensor, "V B h w"]
    """These speak of the surface that the ray meets."""

    @property
    def coarse_cameras(self) -> Pinholes:
        return self.views.cameras.resized(*self.height.shape[2:])

    @torch.no_grad()
    def evidence(self) -> Float[Tensor, "V 8 h w"]:
        """Maps that pass no gradient: colour, foreground, depth, its scale, what was photographed, and boundaries."""
        depth = depth_of(self.height[:, 0], self.coarse_cameras)[:, None]
        fine = [self.colour, self.foreground_logit.sigmoid(), self.views.photographed[:, None].float()]
        colour, foreground, photographed = avg_pool2d(torch.cat(fine, 1), 2).split([3, 1, 1], 1)
        boundary = max_pool2d(self.boundary_logit.sigmoid(), 2)
        return torch.cat([colour, foreground, depth, self.log_scale.exp(), photographed, boundary], 1)


class ImageNetwork(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.stem = nn.Conv2d(CUE_CHANNELS, width, 3, padding=1)
        self.unet = UNet(2, (width, 3 * width // 2, 2 * width, 3 * width))
        self.sizes = [4, 4, 1, 1, SHAPE_FEATURES, SURFACE_FEATURES]
        self.head = nn.Conv2d(width, sum(self.sizes), 1)
        initialise(self.stem)
        initialise(self.head, 0.3)

    def forward(self, views: CanonicalViews) -> ViewFeatures:
        with torch.no_grad():
            colour = normalised_colour(views)
            inputs = cues(views, colour).contiguous(memory_format=torch.channels_last)
        outputs = self.head(self.unet(silu(self.stem(inputs)))[0]).contiguous()
        foreground, boundary, height, log_scale, shape, surface = outputs.split(self.sizes, 1)
        return ViewFeatures(
            views=views,
            colour=colour,
            foreground_logit=pixel_shuffle(foreground, 2),
            boundary_logit=pixel_shuffle(boundary, 2) - 3,
            height=HEIGHT_UNIT / 2 * height,
            log_scale=2.5 * (log_scale / 2.5).tanh() + 0.5,
            shape_features=shape,
            surface_features=surface,
        )
