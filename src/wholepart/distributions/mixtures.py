"""Mixtures of diagonal Gaussians, which serve as priors that are fitted to the latents a trained model infers."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian

EM_ROUNDS = 15
VARIANCE_FLOOR = 1e-3  # of a fitted component, as a share of the variance of all values


@dataclass
class GaussianMixture:
    """M diagonal Gaussians, (*batch, M, Z)."""

    logits: Float[Tensor, "*batch M"]
    components: Gaussian

    def log_prob(self, value: Float[Tensor, "*batch Z"]) -> Tensor:
        return (self.logits.log_softmax(-1) + self.components.log_prob(value[..., None, :])).logsumexp(-1)

    def sample(self, temperature: float = 1.0) -> Float[Tensor, "*batch Z"]:
        """`temperature` scales the noise round the chosen component's mean."""
        choice = torch.distributions.Categorical(logits=self.logits, validate_args=False).sample()
        return self.components.sample(temperature).take_along_dim(choice[..., None, None], -2).squeeze(-2)

    def kl_from(self, posterior: Gaussian) -> Tensor:
        """KL(posterior || self): exact for one component, else a one-sample estimate."""
        if self.logits.shape[-1] == 1:
            return posterior.kl(self.components[..., 0, :])
        return -posterior.entropy() - self.log_prob(posterior.sample())


class FittedMixture(nn.Module):
    """An ex-post prior (Ghosh et al., 2020): a mixture with no gradients, which is N(0, I) until it is fitted."""

    logits: Float[Tensor, " M"]
    components: Float[Tensor, "M 2*Z"]

    def __init__(self, size: int, components: int) -> None:
        super().__init__()
        self.register_buffer("logits", torch.zeros(components))
        self.register_buffer("components", torch.zeros(components, 2 * size))

    def fit(self, values: Float[Tensor, "N Z"]) -> None:
        """By expectation maximisation, from k-means++ seeds."""
        if not len(values):
            return
        if not values.isfinite().all():
            raise FloatingPointError("the trained model infers latents that are not finite. Train with a lower --lr")
        seeds = values[:1]
        for _ in self.logits[1:]:
            chance = torch.cdist(values, seeds).amin(1).square() + 1e-12
            seeds = torch.cat([seeds, values[chance.multinomial(1)]])
        least_variance = VARIANCE_FLOOR * (values.var(0, correction=0) + 1e-6)
        responsibility = (-1e4 * torch.cdist(values, seeds)).softmax(1)  # (N, M): each value goes to its nearest seed
        for _ in range(EM_ROUNDS):
            mass = responsibility.sum(0)[:, None] + 1e-6
            mean = responsibility.T @ values / mass
            variance = (responsibility[..., None] * (values[:, None] - mean).square()).sum(0) / mass + least_variance
            components = Gaussian(mean, variance.log())
            responsibility = (mass.log().T + components.log_prob(values[:, None])).softmax(1)
        self.logits.copy_(mass[:, 0].log())
        self.components.copy_(components.parameters)

    def sample(self, given: Float[Tensor, "*batch known"], temperature: float) -> Float[Tensor, "*batch rest"]:
        """The last numbers, given the first, of which there may be none."""
        known = given.shape[-1]
        components = Gaussian.of(self.components)
        logits = self.logits + components[:, :known].log_prob(given[..., None, :])
        rest = Gaussian.of(components[:, known:].parameters.expand(*logits.shape, -1))
        return GaussianMixture(logits, rest).sample(temperature)
