"""A camera that is learned from images and viewpoint vectors alone.

Blobs of one colour are landmarks that can be told apart in every view. Cameras and landmarks are then fitted to each
other, as in bundle adjustment. The resulting world has an arbitrary origin and orientation, may be mirrored, and
has half the image's longer side as its unit.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wholepart.geometry.projection import extent, project
from wholepart.parts.anchors import Anchors
from wholepart.parts.foreground import foreground_mask
from wholepart.parts.layers import mlp
from wholepart.rendering.pixels import pixel_grid

HUES = 12
SLACK = 0.03  # a landmark that misses by more than this was probably hidden, or was two objects


@dataclass
class Landmarks:
    """One blob for each of J colours, in each view."""

    centre: Tensor
    """(B, V, J, 2)."""
    radius: Tensor
    """(B, V, J)."""
    weight: Tensor
    """(B, V, J): near 1 for one compact blob, 0 for none."""


class Lens(nn.Module):
    """Maps a viewpoint vector to a 3x4 projection."""

    def __init__(self, viewpoint_size: int) -> None:
        super().__init__()
        self.linear, self.bend = mlp(viewpoint_size, 11, gain=0.5), mlp(viewpoint_size, 64, 64, 11, gain=0.1)

    def forward(self, viewpoint: Tensor, freedom: float = 1.0) -> Tensor:
        """Cameras (B, V, 3, 4) for standardised viewpoints (B, V, D). The world's origin has depth 1."""
        affine, perspective = (self.linear(viewpoint) + freedom * self.bend(viewpoint)).split([8, 3], -1)
        return torch.cat([affine, nn.functional.pad(0.2 * freedom * perspective, (0, 1), value=1)], -1).unflatten(
            -1, (3, 4)
        )

    @torch.no_grad()
    def landmarks(self, image: Tensor, residual: Tensor, valid: Tensor) -> Landmarks:
        """The blobs of each hue, and of no hue, that stand out in images (B, V, 3, H, W)."""
        size, colour = (image.shape[-2], image.shape[-1]), image.flatten(-2)
        angle = 2 * math.pi * (torch.arange(HUES)[:, None] / HUES + torch.arange(3) / 3)
        chroma = colour - colour.mean(2, keepdim=True)
        strength = chroma.square().sum(2, keepdim=True).sqrt()
        likeness = (angle.cos() * math.sqrt(2 / 3)).to(colour) @ (chroma / (strength + 1e-6))
        coloured = (20 * strength - 0.6).clamp(0, 1)
        member = torch.cat([((likeness - 0.88) * 25).clamp(0, 1) * coloured, 1 - coloured], 2)
        at = pixel_grid(size, image.device) * extent(size, image.device)
        moments = torch.cat([torch.ones_like(at[:, :1]), at, at.square().sum(1, keepdim=True)], 1)
        pixels, first, second = ((member * foreground_mask(residual).flatten(-2)) @ moments).split([1, 2, 1], -1)
        pixels, centre, second = pixels[..., 0], first / (pixels + 1e-6), (second / (pixels + 1e-6))[..., 0]
        radius = (pixels / math.pi).sqrt() * 2 / max(size)
        roundness = (radius.square() / (2 * (second - centre.square().sum(-1))).clamp(min=1e-6)).clamp(max=1)
        return Landmarks(centre, radius, roundness.square() * (pixels / 3 - 0.3).clamp(0, 1) * valid[..., None])

    def loss(self, marks: Landmarks, viewpoint: Tensor, freedom: float) -> Tensor:
        """Robust reprojection error, and a pull towards cameras that keep angles and look at the origin.

        Raise `freedom` from 0 to 1 during the fit: at 0 the cameras are affine and linear in the viewpoint, and the
        error is nearly quadratic, which leaves few local minima.
        """
        camera = self(viewpoint, freedom)
        _, miss, _ = _triangulate(camera, marks)
        error = (marks.weight * (miss / (SLACK * (3 - 2 * freedom)) ** 2).log1p()).sum() / (marks.weight.sum() + 1e-6)
        axes = camera[..., :2, :3]
        skew = (axes @ axes.mT - torch.eye(2, device=axes.device)).square().sum((-1, -2))
        drift = camera[..., :2, 3].square().sum(-1) + camera[..., 2, :3].square().sum(-1)
        return error + ((0.02 + freedom) * skew + 0.1 * drift).mean()

    @torch.no_grad()
    def survey(self, marks: Landmarks, viewpoint: Tensor, anchors: Anchors) -> None:
        """Spreads `anchors` over where landmarks were found, and measures their usual radius."""
        points, miss, depth = _triangulate(self(viewpoint), marks)
        trust = marks.weight / (1 + miss / SLACK**2)
        radii = ((trust * marks.radius * depth).sum(1) / (trust.sum(1) + 1e-6)).flatten()
        weight = trust.mean(1).flatten().square()
        anchors.init_from_data(
            points.flatten(0, 1), weight, radii[torch.multinomial(weight + 1e-12, 1000, replacement=True)].median()
        )


def _triangulate(camera: Tensor, marks: Landmarks) -> tuple[Tensor, Tensor, Tensor]:
    """The landmarks' positions (B, J, 3) by least squares, with their squared misses and depths (B, V, J)."""
    rows = camera[:, :, None, :2] - marks.centre[..., None] * camera[:, :, None, 2:]  # rows . (point, 1) = 0
    normal = torch.einsum("bvj,bvjri,bvjrk->bjik", marks.weight, rows, rows)
    ridge = 0.01 * torch.eye(3, device=camera.device)
    points = torch.linalg.solve_ex(normal[..., :3, :3] + ridge, -normal[..., :3, 3:]).result[..., 0]
    place, depth = project(camera, points)
    return points, (place - marks.centre).square().sum(-1), depth[..., 0]
