"""The base of the models whose scene is a set of slots: how they take views, score a decoding and make a `Scene`."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.images import fit_inside, resize
from wholepart.models.base import Model, Recipe
from wholepart.models.rig import Rig
from wholepart.models.slots.config import SlotConfig
from wholepart.models.slots.curriculum import CANDIDATE_VIEWS, LATEST_END, neighbouring_views
from wholepart.models.slots.decoder import SlotDecoder
from wholepart.models.slots.observation import Observation
from wholepart.models.slots.scene import SlotScene
from wholepart.models.slots.training import ramp_at
from wholepart.rendering.low_rank import cauchy_loss
from wholepart.rendering.mixture import Layers, log_normaliser
from wholepart.rendering.pixels import Pixels, all_pixels
from wholepart.views import Views


@dataclass
class Decoding:
    """Slots, rendered at some pixels of some views, and scored there."""

    layers: Layers
    pixels: Pixels
    nll: Float[Tensor, "B V"]
    """The negative log-likelihood of each view, in nats."""


class SlotModel(Model):
    """A subclass builds a `decoder`, and infers slots for it."""

    config: SlotConfig
    decoder: SlotDecoder
    mask_floor: ClassVar[float] = 0.0
    """Added to every mask in the likelihood."""

    def __init__(self, config: SlotConfig, rig: Rig) -> None:
        super().__init__(config, rig)
        self.size = fit_inside(rig.size, config.resolution)

    @property
    def has_training_world(self) -> bool:
        return self.rig.viewpoint_rule is not None

    @property
    def recipe(self) -> Recipe:
        if self.config.networks == "fast":
            return "fast"
        return "muon" if self.config.optimiser == "muon" else "paper"

    @property
    def has_curriculum(self) -> bool:
        """A model that is fine-tuned knows every viewpoint already, and would forget those that were left out."""
        return self.config.curriculum_steps > 0 and self.config.networks == "paper" and not self.is_fine_tuned

    @property
    def views_in_a_step(self) -> int:
        """The most views of a scene that a training step reads."""
        used = self.config.max_observed + self.config.queries
        return max(used, CANDIDATE_VIEWS) if self.has_curriculum else used

    def views_at(self, views: Views, step: int, progress: float) -> Views:
        """Those that the curriculum has reached, at a step and a `progress` of the stage."""
        if not self.has_curriculum:
            return views
        return neighbouring_views(views, self.rig, max(step / self.config.curriculum_steps, progress / LATEST_END))

    def observe(self, views: Views, viewpoint_noise: float = 0.0) -> Observation:
        """A batch of views in the networks' terms."""
        self.rig.check_aspect(views.size)
        viewpoint = self.rig.viewpoint(views.cameras)
        if viewpoint_noise:
            viewpoint = viewpoint + viewpoint_noise * torch.randn_like(viewpoint)
        return Observation(resize(views.image.movedim(-1, 2), self.size).contiguous(), viewpoint, views.valid)

    def _quick_error(self, views: Views) -> Float[Tensor, " B"]:
        """How far the pictures are from their background, if that is fitted before the slots are."""
        residual = self.observe(views).residual
        return self._error(views) if residual is None else cauchy_loss(residual.flatten(-2)).mean(1)

    def random_observed_count(self, views: Views) -> int:
        """How many views a training step observes. One is left to query, if there is one."""
        most = max(1, views.num_views - 1) if self.config.queries else views.num_views
        return int(torch.randint(1, min(self.config.max_observed, most) + 1, ()))

    def prepare(self, views: Views, step: int, progress: float) -> tuple[Observation, int, float]:
        """The views of a training step, how many of them are observed, and `ramp_at`. The other views are queries."""
        views = self.views_at(views, step, progress)
        observed = self.random_observed_count(views)
        used = views.select(range(min(views.num_views, observed + self.config.queries)))
        return self.observe(used, self.config.viewpoint_noise), observed, ramp_at(step)

    def pixels(self, observation: Observation, *, training: bool) -> Pixels:
        """The pixels on which refinement and the objective compute the likelihood."""
        return all_pixels(observation.image)

    def best_guess_noise(self) -> Float[Tensor, "L K Z"]:
        """The fixed noise with which the best guess samples the slots while it refines them.

        The published networks cannot do without noise. Their slots start alike, so that only noise tells them apart.
        And at a mean the log-variances have no gradient, which is an input that training never shows them.
        """
        shape = self.config.iterations, self.config.slots, self.config.latent
        return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(self.device)

    def scored(self, layers: Layers, pixels: Pixels) -> Decoding:
        """Under the spatial Gaussian mixture, which is WeLIS's equation 2."""
        assert pixels.colour is not None
        nll = layers.nll(pixels.colour, self.config.sigma, per_channel=self.config.per_channel, floor=self.mask_floor)
        return Decoding(layers, pixels, (pixels.area * nll).sum(-1))

    def log_likelihood(self, slots: Float[Tensor, "B K Z"], observation: Observation) -> Float[Tensor, " B"]:
        """Of every pixel of every view."""
        pixels = all_pixels(observation.image)
        nll = self.scored(self.decoder.for_views(observation.viewpoint, pixels)(slots), pixels).nll
        return -(nll * observation.valid).sum(1)

    def as_squared_error(self, nll: Float[Tensor, "B V"], valid: Bool[Tensor, "B V"]) -> Float[Tensor, ""]:
        """The mean squared error at which one Gaussian would give these negative log-likelihoods."""
        per_value = (nll.detach() * valid).sum() / valid.sum().clamp(min=1) / (3 * self.size[0] * self.size[1])
        return 2 * self.config.sigma**2 * (per_value - log_normaliser(self.config.sigma))

    def scene(
        self,
        slots: Float[Tensor, "B K Z"],
        global_latent: Float[Tensor, "B G"] | None = None,
        cameras: Cameras | None = None,
    ) -> SlotScene:
        """By default with the remembered cameras."""
        if cameras is None:
            cameras = self._remembered_cameras(len(slots))
        return SlotScene.of(slots, global_latent, cameras, self.decoder, self.rig)
