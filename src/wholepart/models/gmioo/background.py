"""The fast networks' textured background: a few learned maps to which each image's latent gives colours."""

import torch
from torch import Tensor, nn

from wholepart.images import fit_inside, resize
from wholepart.rendering.low_rank import cauchy_loss, curvature, fit_code_to_image, paint_maps

RANK, SIDE = 10, 32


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
        return fit_code_to_image(self.maps, image)

    def forward(self, latent: Tensor, size: tuple[int, int]) -> Tensor:
        return resize(paint_maps(self.maps, latent), size)

    def loss(self, image: Tensor) -> Tensor:
        error = self(self.infer(image), self.size) - resize(image, self.size)
        return cauchy_loss(error.flatten(2)).mean() + 3 * curvature(self.maps)
