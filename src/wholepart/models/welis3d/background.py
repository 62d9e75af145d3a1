"""The background: a few learned functions of the ray, to which each scene's code gives colours.

Each is a smooth function of the whole ray, plus a texture on a ground plane whose height is learned. The texture
holds what is sharp: the floor's pattern, and the line where it meets the walls.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wholepart.images import enlarge, fit_inside, read_maps
from wholepart.parts.layers import mlp
from wholepart.parts.places import extent
from wholepart.rendering.backdrop import fit_code, paint
from wholepart.rendering.pixels import lattice

RANK = 5
CODE_SIZE = 3 * RANK
SMOOTH = 14  # the smooth functions are computed on a grid this wide, and interpolated
TEXTURE = (12, 40, 128)
FAR = 3.5  # the texture spends 70% of its width on this many stage units either side of the origin


def rays(camera: Tensor) -> tuple[Tensor, Tensor]:
    """Eyes (..., 3, 1), and matrices (..., 3, 3) that take an image place (x, y, 1) to its ray's step of depth 1."""
    inverse = torch.linalg.inv_ex(camera[..., :3]).inverse
    return -inverse @ camera[..., 3:], inverse


def ground_depth(camera: Tensor, at: Tensor, height: Tensor) -> Tensor:
    """How deep (..., P) the rays through places (P, 2) meet a level plane. Those that pass above it end far away."""
    eye, inverse = rays(camera)
    descent = -(inverse[..., 2, :2] @ at.T + inverse[..., 2, 2:])
    return (eye[..., 2, :] - height).clamp(min=0.05) / descent.clamp(min=0.1)


@dataclass
class Surroundings:
    """The usual colour and the basis, 3 + RANK channels, as V cameras of B scenes see them."""

    smooth: Tensor
    """(B, V, C, h, w)."""
    texture: Tensor
    """(C, T, T)."""
    to_ground: Tensor
    """(B, V, 3, 3): from a place in [-1, 1] to a point of the ground plane, both in homogeneous coordinates."""

    def views(self, which: slice) -> "Surroundings":
        return Surroundings(self.smooth[:, which], self.texture, self.to_ground[:, which])

    def values(self, at: Tensor) -> Tensor:
        """(B, V, C, P) at places (B, V, P, 2) or (P, 2) in [-1, 1]."""
        return read_maps(self.smooth, at) + self._sharp(self.texture.expand(len(self.smooth), -1, -1, -1), at)

    def fit(self, image: Tensor, valid: Tensor) -> Tensor:
        """The code (B, CODE_SIZE) of each scene, from a sparse grid of the pixels of its images (B, V, 3, H, W)."""
        at = lattice(fit_inside((image.shape[-2], image.shape[-1]), 16), image.device).at
        return fit_scene(self.values(at), read_maps(image, at), valid.repeat_interleave(len(at), 1)[:, None])

    def painted(self, code: Tensor, size: tuple[int, int]) -> Tensor:
        """Whole images (B, V, 3, H, W). The basis is coloured before it is looked up, which leaves three channels."""
        smooth = paint(self.smooth.flatten(-2), code[:, None]).unflatten(-1, self.smooth.shape[-2:])
        texture = paint(self.texture.flatten(-2), code).unflatten(-1, self.texture.shape[-2:])
        return (
            enlarge(smooth, size)
            .add_(self._sharp(texture, lattice(size, code.device).at).unflatten(-1, size))
            .clamp_(0, 1)
        )

    def _sharp(self, texture: Tensor, at: Tensor) -> Tensor:
        across, nearness = (self.to_ground @ nn.functional.pad(at.mT, (0, 0, 0, 1), value=1)).split([2, 1], 2)
        point = across * ((across * across).sum(2, keepdim=True) + nearness.clamp(min=0.01).square()).rsqrt()
        return read_maps(texture, point.mT.flatten(1, 2)).unflatten(2, (point.shape[1], -1)).transpose(1, 2)


def fit_scene(values: Tensor, colour: Tensor, weight: Tensor | float = 1.0) -> Tensor:
    """One code for all views of each scene, from `Surroundings.values` and the colours (B, V, 3, P) there."""
    return fit_code(values.transpose(1, 2).flatten(2), colour.transpose(1, 2).flatten(2), weight)


class Background(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = mlp(27, 64, 48, 3 + RANK, gain=0.3)
        self.start = nn.Parameter(torch.tensor([0.5] * 3 + [1] + [0] * (RANK - 1)))
        self.layers = nn.ParameterList(torch.zeros(3 + RANK, side, side) for side in TEXTURE)
        self.height = nn.Parameter(torch.tensor(0.0))
        self.kept: tuple[object, Tensor] = None, torch.empty(0)

    def forward(self, camera: Tensor, size: tuple[int, int]) -> Surroundings:
        eye, inverse = rays(camera)
        inverse = inverse * nn.functional.pad(extent(size, camera.device), (0, 1), value=1)
        grid = fit_inside(size, SMOOTH)
        direction = inverse[..., :2] @ lattice(grid, camera.device).at.T + inverse[..., 2:]
        direction = direction * (direction * direction).sum(-2, keepdim=True).rsqrt()
        nearest = eye - (eye * direction).sum(-2, keepdim=True) * direction
        ray = torch.cat([2 * direction, nearest, nearest + 2 * direction], -2)
        smooth = self.start + self.net(torch.cat([ray, (2 * ray).sin(), (2 * ray).cos()], -2).mT)

        descent = -inverse[..., 2:, :]
        across = eye[..., :2, :] * descent + (eye[..., 2:, :] - self.height) * inverse[..., :2, :]
        to_ground = torch.cat([across, FAR * descent], -2)
        return Surroundings(smooth.mT.contiguous().unflatten(-1, grid), self._texture(), to_ground)

    def _texture(self) -> Tensor:
        """The sum of the layers. Outside training it is kept until one of them changes."""
        layers = list(self.layers)
        frozen = not self.training and torch.is_inference_mode_enabled()
        stamp = [(layer.data_ptr(), layer._version) for layer in layers]
        if frozen and stamp == self.kept[0]:
            return self.kept[1]
        texture = layers[0]
        for layer in layers[1:]:
            texture = layer + enlarge(texture, layer.shape[1:])
        if frozen:
            self.kept = stamp, texture
        return texture

    def clutter(self) -> Tensor:
        """A cost on the fine layers, which would otherwise learn where objects usually stand."""
        return torch.stack([layer.abs().mean() for layer in list(self.layers)[1:]]).sum()
