"""Our variant of MulMON, which learns in minutes. This file is what it changes in `paper.py`.

For a fair comparison with our WeLIS, it has the same decoder, learned camera, sampled pixels and penalties.
"""

from dataclasses import replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.distributions.mixtures import FittedMixture
from wholepart.errors import InputError
from wholepart.models.base import Stage, Terms, Weight
from wholepart.models.mulmon.fast_networks import SlotInitialiser, WindowRefinementNetwork
from wholepart.models.mulmon.fast_proposals import BlobProposals, unexplained_blobs
from wholepart.models.mulmon.paper import Episode, LSTMState, MulMON, View
from wholepart.models.slots.fast.background import CODE_SIZE
from wholepart.models.slots.fast.decoder import PatchDecoder
from wholepart.models.slots.fast.patches import PRESENCE, presence_logit
from wholepart.models.slots.fast.training import expected_objects, foreground_pixels, object_area, preparatory_stages
from wholepart.models.slots.observation import Observation
from wholepart.models.slots.scene import SlotScene
from wholepart.parts.layers import mean_over_views
from wholepart.rendering.pixels import Pixels
from wholepart.views import Views

ANCHORS = 192
MOST_PIXELS = 1024
LAMBDA_0_UNIT = 5  # It has far to go in few steps, so it is stored in large units.
BACKGROUND_LOG_VARIANCE = -7.0
ABSENT = -3  # a latent of presence at which an object draws nothing

# The ex-post priors.
BACKGROUND_COMPONENTS = 8
OBJECT_COMPONENTS = 40
FITTED_VIEWS = 3  # of each scene that they are fitted to
FITTED_CHUNK = 32  # scenes inferred at once


class FastMulMON(MulMON):
    """The ``fast`` preset of ``mulmon``. It keeps equations M1 to M5, and replaces every network."""

    decoder: PatchDecoder

    def build_networks(self) -> None:
        latent = self.config.latent
        if not 0 < self.config.pixels <= MOST_PIXELS:
            raise InputError(
                f"the fast networks compare all pairs of sampled pixels; set pixels from 1 to {MOST_PIXELS}"
            )
        self.lambda_0 = nn.Parameter(torch.zeros(2, 2 * latent))  # the background's, and every object's
        self.decoder = PatchDecoder(latent, ANCHORS, self.rig.viewpoint_size, self.size)
        self.initialiser = SlotInitialiser(latent)
        self.refinement_network = WindowRefinementNetwork(latent)
        self.ex_post_background = FittedMixture(latent, BACKGROUND_COMPONENTS)
        self.ex_post_objects = FittedMixture(latent, OBJECT_COMPONENTS)

    # The generative model.

    def prior(self) -> Float[Tensor, "K C"]:
        return LAMBDA_0_UNIT * torch.cat([self.lambda_0[:1], self.lambda_0[1:].expand(self.config.slots - 1, -1)])

    def _sample(self, count: int) -> SlotScene:
        """From the ex-post priors, since one Gaussian gives half-present objects. Each slot is still on its own."""
        temperature = self.config.temperature
        objects = self.ex_post_objects.sample(self.lambda_0.new_zeros(count, self.config.slots - 1, 0), temperature)
        background = self.ex_post_background.sample(self.lambda_0.new_zeros(count, 1, 0), temperature)
        return self.scene(torch.cat([background, objects], 1))

    # Inference.

    def observe(self, views: Views, viewpoint_noise: float = 0.0) -> Observation:
        return self.decoder.subtract_background(super().observe(views, viewpoint_noise))

    def pixels(self, observation: Observation, *, training: bool) -> Pixels:
        return foreground_pixels(observation, self.config.pixels, training=training)

    def start_and_prior(
        self, parameters: Float[Tensor, "B K C"], view: View
    ) -> tuple[Float[Tensor, "B K C"], Float[Tensor, "B K C"]]:
        """A slot that holds nothing starts afresh where this view is least explained, with lambda_0 as its prior."""
        is_first_view = (view.earlier == 0)[:, None, None]
        is_free = is_first_view | (presence_logit(parameters[:, 1:])[..., None] < 0)  # (B, K - 1, 1)
        background = self._background_start(parameters[:, :1], view, is_first_view)
        proposals = self._proposals(torch.cat([background, parameters[:, 1:]], 1), is_free, view)
        objects = torch.where(is_free, self.initialiser(proposals, is_first_view), parameters[:, 1:])
        is_new = torch.cat([is_first_view, is_free], 1)
        return torch.cat([background, objects], 1), torch.where(is_new, self.prior(), parameters)

    def _background_start(
        self, background: Float[Tensor, "B 1 C"], view: View, is_first_view: Bool[Tensor, "B 1 1"]
    ) -> Float[Tensor, "B 1 C"]:
        """Its code is a running mean of those that were fitted to the views."""
        assert view.observation.background_code is not None
        latent = self.config.latent
        code = background[..., :CODE_SIZE].lerp(view.observation.background_code, 1 / (1 + view.earlier[:, None, None]))
        fresh = torch.cat([background.new_zeros(latent), background.new_full((latent,), BACKGROUND_LOG_VARIANCE)])
        return torch.cat([code, torch.where(is_first_view, fresh, background)[..., CODE_SIZE:]], -1)

    @torch.no_grad()
    def _proposals(
        self, parameters: Float[Tensor, "B K C"], is_free: Bool[Tensor, "B K-1 1"], view: View
    ) -> BlobProposals:
        """One for each object's slot: the first free slot gets the largest blob that the others leave, and so on."""
        slots = Gaussian.of(parameters).mean.clone()
        slots[:, 1:, PRESENCE].masked_fill_(is_free[..., 0], ABSENT)
        camera = self.decoder.projections(view.observation.viewpoint)
        layers = view.decode(slots)
        blobs = unexplained_blobs(layers, view.pixels, camera, self.decoder.anchors, self.size, is_free.shape[1])
        rank = (is_free.cumsum(1) - 1).clamp(min=0)
        return blobs.map(lambda values: values.take_along_dim(rank, 1))

    def update(
        self, parameters: Tensor, gradient: Tensor, inputs: Tensor, view: View, state: LSTMState | None
    ) -> tuple[Float[Tensor, "B K C"], LSTMState]:
        return self.refinement_network(parameters, gradient, inputs, view, self.decoder, state)

    def best_guess_noise(self) -> Float[Tensor, "L K Z"]:
        """None is needed, since the proposals tell the slots apart."""
        return self.lambda_0.new_zeros(self.config.iterations, self.config.slots, self.config.latent)

    # Training.

    def stages(self) -> list[Stage]:
        (scenes,) = super().stages()
        return [*preparatory_stages(self.decoder, super().observe), replace(scenes, end=self._fit_ex_post_priors)]

    def query_samples(self, slots: Gaussian, queries: int) -> Float[Tensor, "B *queries K Z"]:
        """All queries share one, since this decoder takes the same slots for every view."""
        return super().query_samples(slots, queries)[:, 0]

    def terms(self, episode: Episode, ramp: Weight) -> Terms:
        """The paper's, and equation M6's penalties, so that spare slots switch off and codes stay compact."""
        config = self.config
        area = episode.over_views(episode.of_each_view(lambda one: object_area(one.decoding)[:, 0]))
        if episode.queries is not None:
            area = area + mean_over_views(object_area(episode.queries), episode.valid_queries)
        penalty = (
            config.pixel_price * area
            + config.object_price * expected_objects(episode.slots.mean)
            + config.slot_beta * episode.slots.kl().sum(1)
        )
        terms = super().terms(episode, ramp)
        return replace(terms, loss=terms.loss + ramp * penalty.mean())

    def _fit_ex_post_priors(self, views: Views) -> None:
        views = views.select(range(min(FITTED_VIEWS, views.num_views)))
        chunks = (views[start : start + FITTED_CHUNK] for start in range(0, len(views), FITTED_CHUNK))
        slots = torch.cat([self.posterior(self.observe(chunk))[0].sample() for chunk in chunks])
        self.ex_post_background.fit(slots[:, 0])
        self.ex_post_objects.fit(slots[:, 1:].flatten(0, 1))
