"""The ``fast`` presets' low-rank background, whose basis depends on the viewpoint."""

import torch
from torch import Tensor, nn

from wholepart.images import fit_inside, read_maps, resize
from wholepart.parts.layers import mlp
from wholepart.rendering.low_rank import cauchy_loss, curvature, fit_code, fit_code_to_image, paint, paint_maps

RANK = 4
CODE_SIZE = 3 * RANK


class Backdrop(nn.Module):
    """A viewpoint gives its usual image and `RANK` smooth maps; a scene's code gives each map a colour."""

    def __init__(self, viewpoint_size: int, image_size: tuple[int, int]) -> None:
        super().__init__()
        self.size = fit_inside(image_size, 24)
        self.net = mlp(viewpoint_size, 64, 32, (3 + RANK) * self.size[0] * self.size[1], gain=0.1)
        rows, columns = torch.meshgrid(*(torch.linspace(-1.7, 1.7, n) for n in self.size), indexing="ij")
        ones = torch.ones(self.size)
        self.start = nn.Parameter(torch.stack([ones / 2] * 3 + [ones, rows, columns, rows.square() - 1]))

    def forward(self, viewpoint: Tensor) -> Tensor:
        """Maps (B, V, 3 + RANK, h, w) for standardised viewpoints (B, V, D)."""
        return self.start + self.net(viewpoint).unflatten(-1, self.start.shape)

    @torch.no_grad()
    def explain(self, image: Tensor, viewpoint: Tensor) -> tuple[Tensor, Tensor]:
        """What is left of images (B, V, 3, H, W) without their background, and each view's code."""
        basis = self(viewpoint)
        code = fit_code_to_image(basis, image)
        return image - resize(paint_maps(basis, code), (image.shape[-2], image.shape[-1])), code

    def loss(self, colour: Tensor, uv: Tensor, viewpoint: Tensor) -> Tensor:
        """Robust error (B, V) of every view's colours at some pixels, with the code fitted to the first view."""
        maps = self(viewpoint)
        basis = read_maps(maps, uv)
        error = paint(basis, fit_code(basis[:, :1], colour[:, :1])) - colour
        return cauchy_loss(error) + 10 * curvature(maps)
