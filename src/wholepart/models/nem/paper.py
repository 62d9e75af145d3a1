"""RNN-EM, from "Neural Expectation Maximization" (Greff, van Steenkiste and Schmidhuber, 2017).

An image is a spatial mixture of K components with means mu_k. Expectation maximisation fits them, with a recurrent
network as its M-step. The networks are those of the authors' code for moving digits. The prior of a pixel is the
image's median colour, so everything here works on the *residual*, which is the image less that colour.

The equations' numbers are those of docs/gmioo.md, which also lists the departures from the source.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.errors import InputError
from wholepart.models.base import Recipe, Stage, Terms
from wholepart.models.layered.model import Found, LayeredModel
from wholepart.models.layered.scene import Stack
from wholepart.models.nem.config import NEMConfig
from wholepart.models.rig import Rig
from wholepart.parts.colours import median_colour
from wholepart.rendering.mixture import log_normaliser
from wholepart.views import Views

CHANNELS = ((3, 32), (32, 64), (64, 128))  # of the 4x4 convolutions, each of which halves the image
STRIDE = 2 ** len(CHANNELS)
DENSE = 512
DEPARTURE = 0.4  # A component shows an object where it differs from the prior by this share of the image's contrast.
LEAST_CONTRAST = 0.05  # A plainer image is taken to have this contrast, so that its noise is no object.


@dataclass
class Components:
    """The mixture after an M-step."""

    state: Float[Tensor, "B K Z"]
    mean: Float[Tensor, "B K 3 H W"]
    """mu_k, less the prior's colour."""
    squared_error: Float[Tensor, "B K H W"]


class NEM(LayeredModel):
    """The ``paper`` preset of ``nem``. Its components are parameters, with no prior, so it has no ELBO."""

    name = "nem"
    config: NEMConfig
    recipe: ClassVar[Recipe] = "plain"
    explicit_state: ClassVar[int] = 0
    """How many numbers a component keeps beside its network's hidden state."""

    def __init__(self, config: NEMConfig, rig: Rig) -> None:
        super().__init__(config, rig, groups=[self.explicit_state + config.latent], background=3)
        self.encoder, self.rnn_input, self.rnn_recurrent, self.decoder = self.build_networks()

    # The networks, which all components share.

    def build_networks(self) -> tuple[nn.Module, nn.Linear, nn.Linear, nn.Module]:
        """The encoder, the two weights of the sigmoid RNN, and the decoder, which mirrors the encoder."""
        latent = self.config.latent
        height, width = self.size
        down: list[nn.Module] = [nn.ZeroPad2d((0, -width % STRIDE, 0, -height % STRIDE))]
        up: list[nn.Module] = []
        for few, many in CHANNELS:
            down += [nn.Conv2d(few, many, 4, 2, 1), nn.GroupNorm(1, many), nn.ELU()]
            enlarge = [nn.Upsample(scale_factor=2), nn.ZeroPad2d((1, 2, 1, 2)), nn.Conv2d(many, few, 4)]
            up = [*enlarge, nn.GroupNorm(1, few), nn.ReLU(), *up]
        smallest = CHANNELS[-1][1], math.ceil(height / STRIDE), math.ceil(width / STRIDE)
        flat = math.prod(smallest)
        encoder = nn.Sequential(*down, nn.Flatten(), nn.Linear(flat, DENSE), nn.LayerNorm(DENSE), nn.ELU())
        rnn_input = nn.Linear(DENSE, latent)
        rnn_recurrent = nn.Linear(latent, latent, bias=False)
        decoder = nn.Sequential(
            nn.LayerNorm(latent),
            *(nn.Linear(latent, DENSE), nn.LayerNorm(DENSE), nn.ReLU()),
            *(nn.Linear(DENSE, flat), nn.LayerNorm(flat), nn.ReLU()),
            nn.Unflatten(1, smallest),
            *up[:-2],  # The last convolution is linear.
        )
        return encoder, rnn_input, rnn_recurrent, decoder

    def rnn(self, features: Float[Tensor, "N F"], hidden: Float[Tensor, "N Z"]) -> Float[Tensor, "N Z"]:
        return (self.rnn_input(features) + self.rnn_recurrent(hidden)).sigmoid()

    # Expectation maximisation. N = B K, as the networks take each component on its own.

    def m_step(
        self,
        residual: Float[Tensor, "N 3 H W"],
        responsibility: Float[Tensor, "N 1 H W"],
        mean: Float[Tensor, "N 3 H W"],
        state: Float[Tensor, "N Z"],
    ) -> Float[Tensor, "N Z"]:
        """Equation N1: h_k <- RNN(Enc(gamma_k (x - mu_k)), h_k)."""
        return self.rnn(self.encoder(responsibility * (residual - mean)), state)

    def component_mean(self, state: Float[Tensor, "N Z"]) -> Float[Tensor, "N 3 H W"]:
        """Equation N1: mu_k = Dec(h_k), less the prior's colour. The decoder's unit is half the range of a colour."""
        return 0.5 * self.decoder(state)[..., : self.size[0], : self.size[1]]

    def e_step(self, components: Components) -> Float[Tensor, "B K H W"]:
        """Equation N2: the responsibilities gamma_k, through which no gradient passes."""
        return (components.squared_error.detach() / (-2 * self.config.sigma**2)).softmax(1)

    def initial_responsibilities(self, count: int, generator: torch.Generator | None) -> Float[Tensor, "B K H W"]:
        """Random ones, since nothing else tells the components apart."""
        noise = torch.randn(count, self.config.slots, *self.size, generator=generator).to(self.device).abs()
        return noise / noise.sum(1, keepdim=True)

    def steps(
        self, residual: Float[Tensor, "B 3 H W"], *, sample: bool, corrupted: Float[Tensor, "B 3 H W"] | None = None
    ) -> Iterator[Components]:
        """The components after each M-step, whose input is the `corrupted` residual if there is one.

        Without `sample`, every image starts from the same responsibilities, so that the result is deterministic.
        """
        batch = len(residual), self.config.slots
        if sample:
            responsibility = self.initial_responsibilities(len(residual), None)
        else:
            responsibility = self.initial_responsibilities(1, torch.Generator().manual_seed(0)).expand(*batch, -1, -1)
        inputs = (residual if corrupted is None else corrupted)[:, None].expand(*batch, -1, -1, -1).flatten(0, 1)
        state = residual.new_zeros(len(inputs), self.groups[0])
        mean = torch.zeros_like(inputs)
        for _ in range(self.config.iterations):
            state = self.m_step(inputs, responsibility.flatten(0, 1)[:, None], mean, state)
            mean = self.component_mean(state)
            squared_error = (residual[:, None] - mean.unflatten(0, batch)).square().sum(2)
            components = Components(state.unflatten(0, batch), mean.unflatten(0, batch), squared_error)
            yield components
            responsibility = self.e_step(components)

    # Training.

    def stages(self) -> list[Stage]:
        return [self.object_stage([self], self.objective, recipe=self.recipe)]

    def objective(self, image: Float[Tensor, "B 3 H W"], step: int, progress: float) -> Terms:
        """Equation N3, averaged over the steps: the intra-cluster loss, plus `pull` times the inter-cluster loss."""
        prior = _prior_colour(image)
        corrupted = torch.where(torch.rand_like(image) < self.config.noise, torch.rand_like(image), image)
        losses = []
        for components in self.steps(image - prior, sample=True, corrupted=corrupted - prior):
            responsibility = self.e_step(components)
            intra = responsibility * components.squared_error
            inter = (1 - responsibility) * components.mean.square().sum(2)
            losses.append((intra + self.config.pull * inter).sum((1, 2, 3)) / 2)
        return Terms(torch.stack(losses).mean(), error=intra.sum() / image.numel())

    # Scoring.

    def fitted_log_likelihood(self, views: Views, *, seed: int = 0) -> Float[Tensor, "*B"]:
        """Equation N4: the log-likelihood of the mixture that has been fitted to the image, with equal weights.

        This is no lower bound on the evidence. The components have no prior, so nothing is paid for fitting them.
        """
        sigma = self.config.sigma
        with self._using(seed, grad=torch.is_grad_enabled()):
            image = self.images(self._admit(views))
            *_, components = self.steps(image - _prior_colour(image), sample=True)
            log_densities = components.squared_error / (-2 * sigma**2) - 3 * log_normaliser(sigma)  # (B, K, H, W)
            total = (log_densities.logsumexp(1) - math.log(self.config.slots)).sum((1, 2))
        return total[0] if views.batch_size is None else total

    def likelihood_scores(self, views: Views, *, seed: int = 0) -> dict[str, Tensor]:
        return {"fitted_log_likelihood": self.fitted_log_likelihood(views, seed=seed)}

    def _elbo(self, views: Views) -> Tensor:
        raise InputError("nem's components have no prior, so it has no ELBO; call fitted_log_likelihood instead")

    # Reading objects off the components. The source has no notion of presence, so this rule is ours.

    def find(self, image: Float[Tensor, "B 3 H W"], *, draw: bool) -> Found:
        prior = _prior_colour(image)
        residual = image - prior
        *_, components = self.steps(residual, sample=draw)
        wins = components.squared_error == components.squared_error.amin(1, keepdim=True)  # (B, K, H, W)
        contrast = residual.abs().amax((1, 2, 3), keepdim=True).clamp(min=LEAST_CONTRAST)
        departs = components.mean.abs().amax(2) > DEPARTURE * contrast
        present = (wins & departs).float().mean((2, 3)) > self.config.min_area
        stack = Stack.of_pictures(prior[:, None] + components.mean, prior, owner_score=-components.squared_error)
        return Found(present.float(), components.state, prior.flatten(1), stack)

    def decode(self, latent: Float[Tensor, "B K Z"], background_latent: Float[Tensor, "B 3"]) -> Stack:
        prior = background_latent[..., None, None]
        mean = self.component_mean(latent.flatten(0, 1)).unflatten(0, latent.shape[:2])
        return Stack.of_pictures(prior[:, None] + mean, prior)


def _prior_colour(image: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B 3 1 1"]:
    return median_colour(image)[..., None, None]
