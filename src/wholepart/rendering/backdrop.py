"""A background that is cheap to explain first, so that the networks can be shown what is left."""

import torch
from torch import Tensor, nn

from wholepart.images import fit_inside, read_maps, resize
from wholepart.parts.layers import mlp

RANK = 4
CODE_SIZE = 3 * RANK
UNIT = 0.1  # the change of colour that one unit of the code makes
TOLERANCE = 0.05  # a colour further than this from the background is probably an object's


def paint(values: Tensor, code: Tensor) -> Tensor:
    """Colours (..., 3, P), from the usual colour and R basis functions (..., 3 + R, P), and codes (..., 3 R)."""
    return values[..., :3, :] + (UNIT * code).unflatten(-1, (3, -1)) @ values[..., 3:, :]


def fit_code(values: Tensor, colour: Tensor, valid: Tensor | float = 1.0) -> Tensor:
    """The code that `paint`s the `valid` colours (..., 3, P), by least squares reweighted to ignore the objects."""
    basis, rest = values[..., 3:, :], colour - values[..., :3, :]
    used = valid.sum(-1, keepdim=True).clamp(min=1) if isinstance(valid, Tensor) else basis.shape[-1]
    ridge, weighted = 1e-3 * used * torch.eye(basis.shape[-2], device=basis.device), basis * valid
    for remaining in reversed(range(4)):
        solution = torch.linalg.solve_ex(weighted @ basis.mT + ridge, weighted @ rest.mT).result.mT
        if remaining:
            error = (rest - solution @ basis).detach().square().sum(-2, keepdim=True)
            weighted = basis * (valid / (1 + error / TOLERANCE**2))
    return solution.flatten(-2) / UNIT


def robust_error(error: Tensor) -> Tensor:
    """The mean cost of colour errors (..., 3, P), which hardly grows once an error is an object's."""
    return (error.square().sum(-2) / TOLERANCE**2).log1p().mean(-1)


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
        values = self(viewpoint).flatten(-2)
        code = fit_code(values, resize(image, self.size).flatten(-2))
        background = paint(values, code).unflatten(-1, self.size)
        return image - resize(background, (image.shape[-2], image.shape[-1])), code

    def loss(self, colour: Tensor, at: Tensor, viewpoint: Tensor) -> Tensor:
        """Robust error (B, V) of every view's colours at some pixels, with the code fitted to the first view."""
        maps = self(viewpoint)
        values = read_maps(maps, at)
        error = paint(values, fit_code(values[:, :1], colour[:, :1])) - colour
        # Where objects usually stand the data says little: smoothness fills those places in from around them.
        bends = sum(maps.diff(2, axis).abs().flatten(2).mean(2) for axis in (-1, -2) if maps.shape[axis] > 2)
        return robust_error(error) + 10 * bends
