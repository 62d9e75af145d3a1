"""WeLIS, from "Learning Global Spatial Information for Multi-View Object-Centric Models".

This file has, in order: the networks of Tables 3 to 6, the generative model, inference, and training. The numbers of
equations, tables and sections are the paper's. Its Table 7 and equation 2 are MulMON's decoder and likelihood, so they
are in `slots/decoder.py` and `slots/model.py`. docs/welis.md lists the departures from the paper.

A slot's *parameters* are the mean and the log-variance of its Gaussian, side by side: C = 2 Z numbers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from wholepart.distributions.flow import PlanarFlow, through_flow
from wholepart.distributions.gaussian import Gaussian, mean_of_experts, product_of_experts
from wholepart.distributions.mixtures import GaussianMixture
from wholepart.errors import InputError
from wholepart.models.base import Constraint, Stage, Terms, Weight
from wholepart.models.rig import Rig
from wholepart.models.slots.decoder import ProjectedBroadcastDecoder
from wholepart.models.slots.initialisation import initialise_as_he, narrow_gaussians
from wholepart.models.slots.model import Decoding, SlotModel
from wholepart.models.slots.observation import Observation
from wholepart.models.slots.scene import SlotScene
from wholepart.models.slots.training import mean_over_iterations
from wholepart.models.welis.config import WeLISConfig
from wholepart.parts.layers import mean_over_views, mlp, standardised
from wholepart.parts.refinement import refine
from wholepart.rendering.pixels import Pixels
from wholepart.tensors import Array, as_tensor
from wholepart.views import Views

LSTMState = tuple[Tensor, Tensor]

# GECO's update is EfficientMORL's, which the paper cites.
GECO_RATE = 1e-6  # of the multiplier's parameter, for each nat by which a view of this size misses the bound
GECO_VIEW_VALUES = 3 * 64 * 64
GECO_DELAY = 1000  # steps
LEAST_BETA = 1e-4


class GlobalEncoder(nn.Module):
    """Table 3, up to the product of experts: each view's Gaussian over the global latent z^g."""

    def __init__(self, global_latent: int, viewpoint_size: int, size: tuple[int, int]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise((3, 32, 32, 64, 64)):
            layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.ReLU()]
        self.cnn = nn.Sequential(*layers, nn.Flatten())
        self.viewpoint_embedding = mlp(viewpoint_size, 128, viewpoint_size, activation=nn.ReLU)
        features = 64 * math.prod(math.ceil(side / 16) for side in size)
        self.head = mlp(features + viewpoint_size, 256, 2 * global_latent, activation=nn.SiLU)  # SiLU is Swish.

    def forward(self, observation: Observation) -> Gaussian:
        """(B, V, G)."""
        features = self.cnn(observation.image.flatten(0, 1)).unflatten(0, observation.valid.shape)
        return Gaussian.of(self.head(torch.cat([features, self.viewpoint_embedding(observation.viewpoint)], -1)))


class SequentialEncoder(nn.Module):
    """Table 4: an LSTM reads z^g and the parameters of the slot before, which are zeros at first."""

    def __init__(self, slots: int, latent: int, global_latent: int) -> None:
        super().__init__()
        self.slots = slots
        self.lstm = nn.LSTMCell(2 * latent + global_latent, 256)
        self.head = nn.Linear(256, 2 * latent)

    def forward(self, global_latent: Float[Tensor, "B G"]) -> Float[Tensor, "B K C"]:
        parameters = [global_latent.new_zeros(len(global_latent), self.head.out_features)]
        state = None
        for _ in range(self.slots):
            state = self.lstm(torch.cat([parameters[-1], global_latent], -1), state)
            parameters.append(self.head(state[0]))
        return torch.stack(parameters[1:], 1)


class RefinementNetwork(nn.Module):
    """Table 5: f_psi of equation 6, which all slots share. The LSTM's output is the update."""

    def __init__(self, latent: int, global_latent: int) -> None:
        super().__init__()
        self.mlp = mlp(4 * latent + 2 * global_latent, 256, 256, activation=nn.ELU)
        self.lstm = nn.LSTMCell(256, 2 * latent)

    def forward(
        self,
        parameters: Float[Tensor, "B K C"],
        gradient: Float[Tensor, "B K C"],
        context: Float[Tensor, "B K _"],
        state: LSTMState | None,
    ) -> tuple[Float[Tensor, "B K C"], LSTMState]:
        inputs = torch.cat([parameters, standardised(gradient), context], -1)
        hidden, cell = self.lstm(self.mlp(inputs).flatten(0, 1), state)
        return hidden.view_as(parameters), (hidden, cell)


class StructuredPrior(nn.Module):
    """Table 6, or one of the two MLPs of Table 8: it predicts the refined slots z^L from z^0, without any image."""

    def __init__(
        self,
        config: WeLISConfig,
        width: int,
        feed_forward: int,
        *,
        norm_first: bool = False,
        head_gain: float = 1.0,
    ) -> None:
        super().__init__()
        slots = config.slots
        self.components = config.prior_components  # The paper has one.
        self.embed = nn.Sequential(nn.Linear(2 * config.latent, width), nn.ELU())
        self.position = nn.Parameter(0.02 * torch.randn(slots, width))
        if config.prior == "transformer":
            layers = (
                nn.TransformerEncoderLayer(width, 8, feed_forward, 0.0, "gelu", batch_first=True, norm_first=norm_first)
                for _ in range(3)
            )
            self.body = nn.Sequential(*layers)
        elif config.prior == "mlp":
            self.body = mlp(width, feed_forward, feed_forward, width, activation=nn.GELU)
        else:
            joint = mlp(slots * width, feed_forward, feed_forward, slots * width, activation=nn.GELU)
            self.body = nn.Sequential(nn.Flatten(), joint, nn.Unflatten(1, (slots, width)))
        self.head = mlp(width, self.components * 2 * config.latent, gain=head_gain)
        self.mixture_head = nn.Linear(width, self.components) if self.components > 1 else None

    def forward(self, initial: Float[Tensor, "B K C"]) -> GaussianMixture:
        """The distribution of each slot, with components (B, K, M, Z)."""
        hidden = self.body(self.embed(initial) + self.position)
        components = Gaussian.of(self.head(hidden).unflatten(-1, (self.components, -1)))
        logits = torch.zeros_like(components.mean[..., 0]) if self.mixture_head is None else self.mixture_head(hidden)
        return GaussianMixture(logits, components)


@dataclass
class GlobalPosterior:
    """q(z^g | X)."""

    before_flow: Gaussian
    latent: Float[Tensor, "B G"]
    """A sample of it, or the image of its mean."""
    kl: Float[Tensor, " B"]
    """To p(z^g) = N(0, I)."""


@dataclass
class Posterior:
    """q(z, z^g | X)."""

    of_global: GlobalPosterior
    initial: Float[Tensor, "B K C"]
    """The parameters of z^0."""
    slots: Gaussian
    """z^L, (B, K, Z)."""
    decodings: list[Decoding]
    """In training, the L - 1 decodings of the observed views that an update followed."""


@dataclass
class Episode:
    """A training step's forward pass. The first `observed` views are observed, and the others are queries."""

    posterior: Posterior
    last: Decoding
    """Of a sample of z^L, in all views."""
    valid: Bool[Tensor, "B V"]
    observed: int

    def total(self, of_views: Callable[[Decoding], Tensor]) -> Float[Tensor, " B"]:
        """Equation 9 for a loss (B, V), as a mean over the observed views; plus its mean over the queries."""
        *earlier, last = (of_views(decoding) for decoding in (*self.posterior.decodings, self.last))
        count = self.observed
        observed = mean_over_views(mean_over_iterations([*earlier, last[:, :count]]), self.valid[:, :count])
        return observed + mean_over_views(last[:, count:], self.valid[:, count:])


class WeLIS(SlotModel):
    """The ``paper`` preset of ``welis``: a global latent z^g, and below it K slots z that each explain some pixels."""

    name = "welis"
    config: WeLISConfig
    max_observed_pixels = 32 * 64**2  # Refinement keeps 21 MB of the broadcast decoder's activations for each view.
    global_encoder: nn.Module
    sequential_encoder: nn.Module
    refinement_network: nn.Module

    def __init__(self, config: WeLISConfig, rig: Rig) -> None:
        super().__init__(config, rig)
        self.build_networks()
        self.flow = PlanarFlow(config.global_latent, config.flows) if config.flows else None
        self.prior = None if config.prior == "none" else self.build_prior()

    def build_networks(self) -> None:
        config = self.config
        viewpoint_size = self.rig.viewpoint_size
        self.global_encoder = GlobalEncoder(config.global_latent, viewpoint_size, self.size)
        self.sequential_encoder = SequentialEncoder(config.slots, config.latent, config.global_latent)
        self.refinement_network = RefinementNetwork(config.latent, config.global_latent)
        self.decoder = ProjectedBroadcastDecoder(config, viewpoint_size, self.size, nn.Identity())  # Table 7
        if config.initialisation == "he":  # The flow and the Structured Prior are built later, and keep their own.
            heads = [self.global_encoder.head[-1], self.sequential_encoder.head]
            initialise_as_he(self, self.decoder, heads)
            narrow_gaussians(heads)

    def build_prior(self) -> StructuredPrior:
        return StructuredPrior(self.config, self.config.prior_width, 4 * self.config.prior_width)

    # The generative model, equation 1: p(z^g) p(z | z^g) p(x | z, v).

    def _sample(self, count: int) -> SlotScene:
        return self.generate(torch.randn(count, self.config.global_latent, device=self.device))

    def generate(self, global_latent: Array, *, structured: bool = True, seed: int | None = None) -> SlotScene:
        """The scenes that global latents (S, G) stand for. `structured=False` skips the Structured Prior."""
        size = self.config.global_latent
        global_latent = as_tensor("global_latent", global_latent, torch.float32).to(self.device).detach()
        if global_latent.ndim != 2 or global_latent.shape[1] != size:
            raise InputError(f"global_latent has shape {tuple(global_latent.shape)}; expected (S, {size})")
        with self._using(seed):
            initial = self.initial_slots(global_latent)
            prior = self.slot_prior(initial) if structured else Gaussian.of(initial)
            return self.scene(prior.sample(self.config.temperature), global_latent)

    def slot_prior(self, initial: Float[Tensor, "B K C"]) -> GaussianMixture:
        """Section 3.3: p(z | z^g), given z^0. Without a Structured Prior it is the Gaussian of z^0 itself."""
        if self.prior is None:
            return GaussianMixture(torch.zeros_like(initial[..., :1]), Gaussian.of(initial[:, :, None]))
        return self.prior(initial)

    # Inference. Without `sample`, z^g and z^L take their means, and refinement has fixed noise.

    def posterior(self, observation: Observation, *, sample: bool, training: bool = False) -> Posterior:
        """Equation 3: q(z^g | X) q(z | z^g). Each slot's refinement is also told z^g's parameters before the flow."""
        pixels = self.pixels(observation, training=training)
        of_global = self.global_posterior(self.global_encoder(observation), observation.valid, sample=sample)
        initial = self.initial_slots(of_global.latent)
        context = of_global.before_flow.parameters[:, None].expand(-1, self.config.slots, -1)
        slots, decodings = self.refined_slots(initial, context, observation, pixels, sample=sample, training=training)
        return Posterior(of_global, initial, slots, decodings)

    def global_posterior(self, experts: Gaussian, valid: Bool[Tensor, "B V"], *, sample: bool) -> GlobalPosterior:
        """Equation 4: the product of N(0, I) and the views' experts, passed through a planar flow."""
        pool = product_of_experts if self.config.experts == "product" else mean_of_experts  # Figure 10's ablation
        before_flow = pool(experts, valid)
        latent, kl = through_flow(before_flow, self.flow, sample=sample)
        return GlobalPosterior(before_flow, latent, kl)

    def initial_slots(self, global_latent: Float[Tensor, "B G"]) -> Float[Tensor, "B K C"]:
        """Equation 5: the parameters of z^0. Inference and generation share them."""
        return self.sequential_encoder(global_latent)

    def refined_slots(
        self,
        initial: Float[Tensor, "B K C"],
        context: Float[Tensor, "B K _"],
        observation: Observation,
        pixels: Pixels,
        *,
        sample: bool,
        training: bool,
    ) -> tuple[Gaussian, list[Decoding]]:
        """Equation 6, L - 1 times: iterative amortised inference. In `training` it also gives each decoding."""
        decode = self.decoder.for_views(observation.viewpoint, pixels)
        noise = None if sample else self.best_guess_noise()
        decodings = []

        def evaluate(iteration: int, parameters: Tensor) -> tuple[Tensor, None]:
            """Equation 10, negated, as a mean over the observed views."""
            q = Gaussian.of(parameters)
            decoding = self.scored(decode(q.sample() if noise is None else q.at(noise[iteration])), pixels)
            if training:
                decodings.append(decoding)
            return mean_over_views(decoding.nll, observation.valid), None

        def update(parameters: Tensor, gradient: Tensor, _: None, state: LSTMState | None) -> tuple[Tensor, LSTMState]:
            return self.refinement_network(parameters, gradient, context, state)

        parameters, _ = refine(initial, self.config.iterations - 1, evaluate, update)
        return Gaussian.of(parameters), decodings

    def _infer(self, views: Views, *, draw: bool) -> SlotScene:
        posterior = self.posterior(self.observe(views), sample=draw)
        slots = posterior.slots.sample() if draw else posterior.slots.mean
        return self.scene(slots, posterior.of_global.latent, views.cameras)

    def slot_kl(self, posterior: Posterior) -> Float[Tensor, " B"]:
        """The last term of equation 7: KL[q(z | z^g) || p(z | z^g)]."""
        return self.slot_prior(posterior.initial).kl_from(posterior.slots).sum(1)

    def _elbo(self, views: Views) -> Float[Tensor, " B"]:
        """Equation 7, for all the views together."""
        observation = self.observe(views)
        posterior = self.posterior(observation, sample=True)
        log_likelihood = self.log_likelihood(posterior.slots.sample(), observation)
        return log_likelihood - posterior.of_global.kl - self.slot_kl(posterior)

    # Training.

    def stages(self) -> list[Stage]:
        """Section 3.3's separate training: first all but the Structured Prior, and then that alone."""
        config = self.config
        prior_share = config.prior_share if config.has_prior_stage else 0
        modules = [module for module in self.children() if config.has_joint_prior or module is not self.prior]
        scenes = Stage(
            "scenes",
            modules,
            self.objective,
            batch=config.batch,
            views=self.views_in_a_step,
            share=1 - prior_share,
            lr=config.lr,
            recipe=self.recipe,
            beta=config.beta,
            constraint=self.constraint() if config.geco else None,
            prepare=self.prepare,
            is_static=config.networks == "paper",
        )
        return [scenes, self.prior_stage()] if config.has_prior_stage else [scenes]

    def constraint(self) -> Constraint:
        """Equation 11 and equation 12, which `training/geco.py` solves. R and the rate are for a mean squared error."""
        config = self.config
        rate = GECO_RATE * GECO_VIEW_VALUES / (2 * config.sigma**2)
        return Constraint(config.geco_target, rate, beta_range=(LEAST_BETA, max(1.0, config.beta)), delay=GECO_DELAY)

    def objective(self, observation: Observation, observed: int, ramp: Weight) -> Terms:
        return self.terms(self.episode(observation, observed), ramp)

    def episode(self, observation: Observation, observed: int) -> Episode:
        """Infers the slots from the first `observed` views, and decodes them in those and in the queries."""
        posterior = self.posterior(observation.select(slice(observed)), sample=True, training=True)
        pixels = self.pixels(observation, training=True)
        layers = self.decoder.for_views(observation.viewpoint, pixels)(posterior.slots.sample())
        return Episode(posterior, self.scored(layers, pixels), observation.valid, observed)

    def terms(self, episode: Episode, ramp: Weight) -> Terms:
        """Equation 8, negated, with MulMON's term for the queries. The training loop multiplies the KL by beta."""
        config = self.config
        posterior = episode.posterior
        loss = episode.total(lambda decoding: decoding.nll)
        kl = posterior.of_global.kl
        if config.has_joint_prior:  # Joint training has beta_2 = beta_1, and else 0.
            kl = kl + self.slot_kl(posterior)
        # The paper has no such term, and its preset sets its weight to 0.
        if config.slot_beta and (config.has_prior_stage or self.prior is None):
            loss = loss + ramp * config.slot_beta * posterior.slots.kl().sum(1)

        def error(decoding: Decoding, views: slice) -> Tensor:
            return self.as_squared_error(decoding.nll[:, views], episode.valid[:, views])

        observed = slice(episode.observed)
        notes = {"first_error": error([*posterior.decodings, episode.last][0], observed)}
        if config.queries:
            notes["query_error"] = error(episode.last, slice(episode.observed, None))
        return Terms(loss.mean(), kl.mean(), error(episode.last, observed), notes)

    def prior_stage(self) -> Stage:
        assert self.prior is not None
        config = self.config
        return Stage(
            "prior",
            [self.prior],
            self.prior_objective,
            batch=config.batch,
            views=config.max_observed,
            share=config.prior_share,
            lr=config.lr,
            recipe=self.recipe,
            prepare=self.prepare_for_prior,
            is_static=config.networks == "paper",
        )

    def prepare_for_prior(self, views: Views, step: int, progress: float) -> tuple[Observation]:
        return (self.observe(views.select(range(self.random_observed_count(views)))),)

    def prior_objective(self, observation: Observation) -> Terms:
        """The last term of equation 8, with all but the Structured Prior frozen."""
        with torch.no_grad():
            posterior = self.posterior(observation, sample=True, training=True)
        kl = self.slot_kl(posterior).mean()
        return Terms(kl, notes={"slot_kl": kl.detach()})
