"""Low-rank backgrounds: a mean colour plus R learned basis functions, to each of which a scene's code gives a colour.

Models differ in what the functions depend on: the pixel, the viewpoint or the ray. They all pass them here as 3 + R
channels, the mean first. The code is fitted by least squares, so it is cheap to explain the background before anything
else, and to show the networks what is left.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.images import resize

CODE_UNIT = 0.1  # the change of colour that one unit of the code makes
TOLERANCE = 0.05  # A colour farther than this from the background is probably an object's.
RIDGE = 1e-3
FITS = 4  # of least squares, each but the first reweighted by the errors of the one before


def paint(basis: Float[Tensor, "*#batch C P"], code: Float[Tensor, "*#batch 3*(C-3)"]) -> Float[Tensor, "*batch 3 P"]:
    """The colours at P points: the mean, plus each basis function in its colour. It is welis3d's equation W3."""
    return basis[..., :3, :] + (CODE_UNIT * code).unflatten(-1, (3, -1)) @ basis[..., 3:, :]


def paint_maps(
    basis: Float[Tensor, "*#batch C h w"], code: Float[Tensor, "*#batch _"]
) -> Float[Tensor, "*batch 3 h w"]:
    return paint(basis.flatten(-2), code).unflatten(-1, basis.shape[-2:])


def fit_code(
    basis: Float[Tensor, "*#batch C P"], colour: Float[Tensor, "*#batch 3 P"], valid: Tensor | None = None
) -> Float[Tensor, "*batch 3*(C-3)"]:
    """The code that `paint`s the `valid` (*batch, 1, P) colours best under the `cauchy_loss`, which ignores objects.

    It is found by iteratively reweighted least squares (IRLS).
    """
    functions = basis[..., 3:, :]
    target = colour - basis[..., :3, :]
    prior_weight = 1.0 if valid is None else valid
    used = basis.shape[-1] if valid is None else valid.sum(-1, keepdim=True).clamp(min=1)
    ridge = RIDGE * used * torch.eye(functions.shape[-2], device=basis.device)
    weighted = functions * prior_weight
    for remaining in reversed(range(FITS)):
        solution = torch.linalg.solve_ex(weighted @ functions.mT + ridge, weighted @ target.mT).result.mT  # (..., 3, R)
        if remaining:
            error = (target - solution @ functions).detach().square().sum(-2, keepdim=True)
            weighted = functions * (prior_weight / (1 + error / TOLERANCE**2))
    return solution.flatten(-2) / CODE_UNIT


def fit_code_to_image(basis: Float[Tensor, "*#batch C h w"], image: Float[Tensor, "*#batch 3 H W"]) -> Tensor:
    """`fit_code`, with the image brought to the size of the basis's maps."""
    return fit_code(basis.flatten(-2), resize(image, (basis.shape[-2], basis.shape[-1])).flatten(-2))


def cauchy_loss(error: Float[Tensor, "*batch 3 P"]) -> Float[Tensor, "*batch"]:
    """The mean cost of colour errors, which hardly grows once an error is an object's."""
    return (error.square().sum(-2) / TOLERANCE**2).log1p().mean(-1)


def curvature(basis: Float[Tensor, "*batch C h w"]) -> Float[Tensor, "*batch"]:
    """The mean absolute second difference along both axes.

    Where objects usually stand the data says little of the background. This cost fills those places in from round them.
    """
    bends = (basis.diff(2, axis).abs().flatten(-3).mean(-1) for axis in (-1, -2) if basis.shape[axis] > 2)
    return sum(bends, basis.new_zeros(basis.shape[:-3]))
