"""Lifts the views' features into the voxel grid. Each view is an expert on every voxel that it sees."""

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.geometry.pinholes import Projection
from wholepart.models.tabletop3d.grid import Grid
from wholepart.models.tabletop3d.image_network import SHAPE_FEATURES, SURFACE_FEATURES, ViewFeatures

LIFTED_CHANNELS = 2 * SHAPE_FEATURES + SURFACE_FEATURES + 26
LOOK_CHANNELS = 5  # The last ones: the colour of the surface at a voxel, how surely it is seen, and its boundaries.
CHUNK_VALUES = 1 << 15  # voxels times views that are lifted at once, few enough to stay in the cache


def lift(features: ViewFeatures, grid: Grid) -> Float[Tensor, "C voxels"]:
    """Pools the views by statistics that do not depend on their order, and hardly on their number."""
    evidence = features.evidence()
    learned = torch.cat([features.shape_features, features.surface_features], 1)
    centres = grid.centres(learned.device).view(-1, 3)
    # Each chunk has a gradient as large as the maps, so training lifts all voxels at once.
    chunk = len(centres) if learned.requires_grad else max(1024, CHUNK_VALUES // len(learned))
    return torch.cat([_pool(features, learned, evidence, points) for points in centres.split(chunk)], 1)


def _pool(features: ViewFeatures, learned: Tensor, evidence: Tensor, points: Tensor) -> Tensor:
    """Tensors are (V, C, P) before they are pooled, and (C, P) after."""
    cameras = features.views.cameras
    projection = cameras.project(points)
    colour, foreground, depth, scale, photographed, boundary = projection.sample(evidence).split([3, 1, 1, 1, 1, 1], 1)
    sees = projection.in_view[:, None] * (photographed > 0.9).float()
    number = sees.sum(0)
    share = sees / number.clamp(min=1)

    # A view speaks for the surface only near the depth that it predicts. The gap is positive in front of that.
    gap = (depth - projection.depth[:, None]) / (1.5 * scale + 1)
    on_surface = sees * (foreground + 0.05) / (1 + gap.square()).square()
    surface_total = on_surface.sum(0)
    surface_share = on_surface / (surface_total + 0.15)
    in_front = sees * gap.sigmoid()
    empty = sees * (1 - foreground)

    shape, surface = projection.sample(learned).split([SHAPE_FEATURES, SURFACE_FEATURES], 1)
    weighted_shape = share * shape
    shape_mean = weighted_shape.sum(0)
    shape_variance = (weighted_shape * shape).sum(0) - shape_mean.square()
    colour_mean = (share * colour).sum(0)
    surface_colour = (surface_share * colour).sum(0)
    disagreement = (colour - colour_mean).abs().sum(1, keepdim=True)
    surface_disagreement = (colour - surface_colour).abs().sum(1, keepdim=True)
    towards_cameras = -cameras.forward.T @ share[:, 0]

    channels = [
        shape_mean,
        2 * (shape_variance.clamp(min=0) + 0.01).sqrt(),
        2 * (surface_share * surface).sum(0),
        colour_mean,
        (share * disagreement).sum(0),
        (surface_share * surface_disagreement).sum(0),
        2 * in_front.amax(0) - 1,
        2 * (share * in_front).sum(0) - 1,
        2 * empty.amax(0) - 1,
        2 * (share * empty).sum(0) - 1,
        number.clamp(max=4) / 2 - 1,
        towards_cameras,
        points[None, :, 2].clamp(max=30) / 10 - 1,
        (points[None, :, 2] / 1.5).tanh(),
        _sensed(features, projection, sees),
        surface_colour,
        surface_total.clamp(max=3),
        4 * (surface_share * boundary).sum(0),
    ]
    return torch.cat(channels)


def _sensed(features: ViewFeatures, projection: Projection, sees: Float[Tensor, "V 1 P"]) -> Float[Tensor, "6 P"]:
    """What the sensed depth says of each point: truncated signed distances at two scales, and their extremes."""
    if not features.views.depth.any():
        return sees.new_zeros(6, sees.shape[2])
    depth = projection.sample(features.views.depth[:, None], "nearest")
    known = sees * (depth > 0)
    share = known / known.sum(0).clamp(min=1)
    gap = depth - projection.depth[:, None]
    near = (gap / 1.5).clamp(-1, 1)
    far = (gap / 10).clamp(-1, 1)
    channels = [
        known.amax(0),
        (known * (near + 1)).amax(0),
        (known * (far + 1)).amax(0),
        (share * near).sum(0),
        (share * far).sum(0),
        2 * (known * (1 - near.abs())).amax(0),
    ]
    return torch.cat(channels)
