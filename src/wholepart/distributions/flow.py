"""Planar flows (Rezende and Mohamed, 2015)."""

import math

import torch
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian


class PlanarFlow(nn.Module):
    """`steps` maps z <- z + u tanh(w . z + b), each kept invertible by w . u > -1. It starts near the identity."""

    def __init__(self, size: int, steps: int) -> None:
        super().__init__()
        self.w = nn.Parameter(torch.randn(steps, size) / math.sqrt(size))
        self.u = nn.Parameter(0.01 * torch.randn(steps, size) / math.sqrt(size))
        self.b = nn.Parameter(torch.zeros(steps))

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The image of z (B, G), and the log-determinant (B,) of the map there."""
        free = (self.w * self.u).sum(1)
        slope = nn.functional.softplus(free + math.log(math.e - 1)) - 1
        u = self.u + ((slope - free) / self.w.square().sum(1))[:, None] * self.w
        # A step sees z only through w . z, so the chain runs on `steps` numbers instead of on z.
        inputs, coupling, activations = torch.addmm(self.b, z, self.w.T), u @ self.w.T, []
        for step, row in enumerate(coupling.unbind()):
            activations.append(inputs[:, step].tanh())
            inputs = torch.addr(inputs, activations[-1], row)
        bend = torch.stack(activations, 1)
        return torch.addmm(z, bend, u), (slope * (1 - bend.square())).log1p().sum(1)


def draw_through(base: Gaussian, flow: PlanarFlow | None, *, draw: bool) -> tuple[Tensor, Tensor]:
    """A draw (B, G), or without `draw` the image of the mean, and an unbiased estimate (B,) of its KL to N(0, I).

    The base's own KL is exact, so only what the flow changes is sampled.
    """
    start = base.sample() if draw else base.mean
    if flow is None:
        return start, base.kl()
    end, log_determinant = flow(start)
    return end, base.kl() + 0.5 * (end.square() - start.square()).sum(-1) - log_determinant
