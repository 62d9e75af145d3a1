"""Iterative inference: a learned step against the gradient of the likelihood."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wholepart.models.welis3d.encoder import HIDDEN
from wholepart.models.welis3d.shapes import POSE, TRAITS
from wholepart.parts.layers import mlp
from wholepart.parts.map_encoder import CONTEXT

STATE = 96


@dataclass
class Estimate:
    """What refinement changes; or the gradient of the likelihood with respect to it."""

    latent: Tensor
    """(B, K, Z): the posterior means."""
    detail: Tensor
    """(B, TRAITS, K, G): corrections to single Gaussians, for what the code cannot say."""
    logit: Tensor
    """(B, K): of presence. The gradient is taken with respect to the probability, so that an absent part has one."""
    light: Tensor
    """(B, 2)."""


class Refiner(nn.Module):
    def __init__(self, latent: int) -> None:
        super().__init__()
        size = POSE + latent
        self.begin = nn.Linear(HIDDEN + CONTEXT, STATE)
        self.think = mlp(STATE + 2 * size + 3, 128, STATE)
        self.step = nn.Sequential(nn.SiLU(), mlp(STATE, 2 * size + 1 + 32, gain=0.1))
        self.notice, self.rate = nn.Linear(2 * TRAITS, 32), nn.Sequential(nn.SiLU(), mlp(32, TRAITS, gain=0.1))
        self.light_rate = nn.Parameter(torch.tensor(0.0))

    def forward(
        self, now: Estimate, gradient: Estimate, state: Tensor, views: Tensor, pace: float
    ) -> tuple[Estimate, Tensor]:
        """The next estimate and state. `views` (B,) counts the observed views, and `pace` scales the step."""
        # asinh keeps the size of a gradient, which says how far the optimum is.
        slope, urge = (gradient.latent / 20).asinh(), (gradient.logit[..., None] / 20).asinh()
        evidence = [state, now.latent, slope, urge, now.logit[..., None] / 4, 2 / views[:, None, None].expand_as(urge)]
        state = state + self.think(torch.cat(evidence, -1))
        shift, rate, logit, advice = self.step(state).split([slope.shape[-1], slope.shape[-1], 1, 32], -1)
        latent = now.latent + pace * (0.5 * shift - 0.5 * (2 * rate - 2.5).sigmoid() * slope)

        fine = (gradient.detail / 1.5).asinh().permute(0, 2, 3, 1)
        rates = self.rate(self.notice(torch.cat([fine, fine.abs()], -1)) + advice[:, :, None])
        detail = now.detail - pace * ((2 * rates - 2.8).sigmoid() * fine).permute(0, 3, 1, 2)
        light = now.light - pace * 0.01 * (3 * self.light_rate).exp() * (gradient.light / 50).asinh()
        return Estimate(latent, detail, now.logit + pace * 3 * logit[..., 0], light), state
