"""Resamples a capture's photos and depth into canonical views, and maps of those back."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from wholepart.geometry.pinholes import Pinholes, Projection
from wholepart.models.tabletop3d.capture import Capture, without_blends
from wholepart.models.tabletop3d.grid import PIXELS_PER_VOXEL, CanonicalViews, canonical_cameras


def same_rays(source: Pinholes, target: Pinholes) -> Projection:
    """Where each pixel of the target cameras lies in the source cameras, which stand at the same places.

    The projection's depth is the source's depth for each unit of the target's.
    """
    return source.project(target.eyes[:, None] + 100 * target.rays().flatten(1, 2))


def canonical_views(capture: Capture, outline: Float[Tensor, "P 3"]) -> CanonicalViews:
    """The views of a capture in a grid's frame, cropped to the points of `outline`."""
    cameras = canonical_cameras(capture.cameras, outline)
    # Shrinking first keeps fine detail from aliasing. It stops short, as the second resampling also blurs.
    source = capture.shrunk(1.25 * PIXELS_PER_VOXEL * capture.pixel_size)
    projection = same_rays(source.cameras, cameras)
    shape = len(cameras), *cameras.size
    photographed = projection.in_view
    if source.usable is not None:
        photographed = photographed & (projection.sample(source.usable[:, None].float())[:, 0] > 0.99)
    image = projection.sample(source.image, "bicubic").clamp(0, 1).unflatten(2, cameras.size)
    depth = image.new_zeros(shape)
    if source.depth is not None:
        sensed = without_blends(*(projection.sample(source.depth[:, None], mode) for mode in ("bilinear", "nearest")))
        depth = (sensed[:, 0] * photographed * 100 / projection.depth.clamp(min=1)).view(shape)
    return CanonicalViews(cameras, image, depth, photographed.view(shape))


def at_own_pixels(
    maps: Float[Tensor, "U 1 h w"], canonical: Pinholes, real: Pinholes
) -> tuple[Float[Tensor, "V 1 H W"], Float[Tensor, "V 1 H W"]]:
    """Maps of a capture's first U views as its first V real cameras have them, and 1 where they reach. Else 0."""
    maps = maps[: len(real)]
    projection = same_rays(canonical[: len(maps)], real[: len(maps)])
    reached = projection.in_view[:, None]
    both = pad(torch.cat([projection.sample(maps) * reached, reached], 1), (0, 0, 0, 0, 0, len(real) - len(maps)))
    values, is_reached = both.unflatten(2, real.size).chunk(2, 1)
    return values, is_reached
