"""Resamples a capture's photos and depth into canonical views."""

from jaxtyping import Float
from torch import Tensor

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
