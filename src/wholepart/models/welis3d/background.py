"""The background: a few learned functions of the ray, to which each scene's code gives colours.

Each is a smooth function of the whole ray, plus a texture on a ground plane whose height is learned. The texture
holds what is sharp: the floor's pattern, and the line where it meets the walls.
"""

import torch
from torch import Tensor, nn

from wholepart.images import enlarge, fit_inside, read_maps
from wholepart.parts.layers import mlp
from wholepart.rendering.floor_shadows import Lighting
from wholepart.rendering.low_rank import fit_code, paint
from wholepart.rendering.pixels import pixel_grid
from wholepart.rendering.ray_maps import RAY_FEATURES, RayMaps
from wholepart.scene3d.ray_background import RayBackground

RANK = 5
CODE_SIZE = 3 * RANK
TEXTURE = (12, 40, 128)


def painted(basis: RayMaps, code: Tensor) -> RayMaps:
    """The basis is coloured before it is looked up, which leaves three channels."""
    smooth = paint(basis.smooth.flatten(-2), code[:, None]).unflatten(-1, basis.smooth.shape[-2:])
    texture = paint(basis.texture.flatten(-2), code).unflatten(-1, basis.texture.shape[-2:])
    return RayMaps(smooth, texture, basis.to_ground)


def fit_images(basis: RayMaps, image: Tensor, valid: Tensor) -> Tensor:
    """The code (B, CODE_SIZE) of each scene, from a sparse grid of the pixels of its images (B, V, 3, H, W)."""
    at = pixel_grid(fit_inside((image.shape[-2], image.shape[-1]), 16), image.device)
    return fit_scene(basis.at(at), read_maps(image, at), valid.repeat_interleave(len(at), 1)[:, None])


def fit_scene(values: Tensor, colour: Tensor, weight: Tensor | None = None) -> Tensor:
    """One code for all views of each scene, from `RayMaps.at` and the colours (B, V, 3, P) there."""
    return fit_code(values.transpose(1, 2).flatten(2), colour.transpose(1, 2).flatten(2), weight)


class Background(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = mlp(RAY_FEATURES, 64, 48, 3 + RANK, gain=0.3)
        self.start = nn.Parameter(torch.tensor([0.5] * 3 + [1] + [0] * (RANK - 1)))
        self.layers = nn.ParameterList(torch.zeros(3 + RANK, side, side) for side in TEXTURE)
        self.height = nn.Parameter(torch.tensor(0.0))

    def forward(self, camera: Tensor, size: tuple[int, int]) -> RayMaps:
        return RayMaps.of(camera, size, lambda rays: self.start + self.net(rays), self.texture(), self.height[None])

    def texture(self) -> Tensor:
        """The sum of the layers, (1, C, T, T)."""
        texture, *finer = self.layers
        for layer in finer:
            texture = layer + enlarge(texture, layer.shape[1:])
        return texture[None]

    def of_scenes(self, code: Tensor, lighting: Lighting, slant: Tensor, camera_distance: float) -> RayBackground:
        """A copy of the weights for each scene, with its code folded into the last layer and the texture."""
        first, second, last = (layer for layer in self.net if isinstance(layer, nn.Linear))
        texture = self.texture()

        def copies(tensor: Tensor) -> Tensor:
            return tensor.clone().expand(len(code), *tensor.shape[1:])

        return RayBackground(
            support_height=copies(lighting.floor_height),
            first_weight=copies(first.weight[None]),
            first_bias=copies(first.bias[None]),
            second_weight=copies(second.weight[None]),
            second_bias=copies(second.bias[None]),
            colour_weight=paint(last.weight, code),
            colour_bias=paint((self.start + last.bias)[:, None], code)[..., 0],
            texture=paint(texture.flatten(-2), code).unflatten(-1, texture.shape[-2:]),
            texture_height=copies(self.height[None]),
            lamp_slant=slant,
            lamp_nearness=copies(lighting.lamp_nearness),
            shadow_darkness=copies(lighting.darkness),
            camera_distance=code.new_full((len(code),), camera_distance),
        )

    def clutter(self) -> Tensor:
        """A cost on the fine layers, which would otherwise learn where objects usually stand."""
        return torch.stack([layer.abs().mean() for layer in list(self.layers)[1:]]).sum()
