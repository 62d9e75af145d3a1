"""The weights that the objectives of WeLIS and of MulMON share."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

RAMP_STEPS = 400


def mean_over_iterations(losses: Sequence[Float[Tensor, "*batch"]]) -> Float[Tensor, "*batch"]:
    """WeLIS's equation 9: the loss of decoding i = 0 ... L - 1 has the weight 2 (i + 1) / (L (L + 1))."""
    count = len(losses)
    weights = losses[0].new_tensor([2 * (i + 1) / (count * (count + 1)) for i in range(count)])
    return (torch.stack(list(losses), -1) * weights).sum(-1)


def ramp_at(step: int) -> float:
    """The weight of the regularisers that the papers do not have. It lets objects learn before they are charged for."""
    return min(1.0, step / RAMP_STEPS)
