"""The first guess at each part, from its peak in the global latent and a closer look; and at the scene's light."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wholepart.models.welis3d.renderer import Renderer
from wholepart.models.welis3d.shapes import POSE
from wholepart.parts.layers import mlp, read_maps
from wholepart.parts.map_encoder import CONTEXT, Peaks
from wholepart.parts.pixels import salience
from wholepart.parts.places import extent, project

SIDE, REACH = 6, 1.35  # the closer look is a lattice of SIDE^3 points, out to this many usual radii
POINT, HIDDEN = 6, 128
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
        return Observation(image, camera, valid, background, salience(image - background))

    def views(self, which: slice) -> "Observation":
        return Observation(*(part[:, which] for part in vars(self).values()))

    def read(self, maps: Tensor, points: Tensor) -> Tensor:
        """Values (B, V, C, N) of maps (B, V, C, h, w) where stage points (B, N, 3) project."""
        return read_maps(maps, project(self.camera, points)[0] / extent(self.image.shape[-2:], points.device))


class PartEncoder(nn.Module):
    cube: Tensor

    def __init__(self, latent: int) -> None:
        super().__init__()
        self.place = mlp(CONTEXT, 3, gain=0.1)
        self.point = nn.Linear(7, POINT)
        self.look = nn.Sequential(mlp(2 * POINT * SIDE**3 + CONTEXT + 6, HIDDEN), nn.LayerNorm(HIDDEN), nn.SiLU())
        self.head = mlp(HIDDEN + CONTEXT, 192, 2 * (POSE + latent) + 1, gain=0.1)
        axis = torch.linspace(-REACH, REACH, SIDE) * (1 - 1 / SIDE)
        self.register_buffer("cube", torch.cartesian_prod(axis, axis, axis), persistent=False)

    def forward(self, seen: Observation, peaks: Peaks, radius: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The latents' means and log-variances, the presence logits, and features for refinement."""
        position = peaks.position + self.place(peaks.context)
        centre, valid = position.detach(), seen.valid[:, :, None, None]
        points = radius * (centre[:, :, None] + nn.functional.pad(self.cube, (0, 0, 0, 1)))
        values = seen.read(torch.cat([4 * seen.image - 2, seen.stands_out], 2), points.flatten(1, 2))
        around, middle = values.unflatten(-1, points.shape[1:3]).transpose(2, 3).split([SIDE**3, 1], -1)
        # A view in which something else stands in front should not set the part's colour.
        hidden_by = (middle[:, :, :, :3] - peaks.colour.detach()[:, None, :, :, None]).square().sum(3)
        trust = (-3 * hidden_by).masked_fill(~valid, -torch.inf).softmax(1)
        own = (trust[..., None] * middle[:, :, :, :3]).sum(1, keepdim=True)
        unlike = around[:, :, :, :3] - own
        distance = (unlike * unlike).sum(3, keepdim=True).sqrt()
        facing = (nn.functional.normalize(seen.camera[:, :, 2:, :3], dim=-1) @ self.cube.T)[:, :, None]
        covered = (middle[:, :, :, :3] - own).norm(dim=3, keepdim=True)
        rest = [distance, 2 * around[:, :, :, 3:], facing.expand_as(distance), covered.expand_as(distance)]
        point = (
            nn.functional.silu(self.point.weight @ torch.cat([unlike, *rest], 3) + self.point.bias[:, None])
            * valid[..., None]
        )
        pooled = [point.sum(1).flatten(2) / valid.sum(1), point.amax(1).flatten(2)]

        own = own[:, 0, :, :, 0]
        hidden = self.look(torch.cat([*pooled, peaks.context, own, centre / 3], -1))
        hidden = torch.cat([hidden, peaks.context], -1)
        out = self.head(hidden)
        (mean, log_variance), logit = out[..., :-1].chunk(2, -1), out[..., -1]
        start = torch.cat([position, torch.zeros_like(logit)[..., None], 1.2 * own], -1)
        mean = mean + nn.functional.pad(start, (0, mean.shape[-1] - POSE))
        return mean, (log_variance - 6).clamp(-12, 2), 3 * (peaks.heat + logit), hidden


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
            slant, height = renderer.slant(centre.mT[..., None], self.candidates.T[None, :, None])
            spot = centre.mT[:, :2, :, None] + slant * height
            spot = torch.cat([spot, renderer.floor.expand_as(spot[:, :1])], 1).flatten(2).mT
            found = (seen.read(dark, spot)[:, :, 0] * seen.valid[..., None]).sum(1) / seen.valid.sum(1, keepdim=True)
            score = (presence[:, None] @ found.unflatten(1, (centre.shape[1], -1)))[:, 0]
        return self.usual + self.trust * (15 * self.sharpness * score).softmax(1) @ self.candidates
