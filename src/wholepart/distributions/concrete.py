"""The relaxed Bernoulli, or binary Concrete, distribution (Maddison et al., 2017; Jang et al., 2017)."""

import torch
from jaxtyping import Float
from torch import Tensor


def relaxed_bernoulli(
    logit: Float[Tensor, "*batch"], temperature: float, tail: float = 1e-4
) -> Float[Tensor, "*batch"]:
    """A reparameterised sample in [0, 1], which exceeds a half with probability sigmoid(logit).

    At a temperature of 0 it is a Bernoulli sample, with no gradient. The noise is clipped at its `tail` quantile.
    """
    noisy = logit + torch.rand_like(logit).logit(tail)
    return (noisy / temperature).sigmoid() if temperature else (noisy > 0).to(logit.dtype)
