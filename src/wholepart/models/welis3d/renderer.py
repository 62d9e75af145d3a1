"""Draws parts: splats each one, casts its shadow on the floor, and composes them in depth order."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wholepart.models.welis3d.shapes import CAST, CONTACT, SHADOWS, Parts
from wholepart.rendering.compositing import occlude
from wholepart.rendering.splatting import monomials, project_gaussians, splat


@dataclass
class Canvas:
    """P pixels of V views, with all about them that does not depend on the parts."""

    camera: Tensor
    """(B, V, 3, 4)."""
    eye: Tensor
    """(B, V, 3, 1)."""
    pixels: Tensor
    """(B, V, 6, P): their monomials."""
    background: Tensor
    """(B, V, 3, P)."""

    @staticmethod
    def of(camera: Tensor, at: Tensor, background: Tensor) -> "Canvas":
        eye = -torch.linalg.solve_ex(camera[..., :3], camera[..., 3:]).result
        return Canvas(camera, eye, monomials(at).expand(*camera.shape[:2], -1, -1), background)


@dataclass
class Drawing:
    image: Tensor
    """(B, V, 3, P)."""
    alpha: Tensor
    """(B, V, K, P): each complete part's opacity."""
    share: Tensor
    """(B, V, K, P): what is visible of that."""
    rest: Tensor
    """(B, V, 1, P): the background's share."""
    colour: Tensor
    """(B, V, K, 3, P)."""
    centre_depth: Tensor
    """(B, V, K)."""
    depth: Tensor
    """(B, V, K, 0 or 1, P): of each part's surface, if it was asked for."""


class Renderer(nn.Module):
    """Its parameters are what all scenes share: the floor's height, the light's, and how dark shadows are."""

    kind: Tensor

    def __init__(self, thickness: float) -> None:
        super().__init__()
        self.thickness = thickness
        self.floor, self.nearness = nn.Parameter(torch.tensor(-0.2)), nn.Parameter(torch.tensor(0.15))
        self.darkness = nn.Parameter(torch.tensor([0.0, 0.5]))
        kind = torch.tensor([[1.0] * CAST + [0] * CONTACT, [0] * CAST + [1] * CONTACT])
        self.register_buffer("kind", kind, persistent=False)

    def slant(self, points: Tensor, light: Tensor) -> tuple[Tensor, Tensor]:
        """For points (B, 3, ...) and lights (B, 2, ...): how far a shadow moves for each unit of the point's height,
        (B, 2, ...), and that height. A light is given by the slant that it has at the origin."""
        across, height = points.split([2, 1], 1)
        height = (height - self.floor).clamp(min=0)
        return torch.addcmul(light, self.nearness, across) / (1 - self.nearness * height).clamp(min=0.3), height

    def forward(self, parts: Parts, light: Tensor, canvas: Canvas, *, depth: bool = False) -> Drawing:
        count, size = parts.tone.shape[-2:]
        solid, caster = parts.geometry.split([size - SHADOWS, SHADOWS], -1)
        gain, paint, colour = parts.tone.split([1, 1, 3], 1)
        geometry = torch.cat([solid, self._on_floor(caster, light)], -1)
        keys, depths = project_gaussians(canvas.camera, geometry.flatten(3), gain.flatten(1), self.thickness)
        keys, shadow_keys = keys.unflatten(2, (count, size)).split([size - SHADOWS, SHADOWS], 3)
        depths = depths.unflatten(2, (count, size))[..., :-SHADOWS]

        # Within a part, the Gaussians on the side of the eye give the colour.
        look = canvas.eye - parts.centre.detach()[:, None]
        look = look * (look * look).sum(2, keepdim=True).rsqrt()
        facing, sheen = (parts.outlook[:, None] * look[:, :, :, None, :, None]).sum(2).split(1, 2)
        weight = (paint[:, None] + facing).exp()
        values = torch.cat([torch.ones_like(weight), weight, weight * (colour[:, None] + sheen).sigmoid()], 2)[
            ..., :-SHADOWS
        ]
        if depth:
            front = (
                depths
                - solid[:, :, 1:].square().sum((1, 2)).sqrt()[:, None]
                * canvas.camera[..., 2, :3].norm(dim=-1)[..., None, None]
            )
            values = torch.cat([values, values[:, :, 1:2] * front[:, :, None]], 2)
        density, total, sums = splat(keys, values.transpose(2, 3), canvas.pixels).split([1, 1, 3 + depth], 3)
        colours, surface = (sums / (total + 1e-6)).split([3, int(depth)], 3)
        alpha = (1 - (-density[:, :, :, 0].clamp(max=3).square()).exp()) * parts.presence[:, None, :, None]
        centre_depth = depths.detach().mean(-1)
        share, rest = occlude(alpha, centre_depth)

        strength = (parts.presence[:, None, :, None] * self.kind[:, None]).flatten(2)[:, None, None]
        shadow = splat(
            shadow_keys.flatten(2, 3)[:, :, None], strength.expand(-1, keys.shape[1], -1, -1, -1), canvas.pixels
        )
        shade = torch.mul(*(1 - self.darkness.sigmoid()[:, None] * shadow[:, :, 0].tanh()).split(1, 2))
        # Light adds up, and colours are about its square root. Blending colours would shrink every dark object.
        behind = shade * canvas.background
        image = (
            torch.addcmul((share[:, :, :, None] * (colours * colours)).sum(2), rest, behind * behind) + 1e-6
        ).sqrt()
        return Drawing(image, alpha, share, rest, colours, centre_depth, surface)

    def _on_floor(self, geometry: Tensor, light: Tensor) -> Tensor:
        """Shadow Gaussians (B, 3, 4, K, S), flattened onto the floor along the light's rays or straight down."""
        slant, height = self.slant(geometry[:, :, 0], light[..., None, None])
        across, up = geometry.split([2, 1], 1)
        rise = torch.cat([height[:, None], up[:, :, 1:]], 2)
        level = nn.functional.pad(self.floor.expand_as(height)[:, None], (0, 0, 0, 0, 0, 3))
        return torch.cat([torch.addcmul(across, (slant * self.kind[0])[:, :, None], rise), level], 1)
