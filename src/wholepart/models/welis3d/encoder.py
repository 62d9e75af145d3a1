"""The first guess at each part, from its peak in the global latent and a closer look; and at the scene's light."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wholepart.geometry.projection import back_projection, extent, project
from wholepart.images import read_maps
from wholepart.models.welis3d.renderer import Renderer
from wholepart.models.welis3d.sectors import SECTORS, Sectors, turns
from wholepart.models.welis3d.shapes import LOCAL, POSE, SHARED
from wholepart.parts.foreground import foreground_mask
from wholepart.parts.layers import mlp
from wholepart.parts.proposals import CONTEXT, Proposals

RADII, HEIGHTS = [0.4, 0.75, 1.05, 1.35], [-0.9, -0.3, 0.3, 0.9]  # of the closer look's points, in usual radii
ARC = math.pi / (2 * SECTORS)
POINT, STATE = 6, 64
LIGHTS, MAX_SLANT = 7, 0.45


@dataclass
class Observation:
    """A batch of views as the networks take them."""

    image: Tensor
    """(B, V, 3, H, W), at the model's resolution."""
    camera: Tensor
    """(B, V, 3, 4)."""
    valid: Tensor
    """(B, V)."""
    background: Tensor
    """(B, V, 3, H, W)."""
    stands_out: Tensor
    """(B, V, 1, H, W), in [0, 1]."""

    @staticmethod
    def of(image: Tensor, camera: Tensor, valid: Tensor, background: Tensor) -> "Observation":
        return Observation(image, camera, valid, background, foreground_mask(image - background))

    def views(self, which: slice) -> "Observation":
        return Observation(*(part[:, which] for part in vars(self).values()))

    def read(self, maps: Tensor, points: Tensor) -> Tensor:
        """Values (B, V, C, N) of maps (B, V, C, h, w) where stage points (B, N, 3) project."""
        return read_maps(maps, project(self.camera, points)[0] / extent(self.image.shape[-2:], points.device))


@dataclass
class Guess:
    """The first guess at K parts, and what refinement needs to know of how they were seen."""

    centres: Tensor
    """(B, K, 3): where the closer look was taken."""
    latent: Tensor
    log_variance: Tensor
    logit: Tensor
    state: Tensor
    """(B, K, SECTORS, STATE)."""
    rays: Tensor
    """(B, K, 3, 3): the mean over views of d d^T, for the direction d from which the part is seen."""
    contrast: Tensor
    """(B, K, 1): the squared difference between the part's colour and the background's."""


class PartEncoder(nn.Module):
    points: Tensor

    def __init__(self) -> None:
        super().__init__()
        radius, angle, height = torch.cartesian_prod(*map(torch.tensor, (RADII, [-ARC, ARC], HEIGHTS))).T
        points = torch.stack([radius * angle.cos(), radius * angle.sin(), height], 1) @ turns().mT
        self.register_buffer("points", nn.functional.pad(points.flatten(0, 1), (0, 0, 0, 1)), persistent=False)
        self.sectors, self.place, self.point = Sectors(), mlp(CONTEXT, 3, gain=0.1), nn.Linear(7, POINT)
        self.look = nn.Sequential(nn.Linear(2 * POINT * len(radius), 32), nn.LayerNorm(32), nn.SiLU())
        self.mix, self.common = nn.Linear(32 * SECTORS + 6, STATE), nn.Linear(CONTEXT + 5, STATE)
        self.side = nn.Parameter(torch.zeros(SECTORS, STATE))
        self.local = nn.Sequential(nn.SiLU(), mlp(STATE, STATE, 2 * LOCAL + 3))
        self.shared = nn.Sequential(nn.SiLU(), mlp(2 * STATE, 128, 2 * SHARED + 1, gain=0.3))

    def forward(self, seen: Observation, peaks: Proposals, radius: Tensor) -> Guess:
        position = peaks.position + self.place(peaks.context)
        centre, valid, views = position.detach(), seen.valid[:, :, None, None], seen.valid.sum(1)[:, None, None]
        points = radius * (centre[:, :, None] + self.points)
        values = seen.read(torch.cat([4 * seen.image - 2, seen.stands_out], 2), points.flatten(1, 2))
        around, middle = values.unflatten(-1, points.shape[1:3]).transpose(2, 3).split([len(self.points) - 1, 1], -1)
        middle = middle[:, :, :, :3, 0]
        # A view in which something else stands in front should not set the part's colour.
        hidden_by = (middle - peaks.colour.detach()[:, None]).square().sum(3, keepdim=True)
        own = ((-3 * hidden_by).masked_fill(~valid, -torch.inf).softmax(1) * middle).sum(1)
        behind = (seen.read(seen.background, radius * centre).mT * valid).sum(1) / views
        contrast = ((own + 2) / 4 - behind).square().sum(-1, keepdim=True)
        ray = nn.functional.normalize(back_projection(seen.camera)[0].mT - radius * centre[:, None], dim=-1) * valid

        unlike = around[:, :, :, :3] - own[:, None, :, :, None]
        distance = (unlike * unlike).sum(3, keepdim=True).sqrt()
        covered = (middle - own[:, None]).norm(dim=3)[..., None, None].expand_as(distance)
        rest = [distance, 2 * around[:, :, :, 3:], (ray @ self.points[:-1].T)[:, :, :, None], covered]
        point = self.point.weight @ torch.cat([unlike, *rest], 3) + self.point.bias[:, None]
        point = nn.functional.silu(point) * valid[..., None]
        most = (point - (~valid[..., None]).float()).amax(1)  # SiLU stays above -1
        pooled = torch.cat([point.sum(1) / views[..., None], most], 2).unflatten(-1, (SECTORS, -1))
        look = self.sectors.around(self.look(pooled.transpose(2, 3).flatten(3)))

        vectors = [self.sectors.into(vector) for vector in (centre / 4, 2 * ray.sum(1) / views)]
        common = self.common(torch.cat([peaks.context, own, 4 * contrast, 2 / views.expand_as(contrast)], -1))
        state = self.mix(torch.cat([look, *vectors], -1)) + common[:, :, None] + self.side
        local, local_spread, shift = self.local(state).split([LOCAL, LOCAL, 3], -1)
        shared, spread, logit = self.shared(torch.cat([state.mean(2), state.amax(2)], -1)).split(
            [SHARED, SHARED, 1], -1
        )
        start = torch.cat([centre + self.sectors.out_of(shift), torch.zeros_like(logit), 1.2 * own], -1)
        latent = torch.cat([shared + nn.functional.pad(start, (0, SHARED - POSE)), local.flatten(2)], -1)
        log_variance = (torch.cat([spread, local_spread.flatten(2)], -1) - 6).clamp(-12, 2)
        spans = ray.permute(0, 2, 3, 1) @ ray.transpose(1, 2) / views[..., None]
        return Guess(position, latent, log_variance, 1.0 * peaks.objectness + 3 * logit[..., 0], state, spans, contrast)


class LightFinder(nn.Module):
    """Tries a grid of lights, and prefers those under which the parts' shadows would fall on darkened background."""

    candidates: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.usual, self.trust = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.tensor(0.8))
        self.sharpness = nn.Parameter(torch.tensor(1.0))
        axis = torch.linspace(-MAX_SLANT, MAX_SLANT, LIGHTS)
        self.register_buffer("candidates", torch.cartesian_prod(axis, axis), persistent=False)

    def forward(self, seen: Observation, centre: Tensor, presence: Tensor, renderer: Renderer) -> Tensor:
        """The light (B, 2), from the parts' centres (B, K, 3) on the stage."""
        with torch.no_grad():
            ratio = seen.image / seen.background.clamp(min=0.05)
            level = ratio.mean(2, keepdim=True)
            dark = (1 - level).clamp(0, 0.4) * (1 - 50 * (ratio - level).square().sum(2, keepdim=True)).clamp(min=0)
            dark = nn.functional.avg_pool2d(dark.flatten(0, 1), 2, ceil_mode=True).unflatten(0, dark.shape[:2])
            slant, height = renderer.lighting.slant_at(centre.mT[..., None], self.candidates.T[None, :, None])
            spot = centre.mT[:, :2, :, None] + slant * height
            spot = torch.cat([spot, renderer.floor.expand_as(spot[:, :1])], 1).flatten(2).mT
            found = (seen.read(dark, spot)[:, :, 0] * seen.valid[..., None]).sum(1) / seen.valid.sum(1, keepdim=True)
            score = (presence[:, None] @ found.unflatten(1, (centre.shape[1], -1)))[:, 0]
        return self.usual + self.trust * (15 * self.sharpness * score).softmax(1) @ self.candidates
