"""From one view to a Gaussian over the numbers of every anchor: that view's expert on the anchor map."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.geometry.projection import extent, project
from wholepart.images import read_maps, resize
from wholepart.parts.anchors import ANCHOR_CHANNELS, Anchors
from wholepart.parts.colours import standardised_colour
from wholepart.parts.layers import mlp

FEATURES = 16  # of the convolutional network
SMALLEST_SIDE = 4  # that its two strides can take. A narrower image is stretched.
DIRECT = 4  # numbers that are read straight from the image: the amount of foreground, and the colour
GEOMETRY = 12  # the camera's two lateral axes, the anchor, its image coordinates and its depth
NEAR = 5  # points at which the foreground is read: the anchor's own, and four at half an object scale from it


def _block(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, 1), nn.GroupNorm(4, outputs), nn.SiLU())


class AnchorEncoder(nn.Module):
    """Describes every anchor by the image round the point where it projects, with one network for all anchors."""

    offsets: Float[Tensor, "R 2"]
    """Where the image is read round an anchor, in object scales."""

    def __init__(self, channels: int, hidden: tuple[int, ...], probes: tuple[float, ...] = ()) -> None:
        """At each of the distances in `probes`, in object scales, four pixels are compared with the anchor's own."""
        super().__init__()
        self.cnn = nn.Sequential(
            _block(3, channels // 2, 4, 2),
            _block(channels // 2, channels, 4, 2),
            _block(channels, channels, 3, 1),
            nn.Conv2d(channels, FEATURES, 1),
        )
        self.head = mlp(FEATURES + DIRECT + GEOMETRY + 4 * len(probes), *hidden, 2 * ANCHOR_CHANNELS, gain=0.3)
        cross = torch.tensor([[1, 0], [-1, 0], [0, 1], [0, -1]])
        offsets = torch.cat([torch.zeros(1, 2), *(distance * cross for distance in (0.5, *probes))])
        self.register_buffer("offsets", offsets, persistent=False)

    def forward(
        self,
        image: Float[Tensor, "B V 3 H W"],
        residual: Float[Tensor, "B V 3 h w"],
        foreground: Float[Tensor, "B V 1 H W"],
        camera: Float[Tensor, "B V 3 4"],
        anchors: Anchors,
    ) -> Gaussian:
        """Gaussians (B, V, N * ANCHOR_CHANNELS). The `residual` is the image less its background, at any size."""
        points = anchors.points.expand(len(camera), -1, -1)
        corner = extent(image.shape[-2:], image.device)
        xy, depth = project(camera, points)  # (B, V, N, 2) and (B, V, N, 1)
        residual = resize(residual, (max(SMALLEST_SIDE, residual.shape[-2]), max(SMALLEST_SIDE, residual.shape[-1])))
        features = self.cnn((4 * residual.flatten(0, 1)).contiguous(memory_format=torch.channels_last))
        features = read_maps(features.unflatten(0, camera.shape[:2]), xy / corner).mT  # (B, V, N, FEATURES)

        probes = xy[:, :, None] + (anchors.object_scale / depth)[:, :, None] * self.offsets[:, None]  # (B, V, R, N, 2)
        values = read_maps(torch.cat([image, foreground], 2), probes.flatten(2, 3) / corner)
        values = values.unflatten(-1, probes.shape[2:4])  # (B, V, colour and foreground, R, N)
        colour = standardised_colour(values[:, :, :3, 0].mT)
        coverage = values[:, :, 3, :NEAR].mean(2)
        direct = torch.cat([(coverage[..., None] + 0.1).log() + 1, colour], -1)  # (B, V, N, DIRECT)
        # Whether the colour changes at each farther probe says where the object's edges are.
        edges = ((values[:, :, :3, NEAR:] - values[:, :, :3, :1]).abs().sum(2) * 3).tanh().mT * 3 - 1.5

        lateral_axes = camera[:, :, None, :2, :3].flatten(-2).expand(-1, -1, xy.shape[2], -1)
        geometry = [lateral_axes, 2 * points[:, None].expand_as(colour), 2 * xy.clamp(-2, 2), 4 * depth - 4]
        mean, log_variance = self.head(torch.cat([features, direct, *geometry, edges], -1)).chunk(2, -1)
        # The skip connection makes the first numbers a usable heatmap and colour before anything has been learned.
        mean = mean + nn.functional.pad(direct, (0, ANCHOR_CHANNELS - DIRECT))
        return Gaussian(mean.flatten(2), log_variance.flatten(2).clamp(-8, 12) - 3)
