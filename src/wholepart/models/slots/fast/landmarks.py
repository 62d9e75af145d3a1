"""Landmarks that need no matching: the foreground of one hue is taken to be the same object in every view."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.geometry.projection import extent, project
from wholepart.parts.foreground import foreground_mask
from wholepart.rendering.pixels import pixel_grid

HUES = 12  # and one more landmark for the greys

# Each soft test rises from 0 to 1 between two values.
CHROMA = (0.03, 0.08)  # of a pixel that has a hue
HUE_COSINE = (0.88, 0.92)  # between a pixel's hue and a landmark's
PIXELS = (0.9, 3.9)  # in a landmark

RIDGE = 0.01  # pulls a landmark that too few views see to the origin


@dataclass
class Landmarks:
    """One blob for each of J colours in each view, in image coordinates."""

    centre: Float[Tensor, "B V J 2"]
    radius: Float[Tensor, "B V J"]
    weight: Float[Tensor, "B V J"]
    """Near 1 for one compact blob, and 0 for none."""


@torch.no_grad()
def find_landmarks(
    image: Float[Tensor, "B V 3 H W"], residual: Float[Tensor, "B V 3 H W"], valid: Bool[Tensor, "B V"]
) -> Landmarks:
    """The `residual` is the image less its background."""
    size = image.shape[-2], image.shape[-1]
    membership = _hue_membership(image.flatten(-2)) * foreground_mask(residual).flatten(-2)  # (B, V, J, P)
    xy = pixel_grid(size, image.device) * extent(size, image.device)
    powers = torch.cat([torch.ones_like(xy[:, :1]), xy, xy.square().sum(1, keepdim=True)], 1)  # (P, 4)
    moments = membership @ powers
    area = moments[..., 0]  # in pixels
    centre = moments[..., 1:3] / (area[..., None] + 1e-6)
    variance = moments[..., 3] / (area + 1e-6) - centre.square().sum(-1)
    radius = (area / math.pi).sqrt() * 2 / max(size)
    # A disc's variance is half its squared radius. Two objects of one hue are spread much wider.
    roundness = (radius.square() / (2 * variance).clamp(min=1e-6)).clamp(max=1)
    return Landmarks(centre, radius, roundness.square() * _soft_test(area, PIXELS) * valid[..., None])


def triangulate(
    camera: Float[Tensor, "B V 3 4"], landmarks: Landmarks
) -> tuple[Float[Tensor, "B J 3"], Float[Tensor, "B V J"], Float[Tensor, "B V J"]]:
    """The landmarks' positions by the direct linear transform, with their squared reprojection errors and depths."""
    # Each view asks that two rows, times (point, 1), be zero.
    rows = camera[:, :, None, :2] - landmarks.centre[..., None] * camera[:, :, None, 2:]  # (B, V, J, 2, 4)
    normal = torch.einsum("bvj,bvjri,bvjrk->bjik", landmarks.weight, rows, rows)
    ridge = RIDGE * torch.eye(3, device=camera.device)
    points = torch.linalg.solve_ex(normal[..., :3, :3] + ridge, -normal[..., :3, 3:]).result[..., 0]
    xy, depth = project(camera, points)
    return points, (xy - landmarks.centre).square().sum(-1), depth[..., 0]


def _hue_membership(colour: Float[Tensor, "B V 3 P"]) -> Float[Tensor, "B V J P"]:
    """How far each pixel has each hue, and last how far it has none."""
    angle = 2 * math.pi * (torch.arange(HUES)[:, None] / HUES + torch.arange(3) / 3)
    hues = (angle.cos() * math.sqrt(2 / 3)).to(colour)  # (HUES, 3): unit vectors across the axis of the greys
    off_grey = colour - colour.mean(2, keepdim=True)
    chroma = off_grey.square().sum(2, keepdim=True).sqrt()
    has_hue = _soft_test(chroma, CHROMA)
    return torch.cat([_soft_test(hues @ (off_grey / (chroma + 1e-6)), HUE_COSINE) * has_hue, 1 - has_hue], 2)


def _soft_test(value: Tensor, ends: tuple[float, float]) -> Tensor:
    low, high = ends
    return (value - low).div_(high - low).clamp_(0, 1)
