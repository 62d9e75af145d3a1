"""Evidence that a pixel shows an object."""

from jaxtyping import Float
from torch import Tensor

FAINTEST = 0.0875  # A pixel whose colour is nearer than this to the background's is background.
CLEAREST = 0.2125  # One that is farther than this is foreground.


def foreground_mask(
    residual: Float[Tensor, "*batch 3 H W"], faintest: float = FAINTEST, clearest: float = CLEAREST
) -> Float[Tensor, "*batch 1 H W"]:
    """Background subtraction: a soft mask in [0, 1], from the image less its background."""
    slope = 1 / (clearest - faintest)
    return (residual.square().sum(-3, keepdim=True).sqrt() * slope - faintest * slope).clamp(0, 1)
