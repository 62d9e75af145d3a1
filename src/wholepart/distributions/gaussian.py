"""Diagonal Gaussians, their mixtures, and the product of experts."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

LOG_2PI = math.log(2 * math.pi)


@dataclass
class Gaussian:
    """A diagonal Gaussian over the last axis."""

    mean: Tensor
    log_variance: Tensor

    @staticmethod
    def of(parameters: Tensor) -> "Gaussian":
        """From means and log-variances, joined along the last axis."""
        return Gaussian(*parameters.chunk(2, -1))

    @property
    def parameters(self) -> Tensor:
        return torch.cat([self.mean, self.log_variance], -1)

    def sample(self, temperature: float = 1.0) -> Tensor:
        """A reparameterised draw, its noise scaled by `temperature`."""
        return self.mean + temperature * (0.5 * self.log_variance).exp() * torch.randn_like(self.mean)

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * (LOG_2PI + self.log_variance + (value - self.mean).square() * (-self.log_variance).exp()).sum(-1)

    def entropy(self) -> Tensor:
        return 0.5 * (1 + LOG_2PI + self.log_variance).sum(-1)

    def kl(self, other: "Gaussian | None" = None) -> Tensor:
        """KL(self || other), by default to N(0, I)."""
        if other is None:
            gap, log_ratio = self.mean.square(), self.log_variance
        else:
            gap = (self.mean - other.mean).square() * (-other.log_variance).exp()
            log_ratio = self.log_variance - other.log_variance
        return 0.5 * (gap + log_ratio.exp() - 1 - log_ratio).sum(-1)


@dataclass
class GaussianMixture:
    """M diagonal Gaussians: `logits` is (..., M) and `components` are (..., M, Z)."""

    logits: Tensor
    components: Gaussian

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.logits.log_softmax(-1) + self.components.log_prob(value[..., None, :])).logsumexp(-1)

    def sample(self, temperature: float = 1.0) -> Tensor:
        """A draw; `temperature` scales the noise around the chosen component's mean."""
        choice = torch.distributions.Categorical(logits=self.logits).sample()
        return self.components.sample(temperature).take_along_dim(choice[..., None, None], -2).squeeze(-2)

    def kl_from(self, posterior: Gaussian) -> Tensor:
        """KL(posterior || self): exact for one component, else a one-sample estimate."""
        if self.logits.shape[-1] == 1:
            return posterior.kl(Gaussian.of(self.components.parameters.squeeze(-2)))
        return -posterior.entropy() - self.log_prob(posterior.sample())


def product_of_experts(experts: Gaussian, valid: Tensor) -> Gaussian:
    """The normalised product of N(0, I) and the valid experts. Experts are (B, V, G) and `valid` is (B, V)."""
    precision = (-experts.log_variance).exp() * valid[..., None]
    total = 1 + precision.sum(1)
    return Gaussian((experts.mean * precision).sum(1) / total, -total.log())


def mean_of_experts(experts: Gaussian, valid: Tensor) -> Gaussian:
    """The average of the valid experts' parameters, which grows no surer with more views."""
    weight = (valid / valid.sum(1, keepdim=True))[..., None]
    return Gaussian.of((experts.parameters * weight).sum(1))
