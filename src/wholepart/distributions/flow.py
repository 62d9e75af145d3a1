"""Planar flows (Rezende and Mohamed, 2015)."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian


class PlanarFlow(nn.Module):
    """`steps` maps z <- z + u tanh(w . z + b), each kept invertible by w . u > -1. It starts near the identity."""

    def __init__(self, size: int, steps: int) -> None:
        super().__init__()
        self.w = nn.Parameter(torch.randn(steps, size) / math.sqrt(size))
        self.u = nn.Parameter(0.01 * torch.randn(steps, size) / math.sqrt(size))
        self.b = nn.Parameter(torch.zeros(steps))

    def forward(self, z: Float[Tensor, "B G"]) -> tuple[Float[Tensor, "B G"], Float[Tensor, " B"]]:
        """The image of z, and the log-determinant of the map there."""
        free_slope = (self.w * self.u).sum(1)
        slope = nn.functional.softplus(free_slope + math.log(math.e - 1)) - 1  # w . u, once u has been corrected
        u = self.u + ((slope - free_slope) / self.w.square().sum(1))[:, None] * self.w
        # A step sees z only through w . z, so the chain runs on `steps` numbers instead of on z.
        inputs = torch.addmm(self.b, z, self.w.T)  # (B, steps)
        activations = []
        for step, coupling in enumerate((u @ self.w.T).unbind()):
            activations.append(inputs[:, step].tanh())
            inputs = torch.addr(inputs, activations[-1], coupling)
        activation = torch.stack(activations, 1)
        return torch.addmm(z, activation, u), (slope * (1 - activation.square())).log1p().sum(1)


def through_flow(
    base: Gaussian, flow: PlanarFlow | None, *, sample: bool
) -> tuple[Float[Tensor, "B G"], Float[Tensor, " B"]]:
    """The image of a sample of `base`, or else of its mean, and an estimate of the KL from that image to N(0, I).

    The base's own KL is exact, so only what the flow changes is sampled. With `sample`, the estimate is unbiased.
    """
    start = base.sample() if sample else base.mean
    if flow is None:
        return start, base.kl()
    end, log_determinant = flow(start)
    return end, base.kl() + 0.5 * (end.square() - start.square()).sum(-1) - log_determinant
