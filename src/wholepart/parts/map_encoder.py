"""From images to a map over `Places`, and from that map to its objects."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.geometry.projection import extent, project
from wholepart.images import read_maps
from wholepart.parts.foreground import salience
from wholepart.parts.layers import mlp
from wholepart.parts.places import APART, CELL, Places

CONTEXT = 48
FEATURES = 16
REACH = 0.6  # an object reads the map through a Gaussian window this wide, in usual radii


def _block(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, 1), nn.GroupNorm(4, outputs), nn.SiLU())


class MapEncoder(nn.Module):
    """One view's expert: every place is described by the image around the point where it projects."""

    cross: Tensor

    def __init__(self, channels: int, hidden: tuple[int, ...], probes: tuple[float, ...] = ()) -> None:
        """At each of the distances in `probes`, in usual radii, four pixels are compared with the place's own."""
        super().__init__()
        blocks = _block(3, channels // 2, 4, 2), _block(channels // 2, channels, 4, 2), _block(channels, channels, 3, 1)
        self.cnn = nn.Sequential(*blocks, nn.Conv2d(channels, FEATURES, 1))
        self.cell = mlp(FEATURES + 4 + 12 + 4 * len(probes), *hidden, 2 * CELL, gain=0.3)
        arms = torch.tensor([[1, 0], [-1, 0], [0, 1], [0, -1]])
        cross = torch.cat([torch.zeros(1, 2), *(distance * arms for distance in (0.5, *probes))])
        self.register_buffer("cross", cross, persistent=False)

    def forward(self, image: Tensor, residual: Tensor, camera: Tensor, places: Places) -> Gaussian:
        """Gaussians (B, V, N * CELL), from images (B, V, 3, H, W) with and without their background."""
        anchors, edge = places.anchors.expand(len(camera), -1, -1), extent(image.shape[-2:], image.device)
        place, depth = project(camera, anchors)
        features = self.cnn((4 * residual.flatten(0, 1)).contiguous(memory_format=torch.channels_last))
        features = read_maps(features.unflatten(0, camera.shape[:2]), place / edge).mT

        # Plain evidence gives every object a sensible start: how much stands out around here, and its colour.
        around = place[:, :, None] + (places.radius / depth)[:, :, None] * self.cross[:, None]
        around = read_maps(torch.cat([image, salience(residual)], 2), around.flatten(2, 3) / edge).unflatten(
            -1, around.shape[2:4]
        )
        colour, filled = around[:, :, :3, 0].mT * 4 - 2, around[:, :, 3, :5].mean(2)
        unlike = ((around[:, :, :3, 5:] - around[:, :, :3, :1]).abs().sum(2) * 3).tanh().mT * 3 - 1.5
        plain = torch.cat([(filled[..., None] + 0.1).log() + 1, colour], -1)

        outlook = camera[:, :, None, :2, :3].flatten(-2).expand(-1, -1, place.shape[2], -1)
        geometry = [outlook, 2 * anchors[:, None].expand_as(colour), 2 * place.clamp(-2, 2), 4 * depth - 4]
        mean, log_variance = self.cell(torch.cat([features, plain, *geometry, unlike], -1)).chunk(2, -1)
        return Gaussian(
            (mean + nn.functional.pad(plain, (0, CELL - 4))).flatten(2), log_variance.flatten(2).clamp(-8, 12) - 3
        )


@dataclass
class Peaks:
    """What a map says at its K peaks, the hottest first."""

    position: Tensor
    """(B, K, 3), in usual radii."""
    heat: Tensor
    """(B, K)."""
    colour: Tensor
    """(B, K, 3): starts out as 4 * colour - 2."""
    context: Tensor
    """(B, K, CONTEXT)."""


class PeakReader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.read = mlp(2 * CELL + 8, 96, CONTEXT)

    def forward(self, cells: Tensor, places: Places, count: int) -> Peaks:
        """The `count` hottest peaks of maps (B, N * CELL)."""
        cells, anchors = cells.unflatten(1, (-1, CELL)), places.anchors / places.radius
        peak, distance = places.peaks(cells[..., 0], count)
        closeness = -0.5 * distance.square().clamp(max=40)
        window = (2 * cells[:, None, :, 0] + closeness / REACH**2).masked_fill(distance > APART, -torch.inf).softmax(-1)
        position, near, wide = window @ anchors, window @ cells, closeness.softmax(-1) @ cells
        # The nearest hotter peak tells a second peak on one object from a second object.
        gap = (position[:, :, None] - position[:, None]).detach().norm(dim=-1)
        gap, rival = (
            gap.masked_fill(torch.ones_like(gap, dtype=torch.bool).triu(), 6).clamp(max=6).min(-1, keepdim=True)
        )
        unlike = (near - near.take_along_dim(rival, 1))[..., 1:4].detach().norm(dim=-1, keepdim=True)
        context = self.read(torch.cat([near, wide, position / 2, position - anchors[peak], gap - 3, unlike], -1))
        return Peaks(position, near[..., 0], near[..., 1:4], context)
