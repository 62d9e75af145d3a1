"""What the image network reads: colour, disagreement between the views on the support plane, and sensed height."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import avg_pool2d, pixel_unshuffle

from wholepart.geometry.pinholes import Pinholes
from wholepart.models.tabletop3d.grid import CanonicalViews

CUE_CHANNELS = 29
LEAST_DESCENT = 0.25
HEIGHT_UNIT = 10.0  # voxels


def normalised_colour(views: CanonicalViews) -> Float[Tensor, "V 3 H W"]:
    """Colours of about unit spread round the capture's mean, with the contrast of a dark capture raised."""
    seen = views.photographed[:, None]
    mean = (views.image * seen).sum() / (3 * seen.sum()).clamp(min=1)
    return (views.image - mean) * (3 / (mean + 0.25)) * seen


def descent(cameras: Pinholes) -> Float[Tensor, "V H W"]:
    """How far each pixel's ray falls for a unit of depth.

    Depth is predicted as a height over the support plane, which is 0 on all of the table. Rays that are nearly level
    count as steeper than they are, so that a height always stands for one depth.
    """
    return (-cameras.rays()[..., 2]).clamp(min=LEAST_DESCENT)


def height_of(depth: Float[Tensor, "V H W"], cameras: Pinholes) -> Float[Tensor, "V H W"]:
    return cameras.eyes[:, 2, None, None] - depth * descent(cameras)


def depth_of(height: Float[Tensor, "V H W"], cameras: Pinholes) -> Float[Tensor, "V H W"]:
    return (cameras.eyes[:, 2, None, None] - height) / descent(cameras)


def cues(views: CanonicalViews, colour: Float[Tensor, "V 3 H W"]) -> Float[Tensor, "V C h w"]:
    """The image network's input, at half the views' resolution."""
    coarse = views.cameras.resized(*(side // 2 for side in views.cameras.size))
    seen = avg_pool2d(views.photographed[:, None].float(), 2)
    geometry = [seen, 2 * descent(coarse)[:, None] - 1]
    disagreement = _disagreement_on_plane(avg_pool2d(colour, 2), seen, coarse)
    return torch.cat([pixel_unshuffle(colour, 2), *geometry, disagreement, _sensed_height(views)], 1)


def _disagreement_on_plane(
    colour: Float[Tensor, "V 3 h w"], seen: Float[Tensor, "V 1 h w"], cameras: Pinholes
) -> Float[Tensor, "V 8 h w"]:
    """How the other views differ where each pixel's ray meets the plane. The table and its shadows do not differ."""
    count = len(cameras)
    rays = cameras.rays()
    on_plane = cameras.unproject(cameras.eyes[:, 2, None, None] / (-rays[..., 2]).clamp(min=0.02))
    projection = cameras.project(on_plane.reshape(-1, 3))
    # Below, the first axis is the other view and the second is the pixel's own: (V, V, C, P).
    warped = projection.sample(torch.cat([colour, seen], 1)).view(count, 4, count, -1).transpose(1, 2)
    others = 1 - torch.eye(count, device=colour.device)[..., None, None]
    usable = (warped[:, :, 3:] > 0.99) * projection.in_view.view(count, count, 1, -1) * others * seen.flatten(2)
    difference = warped[:, :, :3] - colour.flatten(2)
    distance = difference.abs().sum(2, keepdim=True).sqrt()
    number = usable.sum(0)
    # The views that agree best count most, as the others may see an object at this place of the plane.
    trust = usable / (distance + 0.1) ** 4
    channels = [
        (distance + 9 * (1 - usable)).amin(0) * (number > 0),
        (distance * usable).sum(0) / number.clamp(min=1),
        (distance * trust).sum(0) / (trust.sum(0) + 1e-6),
        (difference * trust).sum(0) / (trust.sum(0) + 1e-6),
        number.clamp(max=4) / 2,
        number.clamp(max=1),
    ]
    return torch.cat(channels, 1).unflatten(2, cameras.size)


def _sensed_height(views: CanonicalViews) -> Float[Tensor, "V 7 h w"]:
    """The height that depth gives each pixel: whether it is known, over the whole range, near 0, and its detail."""
    known = (views.depth > 0).float()[:, None]
    height = height_of(views.depth, views.cameras).clamp(-HEIGHT_UNIT, 5 * HEIGHT_UNIT)[:, None] * known

    def local_mean(window: int, stride: int) -> Tensor:
        total, number = avg_pool2d(torch.cat([height, known], 1), window, stride, (window - 1) // 2).chunk(2, 1)
        return total / number.clamp(min=1e-3)

    coarse = local_mean(2, 2)
    detail = ((height - local_mean(5, 1)) * known).tanh()
    return torch.cat([avg_pool2d(known, 2), coarse / HEIGHT_UNIT, coarse.tanh(), pixel_unshuffle(detail, 2)], 1)
