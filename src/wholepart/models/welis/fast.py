"""Our variant of WeLIS, which learns in minutes. This file is what it changes in `paper.py`.

A learned camera ties three things to one 3D world: the global latent is a map over anchors in it, each slot starts at
a peak of that map, and each slot is decoded round the point where its position projects.
"""

from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.distributions.gaussian import Gaussian
from wholepart.errors import InputError
from wholepart.models.base import Constraint, Model, Stage, Terms, Weight
from wholepart.models.slots.fast.background import CODE_SIZE
from wholepart.models.slots.fast.decoder import PatchDecoder
from wholepart.models.slots.fast.training import expected_objects, foreground_pixels, object_area, preparatory_stages
from wholepart.models.slots.observation import Observation
from wholepart.models.slots.training import RAMP_STEPS
from wholepart.models.welis.fast_networks import (
    AnchorGlobalEncoder,
    GatedRefinementNetwork,
    ProposalSequentialEncoder,
    ResidualStructuredPrior,
    noise_like,
)
from wholepart.models.welis.paper import Episode, Posterior, WeLIS
from wholepart.parts.anchors import ANCHOR_CHANNELS
from wholepart.rendering.pixels import Pixels
from wholepart.views import Views

GECO_SPEED = 30  # relative to the paper preset's, since there are far fewer steps
BETA_RANGE = (0.5, 10)  # relative to where beta starts
PRIOR_VIEWS = 3  # The prior learns from well-observed scenes only, or it would sample slots that hedge their bets.
PRIOR_INIT_SCENES = 128
NOISE_SAMPLES = 3  # global latents from N(0, I) that the prior is shown for each inferred one


class FastWeLIS(WeLIS):
    """The ``fast`` preset of ``welis``. It keeps equations 1 to 12, and replaces every network."""

    max_observed_pixels = Model.max_observed_pixels
    decoder: PatchDecoder
    prior: ResidualStructuredPrior | None

    def build_networks(self) -> None:
        config = self.config
        anchors, left_over = divmod(config.global_latent - CODE_SIZE, ANCHOR_CHANNELS)
        if left_over or anchors < config.slots:
            raise InputError(
                f"with the fast networks, global_latent must be {CODE_SIZE} + {ANCHOR_CHANNELS} * anchors, "
                "with an anchor or more for each slot"
            )
        self.decoder = PatchDecoder(config.latent, anchors, self.rig.viewpoint_size, self.size)
        self.global_encoder = AnchorGlobalEncoder()
        self.sequential_encoder = ProposalSequentialEncoder(config.slots, config.latent)
        self.refinement_network = GatedRefinementNetwork(config.latent)

    def build_prior(self) -> ResidualStructuredPrior:
        return ResidualStructuredPrior(self.config)

    # Inference.

    def observe(self, views: Views, viewpoint_noise: float = 0.0) -> Observation:
        return self.decoder.subtract_background(super().observe(views, viewpoint_noise))

    def pixels(self, observation: Observation, *, training: bool) -> Pixels:
        return foreground_pixels(observation, self.config.pixels, training=training)

    def posterior(self, observation: Observation, *, sample: bool, training: bool = False) -> Posterior:
        """Equation 3. A slot's refinement is told only the part of z^g round its own proposal."""
        pixels = self.pixels(observation, training=training)
        experts = self.global_encoder(observation, self.decoder)
        of_global = self.global_posterior(experts, observation.valid, sample=sample)
        initial, context = self.sequential_encoder(of_global.latent, self.decoder.anchors)
        slots, decodings = self.refined_slots(initial, context, observation, pixels, sample=sample, training=training)
        return Posterior(of_global, initial, slots, decodings)

    def best_guess_noise(self) -> Float[Tensor, "L K Z"]:
        """None is needed: each slot starts at a proposal of its own, with a narrow posterior."""
        return torch.zeros_like(super().best_guess_noise())

    def initial_slots(self, global_latent: Float[Tensor, "B G"]) -> Float[Tensor, "B K C"]:
        return self.sequential_encoder(global_latent, self.decoder.anchors)[0]

    # Training.

    def stages(self) -> list[Stage]:
        return [*preparatory_stages(self.decoder, super().observe), *super().stages()]

    def constraint(self) -> Constraint:
        paper = super().constraint()
        lowest, highest = (factor * self.config.beta for factor in BETA_RANGE)
        return replace(paper, rate=GECO_SPEED * paper.rate, beta_range=(lowest, highest), delay=RAMP_STEPS)

    def terms(self, episode: Episode, ramp: Weight) -> Terms:
        """The paper's, and sparsity penalties on the objects' area and number, so that spare slots switch off."""
        posterior = episode.posterior
        objects = (expected_objects(Gaussian.of(posterior.initial).mean) + expected_objects(posterior.slots.mean)) / 2
        penalty = self.config.pixel_price * episode.total(object_area) + self.config.object_price * objects
        terms = super().terms(episode, ramp)
        return replace(terms, loss=terms.loss + ramp * penalty.mean())

    def prior_stage(self) -> Stage:
        return replace(super().prior_stage(), views=PRIOR_VIEWS, begin=self._init_prior_from_data)

    def prepare_for_prior(self, views: Views, step: int, progress: float) -> tuple[Observation]:
        with torch.no_grad():
            return (self.observe(views),)

    def prior_objective(self, observation: Observation) -> Terms:
        """The prior must also predict the same slots from noise that has the same peaks.

        Inferred heatmaps are smooth. Those that `sample` takes from N(0, I) are not.
        """
        with torch.no_grad():
            posterior = self.posterior(observation, sample=True, training=True)
            repeated = posterior.of_global.latent.repeat(NOISE_SAMPLES, 1)
            noise = noise_like(repeated, self.decoder.anchors, self.config.slots - 1)
            initial = torch.cat([posterior.initial, self.initial_slots(noise)])
            slots = Gaussian.of(posterior.slots.parameters.repeat(1 + NOISE_SAMPLES, 1, 1))
        kl = self.slot_prior(initial).kl_from(slots).sum(1)
        return Terms(kl.mean(), notes={"slot_kl": kl[: len(observation)].detach().mean()})

    def _init_prior_from_data(self, views: Views) -> None:
        assert self.prior is not None
        posterior = self.posterior(self.observe(views[:PRIOR_INIT_SCENES]), sample=True, training=True)
        self.prior.init_from_data(posterior.slots.sample())
