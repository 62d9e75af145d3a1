"""From a part's latent to its 3D Gaussians, and to the few that cast its shadows."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import pad

from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.models.welis3d.latents import (
    ATTRIBUTES,
    AXIAL,
    CAPS,
    HIGHLIGHTS,
    POSE_SIZE,
    SECTOR_SIZE,
    SHARED_SIZE,
    Attributes,
)
from wholepart.models.welis3d.sectors import SECTORS, in_sector_frames, sector_rotations, with_all_sectors
from wholepart.parts.layers import mlp
from wholepart.rendering.floor_shadows import CAST, CASTERS, CONTACT
from wholepart.rendering.part_splatting import Ellipsoids, PartGaussians

SUMMARY_SIZE = 12  # what the axial Gaussians are told of each sector
SIZE_RATE = 0.3  # A part's size is exp(tanh(this times its latent's fourth number)) object scales.
FACING_GAIN = 3.5  # A Gaussian faces away from its part's centre, the more so the farther out it lies.
SHELL_RINGS = 3  # A sector with more Gaussians than this has an outrigger.
OUTRIGGER_RADIUS = 1.2
GREATEST_LOG_DENSITY = 5
GREATEST_BLEND_LOGIT = 8


class PartDecoder(nn.Module):
    """Predicts each Gaussian's attributes as residuals on a learned template, which starts as a ball.

    One network gives the Gaussians of every sector in that sector's frame, so turning the codes turns the shape.
    """

    residual_scale: Float[Tensor, "A 1 1"]
    cos: Float[Tensor, "A 1 G"]
    sin: Float[Tensor, "A 1 G"]
    partner: Int[Tensor, " A"]

    def __init__(self, config: WeLIS3DConfig) -> None:
        super().__init__()
        width = config.decoder_width
        per_sector = config.gaussians_per_sector
        self.sector_input = nn.Linear(SECTORS * SECTOR_SIZE + 3, width)
        self.shared_input = nn.Linear(SHARED_SIZE - 3, width)
        self.sector_bias = nn.Parameter(torch.zeros(SECTORS, width))  # The light does not turn with the object.
        self.trunk = nn.Sequential(nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.sector_head = mlp(width, ATTRIBUTES * per_sector, gain=0.15)
        self.summary = nn.Linear(width, SUMMARY_SIZE)
        self.axial_head = mlp(SUMMARY_SIZE * SECTORS + width, 64, ATTRIBUTES * AXIAL, gain=0.15)
        self.linear_path = nn.Parameter(_initial_linear_path(per_sector))
        self.template = nn.Parameter(_ball(per_sector))
        self.register_buffer("residual_scale", _residual_scale()[:, None, None], persistent=False)
        for name, table in zip(("cos", "sin", "partner"), _rotation_tables(per_sector), strict=True):
            self.register_buffer(name, table, persistent=False)

    def zero_offsets(self, latent: Float[Tensor, "B K Z"]) -> Float[Tensor, "B A K G"]:
        return latent.new_zeros(()).expand(len(latent), ATTRIBUTES, latent.shape[1], self.template.shape[1])

    def residuals(self, latent: Float[Tensor, "B K Z"]) -> Float[Tensor, "B A K G"]:
        """What the latent says of each Gaussian, in its sector's frame."""
        position, shared, sectors = latent.split([3, SHARED_SIZE - 3, SECTORS * SECTOR_SIZE], -1)
        sectors = sectors.unflatten(-1, (SECTORS, SECTOR_SIZE))
        # The position is an input because it decides from where the lamp shines on the part.
        sector_inputs = torch.cat([with_all_sectors(sectors), in_sector_frames(position / 4)], -1)
        hidden = self.sector_input(sector_inputs) + self.shared_input(shared)[:, :, None] + self.sector_bias
        hidden = self.trunk(hidden)  # (B, K, S, width)
        of_sectors = (self.sector_head(hidden) + sectors @ self.linear_path).flatten(2)
        of_axis = self.axial_head(torch.cat([self.summary(hidden).flatten(2), hidden.mean(2)], -1))
        residuals = torch.cat([of_sectors, of_axis], -1).unflatten(-1, (-1, ATTRIBUTES))  # (B, K, G, A)
        return residuals.permute(0, 3, 1, 2).contiguous()

    def forward(
        self,
        latent: Float[Tensor, "B K Z"],
        presence: Float[Tensor, "B K"],
        object_scale: Float[Tensor, ""],
        offsets: Float[Tensor, "B A K G"] | None = None,
    ) -> PartGaussians:
        """The parts in the canonical frame. `offsets` are added to the `residuals`."""
        residuals = self.residuals(latent) if offsets is None else self.residuals(latent) + offsets
        packed = torch.addcmul(self.template[:, None], residuals, self.residual_scale)
        packed = torch.addcmul(self.cos * packed, self.sin, packed.index_select(1, self.partner))  # to the part's frame
        own = Attributes.of(packed, 1)

        position, size, tint = latent[..., :POSE_SIZE].mT[..., None].split([3, 1, 3], 1)  # each (B, ..., K, 1)
        shift = pad(position[:, :, None], (0, 0, 0, 0, 0, 3))  # It moves the mean, and leaves the axes.
        affine = object_scale * torch.addcmul(shift, own.affine, (SIZE_RATE * size).tanh().exp()[:, None])
        log_density = own.log_density.squeeze(1).clamp(max=GREATEST_LOG_DENSITY)

        counts = [packed.shape[-1] - CASTERS, CASTERS]
        body, casters = map(Ellipsoids, affine.split(counts, -1), log_density.split(counts, -1), strict=True)
        return PartGaussians(
            presence=presence,
            body=body,
            casters=casters,
            blend_logit=own.blend_logit[:, 0, :, :-CASTERS].clamp(-GREATEST_BLEND_LOGIT, GREATEST_BLEND_LOGIT),
            facing=FACING_GAIN * own.affine[:, :, 0, :, :-CASTERS].clamp(-2, 2),
            colour_logit=own.colour_logit[..., :-CASTERS] + tint,
            specular=own.specular[..., :-CASTERS],
        )


def _ball(per_sector: int) -> Float[Tensor, "A G"]:
    """A grey ball whose radius is about one object scale: a shell, with highlights and shadow casters inside it.

    An outrigger starts faint and outside the shell. The other Gaussians are all needed for the body, and none
    could reach a handle or a spout by following its gradient.
    """
    outriggers = int(per_sector > SHELL_RINGS)
    latitude = torch.linspace(-0.75, 0.75, per_sector - outriggers)
    meridian = 0.62 * torch.stack([latitude.cos(), torch.zeros_like(latitude), 1.1 * latitude.sin()])
    sectors = torch.cat([meridian, torch.tensor([[OUTRIGGER_RADIUS], [0], [0]]).expand(3, outriggers)], 1)
    poles = torch.tensor([[0, 0], [0, 0], [0.55, -0.55]])
    inside = 0.2 * torch.randn(3, HIGHLIGHTS + CASTERS)
    shell = SECTORS * per_sector + CAPS
    spread = torch.tensor([0.19] * shell + [0.08] * HIGHLIGHTS + [0.35] * CAST + [0.6] * CONTACT)

    template = torch.zeros(ATTRIBUTES, len(spread))
    named = Attributes.of(template, 0)
    named.affine[:, 0] = torch.cat([sectors.repeat(1, SECTORS), poles, inside], 1)
    named.affine[:, 1:] = torch.eye(3)[..., None] * spread
    named.log_density[:, :shell] = 1.0
    if outriggers:
        named.log_density[:, per_sector - 1 : SECTORS * per_sector : per_sector] = -1.5
    named.log_density[:, -CASTERS:] = -2.0
    named.blend_logit[:, shell:-CASTERS] = 4.0  # so that the highlights show through the shell
    return template


def _initial_linear_path(per_sector: int) -> Float[Tensor, "3 outputs"]:
    """The three numbers of a sector's code start out meaning: farther out, farther round, and brighter."""
    weight = torch.zeros(SECTOR_SIZE, per_sector, ATTRIBUTES)
    outwards, onwards, brighter = (Attributes.of(row, 1) for row in weight)
    outwards.affine[:, 0, 0] = 0.3
    onwards.affine[:, 1, 0] = 0.3
    brighter.colour_logit[:] = 0.15
    return weight.flatten(1)


def _residual_scale() -> Float[Tensor, " A"]:
    """By how much one unit of a residual changes each attribute."""
    scale = torch.full((ATTRIBUTES,), 2.0)
    affine = Attributes.of(scale, 0).affine
    affine[:, 0] = 0.5
    affine[:, 1:] = 0.15
    return scale


def _rotation_tables(per_sector: int) -> tuple[Float[Tensor, "A 1 G"], Float[Tensor, "A 1 G"], Int[Tensor, " A"]]:
    """Turns every Gaussian out of its sector's frame, as cos * attributes + sin * attributes[partner].

    A turn about z mixes the x of each vector with its y, and leaves all other attributes as they are.
    """
    rotation = torch.cat([sector_rotations().repeat_interleave(per_sector, 0), torch.eye(3).expand(AXIAL, 3, 3)])
    number = Attributes.of(torch.arange(ATTRIBUTES), 0)
    x, y, _ = torch.cat([number.affine, number.specular[:, None]], 1)
    cos = torch.ones(ATTRIBUTES, 1, len(rotation))
    sin = torch.zeros_like(cos)
    partner = torch.arange(ATTRIBUTES)
    cos[x] = cos[y] = rotation[:, 0, 0]
    sin[x] = rotation[:, 0, 1]
    sin[y] = rotation[:, 1, 0]
    partner[x] = y
    partner[y] = x
    return cos, sin, partner
