"""From a part's latent to its 3D Gaussians, and to the few that make its shadow."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wholepart.models.welis3d.sectors import SECTORS, Sectors, turns
from wholepart.parts.layers import mlp
from wholepart.tensors import Bundle

# A part's latent: its pose, a code that all its sectors share, then each sector's own code.
POSITION = slice(0, 3)  # in usual radii
SIZE = 3
TINT = slice(4, 7)
POSE, SHARED, LOCAL = 7, 15, 3  # where the pose and the shared code end; the size of a sector's code
LATENT = SHARED + SECTORS * LOCAL

# A part's Gaussians: those of its sectors, two caps, glints, and shadows.
GLINTS = 3  # start small and inside: a highlight on a round object is a fixed point in it
CAST, CONTACT = 3, 2  # shadow Gaussians that follow the scene's light, and that lie straight below
SHADOWS = CAST + CONTACT
CORE = 2 + GLINTS + SHADOWS
TRAITS = 20  # of one Gaussian: mean and axes 12, gain, paint, colour 3, sheen 3

SURFACE = 0.5 * math.log(math.log(2))  # the log density d at which the opacity, 1 - exp(-d^2), is a half


def surface_radius(gain: Tensor) -> Tensor:
    """In standard deviations, where a lone Gaussian with this log density is half opaque."""
    return (2 * (gain - SURFACE)).clamp(min=0).sqrt()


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

    @property
    def bottom(self) -> Tensor:
        """(K,): the height of each part's lowest point."""
        height, radius = self.geometry[..., 2, :, :, :-SHADOWS], surface_radius(self.tone[..., 0, :, :-SHADOWS])
        lowest = height[..., 0, :, :] - radius * height[..., 1:, :, :].norm(dim=-3)
        return lowest.masked_fill(radius < radius.amax(-1, keepdim=True).clamp(max=0.5), torch.inf).amin(-1)

    def pick(self, index: Tensor) -> "Parts":
        """The parts (B, M) of each scene of a batch."""
        wide = index[:, None, None, :, None]
        tone = self.tone.take_along_dim(wide[:, 0], -2)
        geometry, outlook = self.geometry.take_along_dim(wide, -2), self.outlook.take_along_dim(wide, -2)
        return Parts(self.presence.gather(1, index), geometry, tone, outlook)


class ShapeDecoder(nn.Module):
    scale: Tensor
    cos: Tensor
    sin: Tensor
    partner: Tensor

    def __init__(self, levels: int) -> None:
        super().__init__()
        self.sectors, self.own, self.common = Sectors(), nn.Linear(SECTORS * LOCAL + 3, 96), nn.Linear(SHARED - 3, 96)
        self.side = nn.Parameter(torch.zeros(SECTORS, 96))  # the light does not turn with the object
        self.net = nn.Sequential(nn.SiLU(), nn.Linear(96, 96), nn.SiLU())
        self.rim, self.digest = mlp(96, TRAITS * levels, gain=0.15), nn.Linear(96, 12)
        self.core = mlp(12 * SECTORS + 96, 64, TRAITS * CORE, gain=0.15)

        # A sector's code starts out meaning: further out, further round, brighter.
        plain = torch.zeros(LOCAL, levels, TRAITS)
        plain[0, :, 0], plain[1, :, 4], plain[2, :, 14:17] = 0.3, 0.3, 0.15
        self.plain = nn.Parameter(plain.flatten(1))

        latitude = torch.linspace(-0.75, 0.75, levels).repeat(SECTORS)
        rim = 0.62 * torch.stack([latitude.cos(), torch.zeros_like(latitude), 1.1 * latitude.sin()])
        caps = torch.tensor([[0, 0], [0, 0], [0.55, -0.55]])
        mean, count = torch.cat([rim, caps, 0.2 * torch.randn(3, GLINTS + SHADOWS)], 1), SECTORS * levels + 2
        spread = torch.tensor([0.19] * count + [0.08] * GLINTS + [0.35] * CAST + [0.6] * CONTACT)
        tone = torch.zeros(8, len(spread))
        tone[0, :count], tone[0, -SHADOWS:], tone[1, count:-SHADOWS] = 1.0, -2.0, 4.0
        geometry = torch.cat([mean[:, None], torch.eye(3)[..., None] * spread], 1)
        self.start = nn.Parameter(torch.cat([geometry.flatten(0, 1), tone]))

        # Turning every Gaussian out of its sector's frame mixes each x trait with its y trait.
        turn = torch.cat([turns().repeat_interleave(levels, 0), torch.eye(3).expand(CORE, 3, 3)])
        x, y = [0, 1, 2, 3, 17], [4, 5, 6, 7, 18]
        cos, sin, partner = torch.ones(TRAITS, 1, len(turn)), torch.zeros(TRAITS, 1, len(turn)), torch.arange(TRAITS)
        cos[x + y], sin[x], sin[y], partner[x + y] = turn[:, 0, 0], turn[:, 0, 1], turn[:, 1, 0], torch.tensor(y + x)
        scale = torch.tensor([0.5, 0.15, 0.15, 0.15] * 3 + [2.0] * 8)[:, None, None]
        for name, constant in {"scale": scale, "cos": cos, "sin": sin, "partner": partner}.items():
            self.register_buffer(name, constant, persistent=False)

    def traits(self, latent: Tensor) -> Tensor:
        """What the code says of each Gaussian, as departures (B, TRAITS, K, G) from a plain ball, in sector frames."""
        position, shared, local = latent.split([3, SHARED - 3, SECTORS * LOCAL], -1)
        local = local.unflatten(-1, (SECTORS, LOCAL))
        own = torch.cat([self.sectors.around(local), self.sectors.into(position / 4)], -1)
        hidden = self.net(self.own(own) + self.common(shared)[:, :, None] + self.side)
        core = self.core(torch.cat([self.digest(hidden).flatten(2), hidden.mean(2)], -1))
        return (
            torch.cat([(self.rim(hidden) + local @ self.plain).flatten(2), core], -1)
            .unflatten(-1, (-1, TRAITS))
            .permute(0, 3, 1, 2)
            .contiguous()
        )

    def forward(self, latent: Tensor, traits: Tensor, presence: Tensor, radius: Tensor) -> Parts:
        traits = torch.addcmul(self.start[:, None], traits, self.scale)
        traits = torch.addcmul(self.cos * traits, self.sin, traits.index_select(1, self.partner))
        own, gain, paint, colour, sheen = traits.split([12, 1, 1, 3, 3], 1)
        position, size, tint = latent[..., :POSE].mT[..., None].split([3, 1, 3], 1)
        own = own.unflatten(1, (3, 4))
        centre = nn.functional.pad(position[:, :, None], (0, 0, 0, 0, 0, 3))
        geometry = radius * torch.addcmul(centre, own, (0.3 * size).tanh().exp()[:, None])
        tone = torch.cat([gain.clamp(max=5), paint.clamp(-8, 8), colour + tint], 1)
        return Parts(presence, geometry, tone, torch.stack([3.5 * own[:, :, 0].clamp(-2, 2), sheen], 2))
