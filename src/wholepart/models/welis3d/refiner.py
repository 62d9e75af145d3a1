"""Iterative inference: a learned step against the gradient of the likelihood."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from wholepart.models.welis3d.encoder import STATE, Guess
from wholepart.models.welis3d.sectors import SECTORS, Sectors
from wholepart.models.welis3d.shapes import CORE, LOCAL, SHARED, TRAITS
from wholepart.parts.layers import mlp

NOTES = 16  # what the network notes of each Gaussian's gradient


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

    def where(self, chosen: Tensor, other: "Estimate") -> "Estimate":
        """This one in the `chosen` scenes (B,), and `other` in the rest."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Estimate(*(torch.where(chosen.view(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs))


class Refiner(nn.Module):
    def __init__(self, levels: int) -> None:
        super().__init__()
        self.sectors, self.notice = Sectors(), nn.Sequential(nn.Linear(TRAITS, NOTES), nn.SiLU())
        self.own, self.common = (
            nn.Linear(STATE + levels * NOTES + 2 * LOCAL + 6, STATE),
            nn.Linear(2 * SHARED + 4, STATE),
        )
        self.tell, self.hear = nn.Sequential(nn.SiLU(), nn.Linear(STATE, 16)), mlp(16 * SECTORS, STATE, STATE, gain=0.5)
        self.local = nn.Sequential(nn.SiLU(), mlp(STATE, 2 * LOCAL + 3, gain=0.1))
        self.shared = nn.Sequential(nn.SiLU(), mlp(STATE, STATE, 2 * SHARED + 1 + TRAITS, gain=0.1))
        self.rate = mlp(NOTES, TRAITS, gain=0.1)
        self.firmness, self.light_rate = nn.Parameter(torch.zeros(3)), nn.Parameter(torch.tensor(0.0))

    def forward(
        self, now: Estimate, gradient: Estimate, state: Tensor, guess: Guess, pace: float | None = None
    ) -> tuple[Estimate, Tensor]:
        """The next estimate and state. With a `pace`, only the part of the step that follows the gradient is taken."""
        # As in Gauss-Newton: a faint part must move as far as a bright one, and a part moves freely along its rays.
        sight = 0.2 / (guess.contrast + 0.05)
        stiffness = torch.diag(1 + 0.15 * (4 * self.firmness).exp()) - guess.rays
        pull, slope, local_slope = (gradient.latent / 20).split([3, SHARED - 3, SECTORS * LOCAL], -1)
        pull = torch.linalg.solve_ex(stiffness, (0.3 * sight * pull)[..., None]).result[..., 0]
        pull = pull * (1 + pull.square().sum(-1, keepdim=True)).pow(-0.35)
        # asinh keeps the size of a gradient, which says how far the optimum is.
        slope, local_slope = torch.cat([pull, slope.asinh()], -1), (4 * sight * local_slope).asinh()
        fine = (gradient.detail.permute(0, 2, 3, 1) * (sight[..., None] / 1.5)).asinh()
        notes, urge = self.notice(fine), (gradient.logit[..., None] / 20).asinh()

        # Two opaque parts in one place hide each other's gradient, so the later one is told of the earlier.
        position = now.latent[..., :3].detach()
        apart = position[:, :, None] - position[:, None]
        nearness = (-(apart @ stiffness.detach() * apart).sum(-1).clamp(max=20)).exp().tril(-1)
        taken = nearness @ now.logit.detach().sigmoid()[..., None]

        shared, local = now.latent.split([SHARED, SECTORS * LOCAL], -1)
        own = [part.reshape(*state.shape[:3], -1) for part in (state, notes[:, :, :-CORE], local, local_slope)]
        own += [self.sectors.into(pull), self.sectors.into(2 * guess.rays[..., 2])]
        common = self.common(torch.cat([shared, slope, urge, now.logit[..., None] / 4, sight, 3 * taken], -1))
        thought = self.own(torch.cat(own, -1)) + common[:, :, None]
        state = 0.7 * state + thought + self.hear(self.sectors.around(self.tell(thought)))
        local_shift, local_rate, nudge = self.local(state).split([LOCAL, LOCAL, 3], -1)
        shift, rate, logit, advice = self.shared(state.mean(2)).split([SHARED, SHARED, 1, TRAITS], -1)

        shift = torch.cat(
            [0.5 * shift + nn.functional.pad(self.sectors.out_of(nudge), (0, SHARED - 3)), local_shift.flatten(2)], -1
        )
        rate = 0.5 * (2 * torch.cat([rate, local_rate.flatten(2)], -1) - 2).sigmoid()
        descent = rate * torch.cat([slope, local_slope], -1)
        correction = ((2 * (self.rate(notes) + advice[:, :, None]) - 3.3).sigmoid() * fine).permute(0, 3, 1, 2)
        relight = 0.01 * (3 * self.light_rate).exp() * (gradient.light / 50).asinh()
        if pace is None:
            logit = now.logit + 3 * logit[..., 0]
            return Estimate(now.latent + shift - descent, now.detail - correction, logit, now.light - relight), state
        # The detail fades as it is added to, so that it cannot grow to fit the observed views alone.
        detail = now.detail - pace * (correction + 0.15 * now.detail)
        return Estimate(now.latent - pace * descent, detail, now.logit, now.light - pace * relight), state
