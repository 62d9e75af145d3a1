"""The background of a capture: a textured plane that runs to the horizon, with the objects' shadows on it."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import grid_sample, max_pool2d

from wholepart.cameras import Cameras
from wholepart.geometry.pinholes import Pinholes
from wholepart.images import blurred, resize
from wholepart.rendering.shadows import shadow_maps
from wholepart.scene3d.gaussians import NO_OWNER, Background, Gaussians

KNEE = 1.6  # The texture spends 70% of its width on this many canonical units either side of the origin.
LEAST_DESCENT = 0.02  # Rays that fall less than this for a unit of depth meet the plane as if they fell so much.
SHADOW_SIDE = 160
NOTICEABLE = 0.15  # a change in how much of the lamp or the sky is hidden


def contracted(places: Float[Tensor, "*batch 2"]) -> Float[Tensor, "*batch 2"]:
    """Maps the whole plane into the unit disc, which the texture covers."""
    x, y = places.unbind(-1)
    return places * (x * x + y * y + KNEE**2).rsqrt()[..., None]


def plane_hits(
    cameras: Pinholes, height: Tensor | float = 0.0
) -> tuple[Float[Tensor, "V H W 2"], Float[Tensor, "V H W"]]:
    """Where each pixel's ray meets a level plane, and at what depth."""
    rays = cameras.rays()
    depth = (cameras.eyes[:, 2] - height).abs()[:, None, None] / (-rays[..., 2]).clamp(min=LEAST_DESCENT)
    return torch.addcmul(cameras.eyes[:, None, None, :2], rays[..., :2], depth[..., None]), depth


@dataclass(repr=False, eq=False)
class Table(Background):
    """Textures are over the `contracted` plane. What lies beyond the real table is painted on the plane too."""

    texture: Float[Tensor, "*S 3 T T"]
    """With the shadows of the objects where they now stand."""
    bare_texture: Float[Tensor, "*S 3 T T"]
    """With no object on the table."""
    photographed_texture: Float[Tensor, "*S 3 T T"]
    photographed_shadows: Float[Tensor, "*S 2 t t"]
    """How much of the lamp and of the sky the objects hid when they were photographed."""
    lamp: Float[Tensor, "*S 3"]
    """Its slant along x and y, and the softness of its shadows, as `shadow_maps` takes them."""
    shadow_strength: Float[Tensor, "*S 3 2"]
    """For each channel, by how much the log of the colour falls without the lamp, and without the sky."""

    @staticmethod
    def plain(colour: Float[Tensor, " 3"]) -> "Table":
        """The plane z = 0 in one colour, with no shadows."""
        texture = colour[:, None, None]
        zeros = colour.new_zeros
        return Table(zeros(()), texture, texture, texture, zeros(2, SHADOW_SIDE, SHADOW_SIDE), zeros(3), zeros(3, 2))

    def render(self, cameras: Cameras, *, bare: bool) -> tuple[Float[Tensor, "S V H W 3"], Float[Tensor, "S V H W"]]:
        images = []
        depths = []
        for scene, texture in enumerate(self.bare_texture if bare else self.texture):
            places, depth = plane_hits(Pinholes.of(cameras[scene]), self.support_height[scene])
            textures = texture.expand(len(places), -1, -1, -1)
            images.append(grid_sample(textures, contracted(places), padding_mode="border", align_corners=False))
            depths.append(depth)
        return torch.stack(images).movedim(2, -1).clamp(0, 1), torch.stack(depths)

    @property
    def _texture_size(self) -> tuple[int, int]:
        return self.texture.shape[-2], self.texture.shape[-1]

    def shadows_of(self, points: Float[Tensor, "P 3"]) -> Float[Tensor, "2 t t"]:
        above = points.detach() - points.new_tensor([0, 0, float(self.support_height)])
        return shadow_maps(above, self.lamp[:2], float(self.lamp[2]), contracted, self.photographed_shadows.shape[-1])

    def shading(self, shadows: Float[Tensor, "2 t t"]) -> Float[Tensor, "3 T T"]:
        """The factor by which shadows darken the texture."""
        return resize((-torch.tensordot(self.shadow_strength, shadows, 1)).exp(), self._texture_size)

    def under(self, gaussians: Gaussians) -> Self:
        """The photographed table stays wherever the shadows are as they were. Elsewhere the bare one is shaded anew."""
        shadows = self.shadows_of(gaussians.mean[gaussians.owner != NO_OWNER])
        changed = ((shadows - self.photographed_shadows).abs().amax(0, keepdim=True) / NOTICEABLE).clamp(max=1)
        changed = resize(blurred(max_pool2d(changed, 7, 1, 3), 1.0), self._texture_size)
        return replace(self, texture=self.photographed_texture.lerp(self.bare_texture * self.shading(shadows), changed))
