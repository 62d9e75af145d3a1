"""Finds the blobs of one colour that a decoding leaves unexplained, for free slots to start at."""

import torch
from torch import Tensor

from wholepart.geometry.projection import extent, project
from wholepart.parts.foreground import salience
from wholepart.parts.places import Places
from wholepart.rendering.mixture import Layers
from wholepart.rendering.pixels import Pixels

COLOUR_REACH = 0.15


def spot(layers: Layers, pixels: Pixels, camera: Tensor, places: Places, size: tuple[int, int], count: int) -> Tensor:
    """The largest blobs in one view, (B, count, 8): the position in usual radii, 4 * colour - 2, the logarithm of the
    area, which is about 0 for the least that may be an object, and how much of the blob objects cover already."""
    assert pixels.colour is not None
    colour, edge = pixels.colour[:, 0], extent(size, camera.device)
    covered = 1 - layers.log_masks[:, 0, 0].exp()
    wrong = salience((colour - layers.blend()[:, 0])[..., None] * (1 - 0.6 * covered)[:, None, :, None])[:, 0, :, 0]
    anchors = places.anchors.expand(len(camera), -1, -1)
    place, depth = (part[:, 0] for part in project(camera, anchors))
    at = pixels.at[:, 0] * edge
    radius = (places.radius / depth[..., 0]).gather(1, torch.cdist(at, place).argmin(2))  # of an object at each pixel
    assert isinstance(pixels.area, Tensor)
    mass = wrong * pixels.area[:, 0] * (2 / max(size) / radius).square()

    apart = (torch.cdist(at, at) / radius[..., None]).square_()
    apart = apart.add_(torch.cdist(colour.mT, colour.mT).square_(), alpha=0.5 / COLOUR_REACH**2)
    kernel = apart.neg_().clamp_(min=-20).exp_()
    weights = []
    for _ in range(count):
        best = ((kernel @ mass[..., None]) * (mass > 0)[..., None]).argmax(1, keepdim=True)
        near = kernel.take_along_dim(best, 1)[:, 0]
        weights.append(mass * near.sqrt() + 1e-6 * near)
        mass = mass * (1 - 2 * near**0.25).relu()
    weight = torch.stack(weights, 1)
    area = weight.sum(2, keepdim=True)
    centre, tint, taken = (weight @ torch.cat([at, colour.mT, covered[..., None]], -1) / area).split([2, 3, 1], -1)

    # One view gives a ray. Along it, take the places where objects usually are.
    position = (-8 * (torch.cdist(centre, place) * depth.mT / places.radius).square()).softmax(-1) @ anchors
    seen, depth = (part[:, 0] for part in project(camera, position))
    axes = camera[:, 0, :2, :3]
    across = torch.linalg.solve_ex(axes @ axes.mT + 1e-3 * torch.eye(2, device=axes.device), axes).result
    position = position + ((centre - seen) * depth) @ across
    return torch.cat([position / places.radius, 4 * tint - 2, (2 * area + 0.02).log(), taken], -1)
