"""The weights that the objectives of WeLIS and of MulMON share."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

RAMP_STEPS = 400


def mean_over_iterations(losses: Sequence[Float[Tensor, "*batch"]]) -> Float[Tensor, "*batch"]:
    """WeLIS's equation 9: the loss of decoding i = 0 ... L - 1 has the weight 2 (i + 1) / (L (L + 1))."""
    rank = torch.arange(1, len(losses) + 1, dtype=losses[0].dtype, device=losses[0].device)
    weights = rank / rank.sum()
    return (torch.stack(list(losses), -1) * weights).sum(-1)


def ramp_at(step: int) -> float:
    """The weight of the regularisers that the papers do not have. It lets objects learn before they are charged for."""
    return min(1.0, step / RAMP_STEPS)
