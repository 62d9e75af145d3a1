"""The background: a few learned functions of the ray, to which each scene's code gives colours.

Each is a smooth function of the whole ray, plus a texture on a ground plane whose height is learned. The texture
holds what is sharp: the floor's pattern, and the line where it meets the walls.
"""

import torch
from torch import Tensor, nn

from wholepart.parts.backdrop import fit_code, paint, robust_error
from wholepart.parts.layers import fit_inside, mlp, read_maps, resize
from wholepart.parts.pixels import lattice
from wholepart.parts.places import extent

RANK = 5
CODE_SIZE = 3 * RANK
SMOOTH = 16  # the smooth functions are computed on a grid this wide, and interpolated
TEXTURE = (12, 48, 144)
FAR = 4.0  # the texture spends 70% of its width on this many stage units either side of the origin


def rays(camera: Tensor, at: Tensor) -> tuple[Tensor, Tensor]:
    """Eyes (..., 3, 1) and directions (..., 3, P) through image places (..., P, 2), scaled to a depth of 1."""
    inverse = torch.linalg.inv_ex(camera[..., :3]).inverse
    return -inverse @ camera[..., 3:], inverse[..., :2] @ at.mT + inverse[..., 2:]


def ground_depth(eye: Tensor, direction: Tensor, height: Tensor) -> Tensor:
    """How deep (..., 1, P) rays meet a level plane. Those that pass above it end far away."""
    return (eye[..., 2:, :] - height).clamp(min=0.05) / (-direction[..., 2:, :]).clamp(min=0.05)


class Background(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = mlp(27, 64, 64, 3 + RANK, gain=0.3)
        self.start = nn.Parameter(torch.tensor([0.5] * 3 + [1] + [0] * (RANK - 1)))
        self.layers = nn.ParameterList(torch.zeros(3 + RANK, side, side) for side in TEXTURE)
        self.height = nn.Parameter(torch.tensor(0.0))

    def values(self, camera: Tensor, at: Tensor, size: tuple[int, int]) -> Tensor:
        """The usual colour and the basis (B, V, 3 + RANK, P) at places (..., P, 2) in [-1, 1] of images of `size`."""
        return read_maps(self._smooth(camera, size), at) + self._sharp(camera, at * extent(size, at.device))

    def images(self, camera: Tensor, size: tuple[int, int]) -> Tensor:
        """`values` of whole images, (B, V, 3 + RANK, H, W)."""
        at = lattice(size, camera.device).at * extent(size, camera.device)
        return resize(self._smooth(camera, size), size) + self._sharp(camera, at).unflatten(-1, size)

    def fit(self, values: Tensor, image: Tensor, valid: Tensor) -> Tensor:
        """The code (B, CODE_SIZE) of each scene, from the `images` of its views and their colours (B, V, 3, H, W)."""
        stride = max(1, max(image.shape[-2:]) // 20)
        values, image = (
            part[..., stride // 2 :: stride, stride // 2 :: stride].flatten(-2) for part in (values, image)
        )
        weight = valid.repeat_interleave(image.shape[-1], 1)[:, None]
        return fit_code(values.transpose(1, 2).flatten(2), image.transpose(1, 2).flatten(2), weight)

    def loss(self, camera: Tensor, at: Tensor, colour: Tensor, size: tuple[int, int], fitted: int) -> Tensor:
        """Robust error (B, V) of every view's colours at some pixels, with the code fitted to the first views."""
        values = self.values(camera, at, size)
        code = fit_code(*(part[:, :fitted].transpose(1, 2).flatten(2) for part in (values, colour)))
        # The fine layers must earn their place, or they would learn where objects usually stand.
        return robust_error(paint(values, code[:, None]) - colour) + 0.3 * sum(
            layer.abs().mean() for layer in self.layers[1:]
        )

    def _smooth(self, camera: Tensor, size: tuple[int, int]) -> Tensor:
        grid = fit_inside(size, SMOOTH)
        eye, direction = rays(camera, lattice(grid, camera.device).at * extent(size, camera.device))
        direction = direction / (direction * direction).sum(-2, keepdim=True).sqrt()
        nearest = eye - (eye * direction).sum(-2, keepdim=True) * direction
        ray = torch.cat([2 * direction, nearest, nearest + 2 * direction], -2).mT
        return (self.start + self.net(torch.cat([ray, (2 * ray).sin(), (2 * ray).cos()], -1))).mT.unflatten(-1, grid)

    def _sharp(self, camera: Tensor, at: Tensor) -> Tensor:
        eye, direction = rays(camera, at)
        point = torch.addcmul(eye[..., :2, :], ground_depth(eye, direction, self.height), direction[..., :2, :])
        point = (point * ((point * point).sum(-2, keepdim=True) + FAR**2).rsqrt()).mT
        texture = self.layers[0]
        for layer in self.layers[1:]:
            texture = layer + resize(texture[None], layer.shape[1:])[0]
        # One row of points for each thread: grid_sample shares out its work by batch.
        rows = 2 if point.numel() % 4 == 0 else 1
        values = read_maps(texture.expand(rows, -1, -1, -1), point.reshape(rows, -1, 2))
        return values.transpose(0, 1).reshape(-1, *point.shape[:-1]).movedim(0, -2)
