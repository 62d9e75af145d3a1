"""A low-rank background, whose basis depends on the viewpoint."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.images import fit_inside, read_maps, resize
from wholepart.parts.layers import mlp
from wholepart.rendering.low_rank import cauchy_loss, curvature, fit_code, fit_code_to_image, paint, paint_maps

RANK = 4
CODE_SIZE = 3 * RANK
SIDE = 24  # of the basis's maps
CURVATURE_WEIGHT = 10


class ViewpointBackground(nn.Module):
    """A viewpoint gives a mean image and `RANK` smooth maps. A scene's code gives each map a colour.

    Viewpoints are standardised.
    """

    def __init__(self, viewpoint_size: int, image_size: tuple[int, int]) -> None:
        super().__init__()
        self.size = fit_inside(image_size, SIDE)
        self.net = mlp(viewpoint_size, 64, 32, (3 + RANK) * self.size[0] * self.size[1], gain=0.1)
        # The basis starts as a grey image and four polynomials. Coordinates in this range have about unit variance.
        rows, columns = torch.meshgrid(*(torch.linspace(-1.7, 1.7, side) for side in self.size), indexing="ij")
        ones = torch.ones(self.size)
        self.bias = nn.Parameter(torch.stack([ones / 2] * 3 + [ones, rows, columns, rows.square() - 1]))

    def forward(self, viewpoint: Float[Tensor, "B V D"]) -> Float[Tensor, "B V C h w"]:
        """The basis: the mean's three channels, then the maps."""
        return self.bias + self.net(viewpoint).unflatten(-1, self.bias.shape)

    @torch.no_grad()
    def subtract(
        self, image: Float[Tensor, "B V 3 H W"], viewpoint: Float[Tensor, "B V D"]
    ) -> tuple[Float[Tensor, "B V 3 H W"], Float[Tensor, "B V C"]]:
        """The images less the background that fits each best, and the code of that background."""
        basis = self(viewpoint)
        code = fit_code_to_image(basis, image)
        return image - resize(paint_maps(basis, code), (image.shape[-2], image.shape[-1])), code

    def loss(
        self, colour: Float[Tensor, "B V 3 P"], uv: Float[Tensor, "B V P 2"], viewpoint: Float[Tensor, "B V D"]
    ) -> Float[Tensor, "B V"]:
        """A robust error of the colours. The code is fitted to the first view alone, so it must hold for them all."""
        maps = self(viewpoint)
        basis = read_maps(maps, uv)
        error = paint(basis, fit_code(basis[:, :1], colour[:, :1])) - colour
        return cauchy_loss(error) + CURVATURE_WEIGHT * curvature(maps)
