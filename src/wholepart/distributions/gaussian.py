"""Diagonal Gaussians, and the product of experts (Hinton, 2002; Wu and Goodman, 2018)."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

LOG_2PI = math.log(2 * math.pi)


@dataclass
class Gaussian:
    """A diagonal Gaussian over the last axis."""

    mean: Float[Tensor, "*#batch Z"]
    log_variance: Float[Tensor, "*#batch Z"]

    @staticmethod
    def of(parameters: Float[Tensor, "*batch _"]) -> "Gaussian":
        """From means and log-variances, joined along the last axis."""
        return Gaussian(*parameters.chunk(2, -1))

    @property
    def parameters(self) -> Tensor:
        return torch.cat([self.mean, self.log_variance], -1)

    def __getitem__(self, index: object) -> "Gaussian":
        """The same index into the mean and the log-variance."""
        return Gaussian(self.mean[index], self.log_variance[index])  # type: ignore[index]

    def rescaled(self, shift: Tensor, scale: Tensor) -> "Gaussian":
        """The distribution of shift + scale * z."""
        return Gaussian(self.mean * scale + shift, self.log_variance + 2 * scale.log())

    def sample(self, temperature: float = 1.0) -> Tensor:
        """A reparameterised sample, its noise scaled by `temperature`."""
        return self.mean + temperature * (0.5 * self.log_variance).exp() * torch.randn_like(self.mean)

    def at(self, noise: Tensor) -> Tensor:
        """The sample that this standard normal noise gives."""
        return self.mean + (0.5 * self.log_variance).exp() * noise

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * (LOG_2PI + self.log_variance + (value - self.mean).square() * (-self.log_variance).exp()).sum(-1)

    def entropy(self) -> Tensor:
        return 0.5 * (1 + LOG_2PI + self.log_variance).sum(-1)

    def kl(self, other: "Gaussian | None" = None) -> Tensor:
        """KL(self || other), by default to N(0, I)."""
        if other is None:
            gap = self.mean.square()
            log_ratio = self.log_variance
        else:
            gap = (self.mean - other.mean).square() * (-other.log_variance).exp()
            log_ratio = self.log_variance - other.log_variance
        return 0.5 * (gap + log_ratio.exp() - 1 - log_ratio).sum(-1)


def product_of_experts(experts: Gaussian, valid: Bool[Tensor, "B V"]) -> Gaussian:
    """The normalised product (B, G) of N(0, I) and the valid experts (B, V, G)."""
    precision = (-experts.log_variance).exp() * valid[..., None]
    total = 1 + precision.sum(1)
    return Gaussian((experts.mean * precision).sum(1) / total, -total.log())


def mean_of_experts(experts: Gaussian, valid: Bool[Tensor, "B V"]) -> Gaussian:
    """The average of the valid experts' parameters, which grows no surer with more views."""
    weight = (valid / valid.sum(1, keepdim=True))[..., None]
    return Gaussian.of((experts.parameters * weight).sum(1))
