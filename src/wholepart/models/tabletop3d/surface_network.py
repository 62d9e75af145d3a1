"""The third network: it corrects the volume at any point, from the pixels that the point falls on.

A voxel is three pixels wide. This places surfaces, and the borders between objects, to within a pixel.
"""

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import silu

from wholepart.models.tabletop3d.image_network import SHAPE_FEATURES, SURFACE_FEATURES, ViewFeatures
from wholepart.models.tabletop3d.unet import initialise
from wholepart.models.tabletop3d.volume_network import FIELD_CHANNELS, Field, Volume

VIEW_CHANNELS = SHAPE_FEATURES + SURFACE_FEATURES + 16
CHUNK_VALUES = 1 << 14  # points times views that are decoded at once, few enough to stay in the cache


class SurfaceNetwork(nn.Module):
    def __init__(self, volume_width: int, width: int) -> None:
        super().__init__()
        self.from_volume = nn.Linear(volume_width + 1, 2 * width)
        self.from_view = nn.Linear(VIEW_CHANNELS, width)
        self.expert = nn.Linear(width, width + 1)
        self.from_experts = nn.Linear(2 * width, width)
        self.hidden = nn.Linear(width, width)
        self.head = nn.Linear(width, FIELD_CHANNELS)
        initialise(self)
        initialise(self.head, 0.1)

    def forward(self, features: ViewFeatures, volume: Volume, points: Float[Tensor, "P 3"]) -> Field:
        coarse_maps = torch.cat([features.shape_features, features.surface_features, features.evidence()[:, 4:7]], 1)
        fine_maps = torch.cat([features.colour, features.foreground_logit / 4, features.boundary_logit / 4], 1)
        coarse = volume.grid.sample(volume.values, points)
        local = torch.cat([volume.grid.sample(volume.features, points), (points[:, 2:] / 1.5).tanh()], 1)
        chunk = max(1, len(points) if coarse.requires_grad else CHUNK_VALUES // len(fine_maps))
        corrections = [
            self._correct(features, coarse_maps, fine_maps, some_points, some_local)
            for some_points, some_local in zip(points.split(chunk), local.split(chunk), strict=True)
        ]
        return Field(points, coarse + torch.cat(corrections))

    def _correct(
        self, features: ViewFeatures, coarse_maps: Tensor, fine_maps: Tensor, points: Tensor, local: Tensor
    ) -> Float[Tensor, "P C"]:
        cameras = features.views.cameras
        projection = cameras.project(points)
        learned, depth, scale, photographed = projection.sample(coarse_maps).split(
            [coarse_maps.shape[1] - 3, 1, 1, 1], 1
        )
        fine = projection.sample(fine_maps)  # (V, 5, P)
        sees = projection.in_view[:, None] * (photographed > 0.9).float()
        gap = (depth - projection.depth[:, None]) / (1.5 * scale + 1)
        trust = sees / (1 + gap.square())
        agreed_colour = (trust * fine[:, :3]).sum(0) / (trust.sum(0) + 1e-3)
        sensed = projection.sample(features.views.depth[:, None], "nearest")
        known = (sensed > 0).float()
        sensed_gap = (sensed - projection.depth[:, None]) * known
        direction = cameras.forward[..., None].expand(-1, -1, len(points))
        inputs = [learned, fine, (fine[:, :3] - agreed_colour).abs(), (gap / 2).tanh(), direction]
        inputs += [known, sensed_gap.clamp(-1.5, 1.5), (sensed_gap / 4).tanh(), trust]

        # Each view is an expert with a weight of its own: tokens are (V, P, width).
        query, skip = self.from_volume(local).chunk(2, 1)
        tokens = silu(self.from_view(torch.cat(inputs, 1).mT) + query)
        opinion, log_weight = self.expert(tokens).split([tokens.shape[2], 1], 2)
        weight = (log_weight - 30 * (1 - sees.mT)).softmax(0) * sees.mT
        pooled = torch.cat([(weight * opinion).sum(0), (tokens * sees.mT).amax(0)], 1)
        hidden = silu(self.from_experts(pooled) + skip)
        return self.head(hidden + silu(self.hidden(hidden)))
