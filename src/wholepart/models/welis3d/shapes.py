"""From a part's latent to its 3D Gaussians, and to the few that make its shadow."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wholepart.parts.layers import mlp
from wholepart.tensors import Bundle

# A part's latent.
POSITION = slice(0, 3)  # in usual radii
SIZE = 3
TINT = slice(4, 7)
POSE = 7  # the code follows

CAST, CONTACT = 3, 2  # shadow Gaussians that follow the scene's light, and that lie straight below
SHADOWS = CAST + CONTACT
GLINTS = 3  # Gaussians that start small and inside: a highlight on a round object is a fixed point in it
TRAITS = 20  # of one Gaussian: mean and axes 12, gain, paint, colour 3, sheen 3


def surface_radius(gain: Tensor) -> Tensor:
    """In standard deviations, where a lone Gaussian with this log density is half opaque."""
    return (2 * (gain - math.log(math.log(2)))).clamp(min=0).sqrt()


@dataclass(repr=False, eq=False)
class Parts(Bundle):
    """K parts of G Gaussians on the stage, of which the last `SHADOWS` only cast shadows. A batch has a scene axis."""

    presence: Tensor
    """(K,)."""
    geometry: Tensor
    """(3, 4, K, G): each Gaussian's mean, then its three axes."""
    tone: Tensor
    """(5, K, G): log density at the mean, log weight in the part's colour, and the colour's logits."""
    outlook: Tensor
    """(3, 2, K, G): vectors whose products with the direction to the eye add to that weight, and to those logits."""

    @property
    def batch_size(self) -> int | None:
        return len(self.presence) if self.presence.ndim == 2 else None

    @property
    def centre(self) -> Tensor:
        """(3, K): the mean of each part's solid Gaussians."""
        return self.geometry[..., 0, :, :-SHADOWS].mean(-1)


class ShapeDecoder(nn.Module):
    scale: Tensor

    def __init__(self, latent: int, gaussians: int) -> None:
        super().__init__()
        self.net = mlp(POSE + latent, 192, 192, TRAITS * (gaussians + SHADOWS), gain=0.1)
        count = gaussians - GLINTS
        height, turn = 1 - (2 * torch.arange(count) + 1) / count, 2.39996 * torch.arange(count)
        sphere = torch.stack([(1 - height**2).sqrt() * turn.cos(), (1 - height**2).sqrt() * turn.sin(), height])
        mean = torch.cat([0.45 * sphere, 0.2 * torch.randn(3, GLINTS + SHADOWS)], 1)
        spread = torch.tensor([0.2] * count + [0.08] * GLINTS + [0.35] * CAST + [0.6] * CONTACT)
        tone = torch.zeros(8, gaussians + SHADOWS)
        tone[0, :count], tone[0, gaussians:], tone[1, count:gaussians] = 1.0, -2.0, 4.0
        geometry = torch.cat([mean[:, None], torch.eye(3)[..., None] * spread], 1)
        self.start = nn.Parameter(torch.cat([geometry.flatten(0, 1), tone]))
        scale = torch.tensor([0.5, 0.15, 0.15, 0.15] * 3 + [2.0, 2.0] + [2.0] * 3 + [2.0] * 3)
        self.register_buffer("scale", scale[:, None, None], persistent=False)

    def traits(self, latent: Tensor) -> Tensor:
        """What the code says of each Gaussian, as departures (B, TRAITS, K, G) from a plain ball."""
        inputs = torch.cat([latent[..., POSITION] / 3, latent[..., SIZE:]], -1)
        return self.net(inputs).unflatten(-1, (TRAITS, -1)).transpose(1, 2)

    def forward(self, latent: Tensor, traits: Tensor, presence: Tensor, radius: Tensor) -> Parts:
        own, gain, paint, colour, sheen = torch.addcmul(self.start[:, None], traits, self.scale).split(
            [12, 1, 1, 3, 3], 1
        )
        position, size, tint = latent[..., :POSE].mT[..., None].split([3, 1, 3], 1)
        own = own.unflatten(1, (3, 4))
        geometry = own * (radius * (0.3 * size).tanh().exp())[:, None] + nn.functional.pad(
            radius * position[:, :, None], (0, 0, 0, 0, 0, 3)
        )
        tone = torch.cat([gain.clamp(max=5), paint.clamp(-8, 8), colour + tint], 1)
        return Parts(presence, geometry, tone, torch.stack([3.5 * own[:, :, 0].clamp(-2, 2), sheen], 2))
