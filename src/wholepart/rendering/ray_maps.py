"""Backgrounds as functions of the ray: a smooth function of the whole ray, plus a texture on a level ground plane.

The texture holds what is sharp: the floor's pattern, and the line where it meets the walls. The functions may have
three channels, which are then colours, or be the mean and the basis of a low-rank background.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from wholepart.geometry.projection import back_projection, extent
from wholepart.images import enlarge, fit_inside, read_maps
from wholepart.rendering.pixels import pixel_grid

RAY_FEATURES = 27  # a ray's direction and two of its points, with their sines and cosines
GRID_SIDE = 14  # The smooth function is computed on a grid this wide, and interpolated.
TEXTURE_KNEE = 3.5  # The texture spends 70% of its width on this many canonical units either side of the origin.
LEAST_DESCENT = 0.1  # Rays that fall less than this for a unit of depth end as far away as those that fall so much.


@dataclass
class RayMaps:
    """C functions of the ray, as V cameras of B scenes see them."""

    smooth: Float[Tensor, "B V C h w"]
    texture: Float[Tensor, "#B C T T"]
    to_ground: Float[Tensor, "B V 3 3"]
    """The homography from `uv` to the ground plane."""

    @staticmethod
    def of(
        camera: Float[Tensor, "B V 3 4"],
        size: tuple[int, int],
        network: Callable[[Tensor], Tensor],
        texture: Float[Tensor, "#B C T T"],
        ground_height: Float[Tensor, " #B"],
    ) -> "RayMaps":
        """`network` is the smooth function. It takes features (B, V, P, RAY_FEATURES) to values (B, V, P, C)."""
        eye, to_ray = back_projection(camera)
        to_ray = to_ray * pad(extent(size, camera.device), (0, 1), value=1)  # It now takes uv.
        grid = fit_inside(size, GRID_SIDE)
        direction = to_ray[..., :2] @ pixel_grid(grid, camera.device).T + to_ray[..., 2:]  # (B, V, 3, P)
        direction = direction * (direction * direction).sum(-2, keepdim=True).rsqrt()
        # A ray is described by its point nearest to the origin, so that it is the same from every eye along it.
        nearest = eye - (eye * direction).sum(-2, keepdim=True) * direction
        ray = torch.cat([2 * direction, nearest, nearest + 2 * direction], -2)
        smooth = network(torch.cat([ray, (2 * ray).sin(), (2 * ray).cos()], -2).mT)

        descent = -to_ray[..., 2:, :]
        eye_height = eye[..., 2:, :] - ground_height.view(-1, 1, 1, 1)
        to_ground = torch.cat([eye[..., :2, :] * descent + eye_height * to_ray[..., :2, :], TEXTURE_KNEE * descent], -2)
        return RayMaps(smooth.mT.contiguous().unflatten(-1, grid), texture, to_ground)

    def views(self, which: slice) -> "RayMaps":
        return RayMaps(self.smooth[:, which], self.texture, self.to_ground[:, which])

    def at(self, uv: Float[Tensor, "*views P 2"]) -> Float[Tensor, "B V C P"]:
        return read_maps(self.smooth, uv) + self._texture_at(uv)

    def image(self, size: tuple[int, int]) -> Float[Tensor, "B V C H W"]:
        """At every pixel, as colours in [0, 1]."""
        sharp = self._texture_at(pixel_grid(size, self.smooth.device)).unflatten(-1, size)
        return enlarge(self.smooth, size).add_(sharp).clamp_(0, 1)

    def _texture_at(self, uv: Float[Tensor, "*views P 2"]) -> Float[Tensor, "B V C P"]:
        xy, w = (self.to_ground @ pad(uv.mT, (0, 0, 0, 1), value=1)).split([2, 1], 2)
        # The whole plane is contracted into the unit disc. Rays that pass above it land on the disc's rim.
        in_disc = xy * ((xy * xy).sum(2, keepdim=True) + w.clamp(min=0.01).square()).rsqrt()  # (B, V, 2, P)
        values = read_maps(self.texture.expand(len(xy), -1, -1, -1), in_disc.mT.flatten(1, 2))
        return values.unflatten(2, (xy.shape[1], -1)).transpose(1, 2)


def ground_depth(
    camera: Float[Tensor, "B V 3 4"], xy: Float[Tensor, "P 2"], height: Float[Tensor, " B"]
) -> Float[Tensor, "B V P"]:
    """The depth at which the rays through image coordinates meet a level plane."""
    eye, to_ray = back_projection(camera)
    descent = -(to_ray[..., 2, :2] @ xy.T + to_ray[..., 2, 2:])
    return (eye[..., 2, :] - height[:, None, None]).clamp(min=0.05) / descent.clamp(min=LEAST_DESCENT)
