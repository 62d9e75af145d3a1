"""Networks that predict a mixture of Gaussians (Bishop, 1994), in the units of the data that they model."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.distributions.mixtures import GaussianMixture
from wholepart.parts.layers import mlp


class MixtureDensityNetwork(nn.Module):
    """A conditional mixture over `size` numbers, whose components start at some of the data.

    It is diagonal along the data's principal axes. Along the colour channels, it would tint every grey that it samples.
    """

    axes: Float[Tensor, "Z Z"]
    centre: Float[Tensor, " Z"]
    scale: Float[Tensor, " Z"]
    """The data's mean and standard deviation along its principal `axes`."""

    def __init__(self, given: int, size: int, components: int, width: int = 96) -> None:
        super().__init__()
        self.net = mlp(given, width, components * (2 * size + 1), gain=0.2)
        self.modes = nn.Parameter(0.5 * torch.randn(components, size))
        self.register_buffer("axes", torch.eye(size))
        self.register_buffer("centre", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def init_from_data(self, values: Float[Tensor, "N Z"]) -> None:
        if len(values):
            variance, axes = torch.linalg.eigh(values.T.cov(correction=0))
            self.axes.copy_(axes)
            self.centre.copy_(values.mean(0) @ axes)
            self.scale.copy_(variance.clamp(min=1e-4).sqrt())
            self.modes.copy_(0.8 * self.whitened(values[torch.randint(len(values), (len(self.modes),))]))

    def whitened(self, values: Float[Tensor, "*batch Z"]) -> Float[Tensor, "*batch Z"]:
        return (values @ self.axes - self.centre) / self.scale

    def log_prob(self, values: Float[Tensor, "*batch Z"], given: Float[Tensor, "*batch C"]) -> Float[Tensor, "*batch"]:
        return self._mixture(given).log_prob(values @ self.axes)

    def sample(self, given: Float[Tensor, "*batch C"], temperature: float) -> Float[Tensor, "*batch Z"]:
        return self._mixture(given).sample(temperature) @ self.axes.T

    def _mixture(self, given: Float[Tensor, "*batch C"]) -> GaussianMixture:
        """Over the values along the principal axes."""
        outputs = self.net(given).unflatten(-1, (len(self.modes), -1))
        offset, log_variance = outputs[..., 1:].chunk(2, -1)
        # The bound keeps a component from collapsing onto one value.
        whitened = Gaussian(offset + self.modes, 6 * (log_variance / 3).tanh() - 1)
        return GaussianMixture(outputs[..., 0], whitened.rescaled(self.centre, self.scale))
