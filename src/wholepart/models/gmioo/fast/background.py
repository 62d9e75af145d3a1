"""The textured background: a low-rank image, whose basis is learned, and to which each image's latent gives colours."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.images import at_most, resize
from wholepart.rendering.low_rank import cauchy_loss, curvature, fit_code_to_image, paint_maps

RANK = 10
SIDE = 32  # of the basis's maps, at most
CURVATURE_WEIGHT = 3


class TexturedBackground(nn.Module):
    """It stands in for `FlatBackground`. The basis starts as a grey image and the cosines of lowest frequency."""

    latent_size = 3 * RANK

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = at_most(size, SIDE)
        rows, columns = (torch.pi * (torch.arange(side) + 0.5) / side for side in self.size)
        frequencies = sorted(((i, j) for i in range(RANK) for j in range(RANK)), key=sum)[:RANK]
        cosines = torch.stack([(i * rows[:, None]).cos() * (j * columns).cos() for i, j in frequencies])
        self.basis = nn.Parameter(torch.cat([torch.full((3, *self.size), 0.5), cosines]))

    def infer(self, image: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B C"]:
        return fit_code_to_image(self.basis, image)

    def forward(self, latent: Float[Tensor, "B C"], size: tuple[int, int]) -> Float[Tensor, "B 3 H W"]:
        return resize(paint_maps(self.basis, latent), size)

    def loss(self, image: Float[Tensor, "B 3 H W"]) -> Float[Tensor, ""]:
        """A robust error, which objects hardly change, and a cost on the basis's curvature."""
        error = self(self.infer(image), self.size) - resize(image, self.size)
        return cauchy_loss(error.flatten(2)).mean() + CURVATURE_WEIGHT * curvature(self.basis)
