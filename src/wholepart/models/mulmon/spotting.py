"""Finds the blobs of one colour that a decoding leaves unexplained, for free slots to start at."""

import torch
from torch import Tensor

from wholepart.geometry.nms import greedy_peaks
from wholepart.geometry.projection import extent, project
from wholepart.parts.anchors import Anchors
from wholepart.parts.colours import standardised_colour
from wholepart.parts.foreground import foreground_mask
from wholepart.rendering.mixture import Layers
from wholepart.rendering.pixels import Pixels

COLOUR_REACH = 0.15


def spot(layers: Layers, pixels: Pixels, camera: Tensor, anchors: Anchors, size: tuple[int, int], count: int) -> Tensor:
    """The largest blobs in one view, (B, count, 8): the position in usual radii, 4 * colour - 2, the logarithm of the
    area, which is about 0 for the least that may be an object, and how much of the blob objects cover already."""
    assert pixels.colour is not None
    colour, edge = pixels.colour[:, 0], extent(size, camera.device)
    covered = 1 - layers.log_masks[:, 0, 0].exp()
    wrong = foreground_mask((colour - layers.blend()[:, 0])[..., None] * (1 - 0.6 * covered)[:, None, :, None])[
        :, 0, :, 0
    ]
    points = anchors.points.expand(len(camera), -1, -1)
    place, depth = (part[:, 0] for part in project(camera, points))
    at = pixels.uv[:, 0] * edge
    radius = (anchors.object_scale / depth[..., 0]).gather(
        1, torch.cdist(at, place).argmin(2)
    )  # of an object at each pixel
    assert isinstance(pixels.area, Tensor)
    mass = wrong * pixels.area[:, 0] * (2 / max(size) / radius).square()

    apart = (torch.cdist(at, at) / radius[..., None]).square_()
    apart = apart.add_(torch.cdist(colour.mT, colour.mT).square_(), alpha=0.5 / COLOUR_REACH**2)
    kernel = apart.neg_().clamp_(min=-20).exp_()
    scenes = torch.arange(len(kernel), device=kernel.device)

    def blob_mass(left: Tensor) -> Tensor:
        return (kernel @ left[..., None])[..., 0] * (left > 0)

    def suppress(left: Tensor, pick: Tensor) -> Tensor:
        return left * (1 - 2 * kernel[scenes, pick] ** 0.25).relu()

    weights = []
    for pick, left in greedy_peaks(mass, count, suppress, blob_mass):
        near = kernel[scenes, pick]
        weights.append(left * near.sqrt() + 1e-6 * near)
    weight = torch.stack(weights, 1)
    area = weight.sum(2, keepdim=True)
    centre, tint, taken = (weight @ torch.cat([at, colour.mT, covered[..., None]], -1) / area).split([2, 3, 1], -1)

    # One view gives a ray. Along it, take the places where objects usually are.
    position = (-8 * (torch.cdist(centre, place) * depth.mT / anchors.object_scale).square()).softmax(-1) @ points
    seen, depth = (part[:, 0] for part in project(camera, position))
    axes = camera[:, 0, :2, :3]
    across = torch.linalg.solve_ex(axes @ axes.mT + 1e-3 * torch.eye(2, device=axes.device), axes).result
    position = position + ((centre - seen) * depth) @ across
    return torch.cat([position / anchors.object_scale, standardised_colour(tint), (2 * area + 0.02).log(), taken], -1)
