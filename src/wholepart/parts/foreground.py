"""Evidence that a pixel shows an object."""

from torch import Tensor


def salience(residual: Tensor) -> Tensor:
    """How clearly each pixel stands out from the background, in [0, 1]: (..., 3, H, W) to (..., 1, H, W)."""
    return (residual.square().sum(-3, keepdim=True).sqrt() * 8 - 0.7).clamp(0, 1)
