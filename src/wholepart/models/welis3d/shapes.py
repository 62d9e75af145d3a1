"""From a part's latent to its 3D Gaussians, and to the few that make its shadow."""

import torch
from torch import Tensor, nn

from wholepart.models.welis3d.sectors import SECTORS, Sectors, turns
from wholepart.parts.layers import mlp
from wholepart.rendering.floor_shadows import CAST, CASTERS, CONTACT
from wholepart.rendering.part_splatting import Ellipsoids, PartGaussians

# A part's latent: its pose, a code that all its sectors share, then each sector's own code.
POSITION = slice(0, 3)  # in usual radii
SIZE = 3
TINT = slice(4, 7)
POSE, SHARED, LOCAL = 7, 15, 3  # where the pose and the shared code end; the size of a sector's code
LATENT = SHARED + SECTORS * LOCAL

# A part's Gaussians: those of its sectors, two caps, glints, and shadows.
GLINTS = 3  # start small and inside: a highlight on a round object is a fixed point in it
CORE = 2 + GLINTS + CASTERS
TRAITS = 20  # of one Gaussian: mean and axes 12, gain, paint, colour 3, sheen 3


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
        mean, count = torch.cat([rim, caps, 0.2 * torch.randn(3, GLINTS + CASTERS)], 1), SECTORS * levels + 2
        spread = torch.tensor([0.19] * count + [0.08] * GLINTS + [0.35] * CAST + [0.6] * CONTACT)
        tone = torch.zeros(8, len(spread))
        tone[0, :count], tone[0, -CASTERS:], tone[1, count:-CASTERS] = 1.0, -2.0, 4.0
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

    def forward(self, latent: Tensor, traits: Tensor | None, presence: Tensor, radius: Tensor) -> PartGaussians:
        traits = self.traits(latent) if traits is None else traits
        traits = torch.addcmul(self.start[:, None], traits, self.scale)
        traits = torch.addcmul(self.cos * traits, self.sin, traits.index_select(1, self.partner))
        own, gain, paint, colour, sheen = traits.split([12, 1, 1, 3, 3], 1)
        position, size, tint = latent[..., :POSE].mT[..., None].split([3, 1, 3], 1)
        own = own.unflatten(1, (3, 4))
        centre = nn.functional.pad(position[:, :, None], (0, 0, 0, 0, 0, 3))
        geometry = radius * torch.addcmul(centre, own, (0.3 * size).tanh().exp()[:, None])
        sizes = [geometry.shape[-1] - CASTERS, CASTERS]
        body, casters = map(Ellipsoids, geometry.split(sizes, -1), gain[:, 0].clamp(max=5).split(sizes, -1))
        seen = (
            field[..., :-CASTERS]
            for field in (paint[:, 0].clamp(-8, 8), 3.5 * own[:, :, 0].clamp(-2, 2), colour + tint, sheen)
        )
        return PartGaussians(presence, body, casters, *seen)
