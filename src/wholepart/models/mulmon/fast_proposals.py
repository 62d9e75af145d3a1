"""Object proposals from one view: the blobs of one colour that a decoding leaves unexplained."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.geometry.nms import greedy_peaks
from wholepart.geometry.projection import extent, project
from wholepart.parts.anchors import Anchors
from wholepart.parts.colours import standardised_colour
from wholepart.parts.foreground import foreground_mask
from wholepart.rendering.mixture import Layers
from wholepart.rendering.pixels import Pixels
from wholepart.tensors import Bundle

COVERED_DISCOUNT = 0.6  # An error counts this much less where an object is already, since refinement may mend it.
COLOUR_BANDWIDTH = 0.15  # of the kernel that says which pixels are one blob
RAY_SHARPNESS = 8  # An anchor's weight falls as exp(-this * its squared distance from the ray, in object scales).


@dataclass(repr=False, eq=False)
class BlobProposals(Bundle):
    """N proposals in each scene."""

    position: Float[Tensor, "B N 3"]
    """In object scales."""
    colour: Float[Tensor, "B N 3"]
    """A `standardised_colour`."""
    log_area: Float[Tensor, "B N 1"]
    """About 0 for the least that may be an object."""
    covered: Float[Tensor, "B N 1"]
    """The share of the blob that objects cover already."""


@torch.no_grad()
def unexplained_blobs(
    layers: Layers,
    pixels: Pixels,
    camera: Float[Tensor, "B 1 3 4"],
    anchors: Anchors,
    size: tuple[int, int],
    count: int,
) -> BlobProposals:
    """The `count` largest among a sample of one view's pixels, the largest first."""
    assert pixels.colour is not None
    assert isinstance(pixels.area, Tensor)
    colour = pixels.colour[:, 0]  # (B, 3, P)
    xy = pixels.uv[:, 0] * extent(size, camera.device)  # (B, P, 2)
    covered = 1 - layers.log_masks[:, 0, 0].exp()  # (B, P)
    error = (colour - layers.blend()[:, 0]) * (1 - COVERED_DISCOUNT * covered)[:, None]
    is_unexplained = foreground_mask(error[..., None])[:, 0, :, 0]

    # An object at a pixel is taken to be as far away as the anchor that projects nearest to it.
    anchor_xy, anchor_depth = (part[:, 0] for part in project(camera, anchors.points[None]))
    radius = (anchors.object_scale / anchor_depth[..., 0]).gather(1, torch.cdist(xy, anchor_xy).argmin(2))  # (B, P)
    mass = is_unexplained * pixels.area[:, 0] * (2 / max(size) / radius).square()  # in squared radii

    weights = _blob_weights(mass, xy, radius, colour.mT, count)  # (B, N, P)
    area = weights.sum(2, keepdim=True)
    means = weights @ torch.cat([xy, colour.mT, covered[..., None]], -1) / area
    centre, mean_colour, mean_covered = means.split([2, 3, 1], -1)
    position = _lifted(centre, camera, anchors, anchor_xy, anchor_depth) / anchors.object_scale
    return BlobProposals(position, standardised_colour(mean_colour), (2 * area + 0.02).log(), mean_covered)


def _blob_weights(
    mass: Float[Tensor, "B P"],
    xy: Float[Tensor, "B P 2"],
    radius: Float[Tensor, "B P"],
    colour: Float[Tensor, "B P 3"],
    count: int,
) -> Float[Tensor, "B N P"]:
    """Each blob's mass at each pixel, by non-maximum suppression under a kernel on position and colour."""
    exponent = (torch.cdist(xy, xy) / radius[..., None]).square_()
    exponent = exponent.add_(torch.cdist(colour, colour).square_(), alpha=0.5 / COLOUR_BANDWIDTH**2)
    kernel = exponent.neg_().clamp_(min=-20).exp_()  # (B, P, P)
    scenes = torch.arange(len(kernel), device=kernel.device)

    def density(left: Tensor) -> Tensor:
        return (kernel @ left[..., None])[..., 0] * (left > 0)

    def suppress(left: Tensor, peak: Tensor) -> Tensor:
        """The fourth root of the kernel is twice as wide, so no rim of the object is left over."""
        return left * (1 - 2 * kernel[scenes, peak] ** 0.25).relu()

    weights = []
    for peak, left in greedy_peaks(mass, count, suppress, density):
        near = kernel[scenes, peak]
        weights.append(left * near.sqrt() + 1e-6 * near)  # The trace gives an empty blob a centre too.
    return torch.stack(weights, 1)


def _lifted(
    centre: Float[Tensor, "B N 2"],
    camera: Float[Tensor, "B 1 3 4"],
    anchors: Anchors,
    anchor_xy: Float[Tensor, "B A 2"],
    anchor_depth: Float[Tensor, "B A 1"],
) -> Float[Tensor, "B N 3"]:
    """One view gives only a ray. This takes the mean of the anchors near it, and moves that sideways onto it."""
    distance = torch.cdist(centre, anchor_xy) * anchor_depth.mT / anchors.object_scale  # (B, N, A)
    position = (-RAY_SHARPNESS * distance.square()).softmax(-1) @ anchors.points
    xy, depth = (part[:, 0] for part in project(camera, position))
    axes = camera[:, 0, :2, :3]
    pseudo_inverse = torch.linalg.solve_ex(axes @ axes.mT + 1e-3 * torch.eye(2, device=axes.device), axes).result
    return position + ((centre - xy) * depth) @ pseudo_inverse
