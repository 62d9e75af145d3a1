"""Muon (Jordan et al., 2024): momentum whose update to each weight matrix is made orthogonal.

`torch.optim.Muon` takes no convolution kernels, and computes in bfloat16, which most CPUs emulate slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

MOMENTUM = 0.9
SQUARE_MOMENTUM = 0.99
WEIGHT_DECAY = 0.025
BIAS_RATE = 0.25  # of the learning rate, for the vectors, which Adam updates
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


def orthogonalised(matrix: Float[Tensor, "rows columns"]) -> Float[Tensor, "rows columns"]:
    """The matrix with its singular vectors kept, and its singular values brought near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix


class Muon(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    self._update(parameter, parameter.grad, group["lr"])

    def _update(self, parameter: Tensor, gradient: Tensor, lr: float) -> None:
        state = self.state[parameter]
        momentum = state.setdefault("momentum", torch.zeros_like(parameter)).lerp_(gradient, 1 - MOMENTUM)
        if parameter.ndim > 1:
            direction = orthogonalised(gradient.lerp(momentum, MOMENTUM).flatten(1))  # Nesterov's look ahead
            parameter.mul_(1 - WEIGHT_DECAY * lr).sub_(direction.reshape(parameter.shape), alpha=lr)
        else:
            # The mean square starts at its first value, so that it needs no correction for bias.
            square = state.setdefault("square", gradient.square()).lerp_(gradient.square(), 1 - SQUARE_MOMENTUM)
            parameter.addcdiv_(momentum, square.sqrt() + 1e-8, value=-BIAS_RATE * lr)
