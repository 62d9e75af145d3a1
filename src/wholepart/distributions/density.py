"""A mixture of diagonal Gaussians that is fitted to inferred latents after training, to invent others like them."""

import torch
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian, GaussianMixture

ROUNDS = 15


class Density(nn.Module):
    logits: Tensor
    components: Tensor

    def __init__(self, size: int, components: int) -> None:
        """Until it is fitted, it is N(0, I)."""
        super().__init__()
        self.register_buffer("logits", torch.zeros(components))
        self.register_buffer("components", torch.zeros(components, 2 * size))

    def fit(self, values: Tensor) -> None:
        """By expectation maximisation on values (N, Z), from k-means++ seeds."""
        if not len(values):
            return
        variance, seeds = values.var(0, correction=0) + 1e-6, values[:1]
        for _ in self.logits[1:]:
            chance = torch.cdist(values, seeds).amin(1).square() + 1e-12
            seeds = torch.cat([seeds, values[chance.multinomial(1)]])
        share = (-1e4 * torch.cdist(values, seeds)).softmax(1)
        for _ in range(ROUNDS):
            mass = share.sum(0)[:, None] + 1e-6
            mean = share.T @ values / mass
            spread = (share[..., None] * (values[:, None] - mean).square()).sum(0) / mass + 1e-3 * variance
            parts = Gaussian(mean, spread.log())
            share = (mass.log().T + parts.log_prob(values[:, None])).softmax(1)
        self.logits.copy_(mass[:, 0].log())
        self.components.copy_(parts.parameters)

    def sample(self, given: Tensor, temperature: float) -> Tensor:
        """The last numbers (..., Z - G), given the first (..., G), of which there may be none."""
        known, whole = given.shape[-1], Gaussian.of(self.components)
        logits = self.logits + Gaussian(whole.mean[:, :known], whole.log_variance[:, :known]).log_prob(
            given[..., None, :]
        )
        rest = (part[:, known:].expand(*logits.shape, -1) for part in (whole.mean, whole.log_variance))
        return GaussianMixture(logits, Gaussian(*rest)).sample(temperature)
