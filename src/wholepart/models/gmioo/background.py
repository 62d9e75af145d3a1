"""The fast networks' background: one colour, or a few learned maps to which each image's latent gives colours."""

import torch
from torch import Tensor, nn

from wholepart.images import fit_inside, resize
from wholepart.rendering.backdrop import fit_code, paint, robust_error

RANK, SIDE = 10, 32


class FlatBackground(nn.Module):
    latent_size = 3

    def infer(self, image: Tensor) -> Tensor:
        return 2 * image[:, :, ::3, ::3].flatten(2).median(2).values - 1

    def forward(self, latent: Tensor, size: tuple[int, int]) -> Tensor:
        return (latent[..., None, None] + 1) / 2


class TexturedBackground(nn.Module):
    latent_size = 3 * RANK

    def __init__(self, size: tuple[int, int]) -> None:
        """The maps start as a grey image and the lowest cosines."""
        super().__init__()
        self.size = fit_inside(size, min(SIDE, max(size)))
        rows, columns = (torch.pi * (torch.arange(n) + 0.5) / n for n in self.size)
        waves = sorted(((i, j) for i in range(RANK) for j in range(RANK)), key=sum)[:RANK]
        basis = torch.stack([(i * rows[:, None]).cos() * (j * columns).cos() for i, j in waves])
        self.maps = nn.Parameter(torch.cat([torch.full((3, *self.size), 0.5), basis]))

    def infer(self, image: Tensor) -> Tensor:
        return fit_code(self.maps.flatten(1), resize(image, self.size).flatten(2))

    def forward(self, latent: Tensor, size: tuple[int, int]) -> Tensor:
        return resize(paint(self.maps.flatten(1), latent).unflatten(2, self.size), size)

    def loss(self, image: Tensor) -> Tensor:
        """Where objects usually stand the data says little: smoothness fills those places in from around them."""
        error = self(self.infer(image), self.size) - resize(image, self.size)
        bends = sum(self.maps.diff(2, axis).abs().mean() for axis in (1, 2) if self.maps.shape[axis] > 2)
        return robust_error(error.flatten(2)).mean() + 3 * bends
