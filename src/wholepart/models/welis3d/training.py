"""How welis3d is trained: first the background, then the parts, then the prior. It sees images and cameras only."""

import copy
import warnings
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from wholepart.distributions.concrete import relaxed_bernoulli
from wholepart.distributions.stick_breaking import unordered_presence_kl
from wholepart.errors import DataWarning
from wholepart.models.base import Stage, Terms
from wholepart.models.welis3d.floor import floor_height
from wholepart.models.welis3d.global_code import GlobalCode
from wholepart.models.welis3d.grouping import Grouping, duplicates, mean_colour
from wholepart.models.welis3d.heatmap import anchor_colour_loss, heatmap_loss, pseudo_targets
from wholepart.models.welis3d.inference import Pipeline, Posterior
from wholepart.models.welis3d.likelihood import Targets, robust_nll
from wholepart.models.welis3d.losses import centre_loss, code_kl, hue_excess, logit_penalty, opacity_binarisation
from wholepart.models.welis3d.prior import StructuredPrior, nearest_anchor
from wholepart.models.welis3d.visual_hulls import hull_statistics
from wholepart.parts.anchors import heatmap_of, noise_with_peaks
from wholepart.rendering.part_splatting import PartGaussians
from wholepart.tensors import concatenated
from wholepart.views import Views

BACKGROUND_SHARE = 0.12  # of the budget, beside the 1 that the other two stages have together
BACKGROUND_BATCH = 8
BACKGROUND_VIEWS = 5
BACKGROUND_LR, MUON_LR, PRIOR_LR = 4, 8, 2  # times the setting `lr`. Muon's rate is of a whole matrix, not of an entry.
EASY_VIEWS = 3  # At least so many are observed until the regularisers are in force, since fewer leave depth in doubt.
RAMP_SHARE = 0.3  # of a short run, by which they are in force at the latest
PRIOR_VIEWS = 3
PRIOR_ORDERS = 4  # random orders in which the prior is shown each scene's parts
CALIBRATION_BATCH = 32
SAME_FLOOR = 0.015  # canonical units, within which a fine-tuned model keeps its floor
COVERED_SHARE = 0.9  # of the new objects must lie within an object scale of an anchor, for it to keep those
GUESSED_FLOOR = (
    "the views agree on no floor, so its height is guessed from where the objects seem to end; shadows, depths on "
    "the floor and exports rest on that guess. A pattern or shadows on the floor, in 3 or more views, would place it"
)

Losses = dict[str, tuple[float, Tensor]]
"""By name, each loss's weight and its value for each scene."""


@dataclass
class Inferred:
    """Samples from the posteriors of some scenes: the data that the prior learns from."""

    latent: Float[Tensor, "B K Z"]
    present: Bool[Tensor, "B K"]
    scene_latent: Float[Tensor, "B C"]
    parts: PartGaussians


@dataclass(frozen=True)
class Training:
    """Each objective takes what a `Stage` gives it."""

    pipeline: Pipeline
    grouping: Grouping
    prior: StructuredPrior
    global_code: GlobalCode | None
    is_fine_tuned: bool
    """If so, what the weights have measured of their first data is kept as long as it suits the new."""

    def stages(self, learners: list[nn.Module]) -> list[Stage]:
        """`learners` are the modules that learn from the likelihood of whole scenes."""
        config = self.pipeline.config
        background = Stage(
            "background",
            [self.pipeline.background],
            self.background_objective,
            batch=BACKGROUND_BATCH,
            views=BACKGROUND_VIEWS,
            share=BACKGROUND_SHARE,
            lr=BACKGROUND_LR * config.lr,
            begin=self.init_floor,
            max_steps=config.background_steps,
        )
        scenes = Stage(
            "scenes",
            learners,
            self.scene_objective,
            batch=config.batch,
            views=config.max_observed + config.queries,
            share=1 - config.prior_share,
            lr=config.lr * (MUON_LR if config.optimiser == "muon" else 1),
            recipe="muon" if config.optimiser == "muon" else "fast",
            beta=config.beta,
            begin=self.init_patterns_and_anchors,
        )
        prior = Stage(
            "prior",
            [self.prior],
            self.prior_objective,
            batch=2 * config.batch,
            views=PRIOR_VIEWS,
            share=config.prior_share,
            lr=PRIOR_LR * config.lr,
            begin=self.init_prior_and_grouping,
        )
        return [background, scenes, prior]

    def background_objective(self, views: Views, step: int, progress: float) -> Terms:
        pipeline = self.pipeline
        image, camera = pipeline.normalised(views)
        pipeline.frame.check_in_view(camera, views.valid)
        fitted_views = min(1 + step % 3, int(views.valid.sum(1).min()))
        losses: Losses = {
            "cauchy": (1.0, pipeline.background.error(image, camera, fitted_views)[views.valid]),
            "texture_norm": (pipeline.config.texture_weight, pipeline.background.texture_norm()),
        }
        return _terms(losses)

    def scene_objective(self, views: Views, step: int, progress: float) -> Terms:
        """Infers the parts from the first few views. Scores them on the last of those, and on some novel views."""
        pipeline = self.pipeline
        config = self.pipeline.config
        ramp = min(1.0, max(step / config.ramp_steps, progress / RAMP_SHARE))
        most = min(config.max_observed, max(1, int(views.valid.sum(1).min()) - 1))
        observed = int(torch.randint(min(EASY_VIEWS, most) if ramp < 1 else 1, most + 1, ()))
        every, _ = pipeline.observe(views.select(range(min(views.num_views, observed + config.queries))), observed)
        seen = every.views(slice(observed))
        scored = every.views(slice(observed - 1, None))

        posterior = pipeline.posterior(seen, sample=True, training=True)
        refined = posterior.refined
        parts = self._sampled_parts(posterior, ramp)
        targets = Targets.sampled(scored, config, random=True)
        rendered = pipeline.renderer(parts, refined.slant, targets.pixels)
        nll = robust_nll(rendered.image, targets, config)
        losses: Losses = {
            "nll": (1.0, nll),
            "presence_kl": (ramp * config.presence_beta, unordered_presence_kl(refined.logit, config.alpha)),
            "logit_penalty": (ramp * config.logit_weight, logit_penalty(refined.logit)),
            "code_kl": (ramp * config.code_beta, code_kl(posterior.of_parts, refined.logit)),
            "opacity": (
                ramp * config.opacity_weight,
                config.pixel_weight * opacity_binarisation(rendered.alpha, targets),
            ),
            "hue": (config.hue_weight, hue_excess(rendered.colour, rendered.weight * targets.valid[..., None, None])),
            "centre": (ramp * config.centre_weight, centre_loss(posterior.encoding.roi_centre, refined)),
        }
        if posterior.initial_nll is not None:
            weight = config.initial_weight
            logit = posterior.initial.logit
            losses["initial_nll"] = weight, posterior.initial_nll
            losses["initial_presence_kl"] = (
                ramp * weight * config.presence_beta,
                unordered_presence_kl(logit, config.alpha),
            )
            losses["initial_logit_penalty"] = ramp * weight * config.logit_weight, logit_penalty(logit)
        # Parts that were inferred from one view make poor targets, unless there are no better ones.
        if observed > 1 or most == 1:
            target = pseudo_targets(refined, pipeline.proposer.anchors, scored, targets, rendered.image)
            losses["heatmap"] = ramp * config.heatmap_weight, heatmap_loss(posterior.of_map, seen.valid, target)
            colour_loss = anchor_colour_loss(posterior.of_map, refined, mean_colour(parts), pipeline.proposer.anchors)
            losses["anchor_colour"] = ramp * config.anchor_colour_weight, colour_loss

        terms = _terms(losses)
        terms.kl = posterior.of_map.kl.mean()
        to_squared_error = 2 * config.sigma**2 / (config.pixel_weight * seen.image[0, 0].numel())
        terms.error = to_squared_error * terms.notes["nll"]
        terms.notes["parts"] = refined.logit.detach().sigmoid().sum(1).mean()
        return terms

    def prior_objective(self, views: Views, step: int, progress: float) -> Terms:
        """The negative log-likelihood of inferred scenes under the Structured Prior, with all else frozen."""
        anchors = self.pipeline.proposer.anchors
        inferred = self._infer(views)
        latent, present, scene_latent = (
            tensor.repeat_interleave(PRIOR_ORDERS, 0)
            for tensor in (inferred.latent, self._distinct(inferred), inferred.scene_latent)
        )
        latent, present = _shuffled(latent, present)
        heatmap = None
        if self.global_code is None:
            # Sampling starts from N(0, I), so the prior is shown such noise, rearranged to peak at the parts. The peaks
            # past a scene's count fall by chance.
            peak = nearest_anchor(latent, anchors)
            peak = torch.where(present, peak, torch.randint_like(peak, len(anchors.points)))
            heatmap = heatmap_of(noise_with_peaks(peak, len(anchors.points)))
        return Terms(-self.prior.log_prob(latent, present.sum(1), scene_latent, heatmap, anchors).mean())

    def init_floor(self, views: Views) -> None:
        pipeline = self.pipeline
        height = floor_height(views, pipeline.frame)
        if height is None or (self.is_fine_tuned and abs(height - pipeline.renderer.floor_height) < SAME_FLOOR):
            return
        pipeline.background.ground_height.fill_(height)
        pipeline.renderer.floor_height.fill_(height)

    def init_patterns_and_anchors(self, views: Views) -> None:
        pipeline = self.pipeline
        anchors = pipeline.proposer.anchors
        device = views.image.device
        some = views[:CALIBRATION_BATCH]
        image, camera = pipeline.normalised(some)
        if not self.is_fine_tuned:
            pipeline.background.normalise(camera, some.size)
        pipeline.background.init_from_data(image, camera, some.valid)

        # A GPU would wait at each of the many decisions that this takes.
        observation = concatenated([pipeline.observe(batch)[0].to("cpu") for batch in _batches(views)])
        floor = pipeline.renderer.floor_height
        # Only `init_floor` makes the two heights equal. Unlike a flag, that survives a resume.
        is_floor_known = self.is_fine_tuned or floor == pipeline.background.ground_height
        found = hull_statistics(observation, floor.cpu() if is_floor_known else None, pipeline.config)
        centres, weight = found.centres.to(device), found.weight.to(device)
        if self.is_fine_tuned:
            is_covered = torch.cdist(centres[weight > 0], anchors.points).amin(1) < anchors.object_scale
            if is_covered.float().mean() >= COVERED_SHARE:
                return
        anchors.init_from_data(centres, weight, found.object_scale)
        floor.copy_(found.floor_height)
        if not is_floor_known:
            warnings.warn(GUESSED_FLOOR, DataWarning, stacklevel=2)

    def init_prior_and_grouping(self, views: Views) -> None:
        anchors = self.pipeline.proposer.anchors
        inferred: Inferred = concatenated([self._infer(batch) for batch in _batches(views)])
        self.grouping.init_from_data(inferred.parts, anchors.object_scale)

        latent, present = _shuffled(inferred.latent, self._distinct(inferred))
        scenes = latent, present.sum(1), inferred.scene_latent
        earlier = copy.deepcopy(self.prior) if self.is_fine_tuned else None
        self.prior.init_from_data(*scenes, inferred.parts.body.bottom[inferred.present], anchors)
        if earlier is not None:
            before, after = (prior.log_prob(*scenes, None, anchors).median() for prior in (earlier, self.prior))
            if before > after:
                self.prior.load_state_dict(earlier.state_dict())
                return
        if self.global_code is not None:
            self.global_code.init_from_data(latent[present], inferred.scene_latent)

    def _distinct(self, inferred: Inferred) -> Bool[Tensor, "B K"]:
        """The parts that the prior learns. It would sample a duplicate as an object of its own."""
        object_scale = self.pipeline.proposer.anchors.object_scale
        return inferred.present & ~duplicates(inferred.parts, self.grouping(inferred.parts), object_scale)

    def _sampled_parts(self, posterior: Posterior, ramp: float) -> PartGaussians:
        """A reparameterised sample."""
        pipeline = self.pipeline
        refined = posterior.refined
        latent = posterior.of_parts.sample()
        presence = relaxed_bernoulli(refined.logit, 1 - (1 - pipeline.config.presence_temperature) * ramp)
        # At first every part is at least half present. One that was switched off before it was any good would get no
        # gradient, and so would never improve.
        presence = presence + 0.5 * (1 - ramp) * (1 - presence)
        return pipeline.decode(latent, presence, refined.offsets)

    @torch.no_grad()
    def _infer(self, views: Views) -> Inferred:
        observation, background = self.pipeline.observe(views)
        posterior = self.pipeline.posterior(observation, sample=False)
        refined = posterior.refined
        parts = self.pipeline.decode(refined.latent, refined.logit.sigmoid(), refined.offsets)
        return Inferred(posterior.of_parts.sample(), refined.logit > 0, posterior.of_scene(background).sample(), parts)


def _batches(views: Views) -> list[Views]:
    """Small enough for their activations to stay in the cache."""
    return [views[start : start + CALIBRATION_BATCH] for start in range(0, len(views), CALIBRATION_BATCH)]


def _terms(losses: Losses) -> Terms:
    """The weighted sum. Each loss is also logged under its name, without its weight."""
    means = torch.stack([values.mean() for _, values in losses.values()])
    weights = means.new_tensor([weight for weight, _ in losses.values()])
    return Terms(weights @ means, notes=dict(zip(losses, means.detach(), strict=True)))


def _shuffled(
    latent: Float[Tensor, "B K Z"], present: Bool[Tensor, "B K"]
) -> tuple[Float[Tensor, "B K Z"], Bool[Tensor, "B K"]]:
    """The parts that are present in random order, and then the others."""
    order = (present + torch.rand(present.shape, device=present.device)).argsort(1, descending=True)
    return latent.take_along_dim(order[..., None], 1), present.gather(1, order)
