"""welis3d: its components, and the scenes that it makes with them."""

from dataclasses import replace
from typing import ClassVar

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import pad

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.geometry.frame import Frame
from wholepart.models.base import Model, Sampler, Stage
from wholepart.models.rig import Rig
from wholepart.models.welis3d.background import LowRankBackground
from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.models.welis3d.decoder import PartDecoder
from wholepart.models.welis3d.encoder import PartEncoder
from wholepart.models.welis3d.foreground import BackgroundSubtraction
from wholepart.models.welis3d.global_code import GlobalCode
from wholepart.models.welis3d.grouping import Grouping, duplicates
from wholepart.models.welis3d.inference import NO_CAMERAS, Pipeline
from wholepart.models.welis3d.lamp import LampEstimator
from wholepart.models.welis3d.latents import SLANT_SIZE
from wholepart.models.welis3d.likelihood import Targets, gaussian_nll
from wholepart.models.welis3d.prior import StructuredPrior
from wholepart.models.welis3d.proposer import HeatmapProposer
from wholepart.models.welis3d.recoding import Recoder
from wholepart.models.welis3d.refiner import Refiner
from wholepart.models.welis3d.renderer import Renderer
from wholepart.models.welis3d.training import Training
from wholepart.parts.anchors import heatmap_of
from wholepart.rendering.low_rank import cauchy_loss
from wholepart.rendering.part_splatting import PartGaussians
from wholepart.scene3d.blobs import Blobs
from wholepart.scene3d.gaussians import Background
from wholepart.scene3d.scene import Scene3D
from wholepart.tensors import Array, as_tensor
from wholepart.views import Views


class WeLIS3D(Model):
    """An unsupervised generative model of 3D objects, learned from posed images of many scenes of one kind.

    To swap a component, name another class for it in a subclass. Each is built from the config alone::

        class DepthWeLIS3D(WeLIS3D):
            name = "depth-welis3d"
            foreground_type = ForegroundFromDepth
    """

    name = "welis3d"
    gives_3d = True
    config: WeLIS3DConfig

    background_type: ClassVar = LowRankBackground
    foreground_type: ClassVar = BackgroundSubtraction
    proposer_type: ClassVar = HeatmapProposer
    encoder_type: ClassVar = PartEncoder
    refiner_type: ClassVar = Refiner
    decoder_type: ClassVar = PartDecoder

    def __init__(self, config: WeLIS3DConfig, rig: Rig) -> None:
        super().__init__(config, rig)
        if rig.frame is None:
            raise InputError(NO_CAMERAS)
        self.frame = Frame(**rig.frame)
        self.background = self.background_type(config)
        self.foreground = self.foreground_type(config)
        self.proposer = self.proposer_type(config)
        self.encoder = self.encoder_type(config)
        self.lamp = LampEstimator(config)
        self.refiner = self.refiner_type(config) if config.iterations else None
        self.decoder = self.decoder_type(config)
        self.renderer = Renderer(config)
        self.grouping = Grouping()
        scene_latent_size = self.background.code_size + SLANT_SIZE
        self.prior = StructuredPrior(config, scene_latent_size)
        self.global_code = GlobalCode(scene_latent_size) if config.global_latent == "scene" else None

    @property
    def has_training_world(self) -> bool:
        return True

    @property
    def gains_by_pipelining(self) -> bool:
        return self.device.type == "cpu"

    @property
    def pipeline(self) -> Pipeline:
        """The steps of inference, for those who want what lies between the views and the scene."""
        return Pipeline(
            config=self.config,
            frame=self.frame,
            background=self.background,
            foreground=self.foreground,
            proposer=self.proposer,
            encoder=self.encoder,
            lamp=self.lamp,
            refiner=self.refiner,
            decoder=self.decoder,
            renderer=self.renderer,
        )

    def stages(self) -> list[Stage]:
        learners = [module for module in self.children() if module not in (self.background, self.prior)]
        return Training(self.pipeline, self.grouping, self.prior, self.global_code, self.is_fine_tuned).stages(learners)

    def generate(self, global_latent: Array, *, seed: int | None = None) -> Scene3D:
        """The scenes that global latents (S, G) stand for, or the one scene of a latent (G,).

        Those of an inferred or sampled scene give it back, but for the details that refinement adds to its latents.
        Any blend of two gives a scene between them. Only a run whose `global_latent` is "map" has a use for `seed`.
        """
        latent = as_tensor("global_latent", global_latent, torch.float32).to(self.device).detach()
        if latent.ndim == 1:
            return self.generate(latent[None], seed=seed)[0]
        code = self.global_code
        size = self.proposer.latent_size if code is None else code.size(self.config.slots)
        if latent.ndim != 2 or not (latent.shape[1] == size or (code is not None and code.takes(latent.shape[1]))):
            raise InputError(f"global_latent has shape {tuple(latent.shape)}; expected (S, {size})")
        if not latent.isfinite().all():
            raise InputError("global_latent has values that are not finite")
        with self._using(seed):
            if self.global_code is None:
                return self._sampled(len(latent), latent)
            parts, growth, scene_latent = self.global_code.decode(latent, self.prior.count_logits)
            return self._generated(self.prior.kept_apart(parts, growth), growth, scene_latent, latent)

    def _infer(self, views: Views, *, draw: bool) -> Scene3D:
        return self._infer_with_sampler(views, draw=draw)[0]

    def _infer_with_sampler(self, views: Views, *, draw: bool = False) -> tuple[Scene3D, Sampler]:
        pipeline = self.pipeline
        observation, fit = pipeline.observe(views)
        if self.calibration is None:  # Otherwise the scene's fit tells of such cameras.
            self.frame.check_in_view(observation.camera, observation.valid)
        posterior = pipeline.posterior(observation, sample=draw, is_single_view=observation.valid.sum(1) == 1)
        refined = posterior.refined
        latent = posterior.of_parts.sample() if draw else refined.latent
        presence = refined.logit.sigmoid().bernoulli() if draw else refined.logit.sigmoid()
        parts, slot = self._present_parts(latent, presence, refined.offsets)

        fit = pipeline.background_behind(parts, refined.slant, observation, fit)
        lighting = self.renderer.lighting
        background = self.background.of_scenes(fit.code, refined.slant, lighting, self.frame.distance, fit.texture)
        scene_latent = posterior.of_scene(fit).mean

        def scene_of(latent: Tensor, presence: Tensor, parts: PartGaussians, slot: Tensor) -> Scene3D:
            first_part = self.grouping(parts, self.config.flush_tolerance)
            # The prior knows no duplicates, so `generate` would push one out of its object.
            is_distinct = (parts.presence > 0) & ~duplicates(parts, first_part, self.proposer.anchors.object_scale)
            distinct = (presence > 0.5).scatter(1, slot, is_distinct)
            global_latent = self._global_latent(latent, distinct, scene_latent, posterior.of_map.latent)
            return self._scene(latent, presence, parts, slot, first_part, background, global_latent, views.cameras)

        def sample() -> Scene3D:
            """Several views leave little doubt of the proposals and the background, so only the parts are sampled."""
            is_single_view = (views.valid.sum(1) == 1).tolist()
            if all(is_single_view):
                return self._infer(views, draw=True)
            latent, presence = posterior.of_parts.sample(), refined.logit.sigmoid().bernoulli()
            scenes = scene_of(latent, presence, *self._present_parts(latent, presence, refined.offsets))
            if not any(is_single_view):
                return scenes
            anew = self._infer(views, draw=True)
            mixed = Scene3D.stack([(anew if is_single else scenes)[i] for i, is_single in enumerate(is_single_view)])
            return replace(mixed, decoder=scenes.decoder)

        return scene_of(latent, presence, parts, slot), sample

    def _quick_error(self, views: Views) -> Float[Tensor, " B"]:
        """How far the pictures are from their background."""
        observation, _ = self.pipeline.observe(views)
        return cauchy_loss((observation.image - observation.background).flatten(-2)).mean(1)

    def _sample(self, count: int) -> Scene3D:
        is_given_map = self.global_code is None
        noise = torch.randn(count, self.proposer.latent_size, device=self.device) if is_given_map else None
        return self._sampled(count, noise)

    def _sampled(self, count: int, anchor_map: Float[Tensor, "B D"] | None) -> Scene3D:
        anchors = self.proposer.anchors
        heatmap = None if anchor_map is None else heatmap_of(anchor_map)
        latent, present, scene_latent = self.prior.sample(count, heatmap, anchors, self.config.temperature)
        # Height, size and shape are sampled with independent noise, which would lift some parts off what they rest on.
        bottom = self.pipeline.decode(latent, present.float()).body.bottom
        latent[..., 2] += (bottom.clamp(*self.prior.bottom_range) - bottom) / anchors.object_scale
        global_latent = self._global_latent(latent, present, scene_latent, anchor_map)
        return self._generated(latent, present.float(), scene_latent, global_latent)

    def _generated(
        self,
        latent: Float[Tensor, "B K Z"],
        growth: Float[Tensor, "B K"],
        scene_latent: Float[Tensor, "B C"],
        global_latent: Float[Tensor, "B D"],
    ) -> Scene3D:
        """Each part has its size times its `growth`, and is absent if that is 0."""
        code, slant = scene_latent.split([self.background.code_size, SLANT_SIZE], 1)
        background = self.background.of_scenes(code, slant, self.renderer.lighting, self.frame.distance)
        presence = (growth > 0).float()
        parts, slot = self._present_parts(latent, presence, None)
        parts = parts.scaled(torch.where(growth > 0, growth, 1).gather(1, slot))
        cameras = self._remembered_cameras(len(latent))
        first_part = self.grouping(parts, self.config.flush_tolerance)
        return self._scene(latent, presence, parts, slot, first_part, background, global_latent, cameras)

    def _global_latent(
        self,
        latent: Float[Tensor, "B K Z"],
        present: Bool[Tensor, "B K"],
        scene_latent: Float[Tensor, "B C"],
        anchor_map: Float[Tensor, "B _"] | None,
    ) -> Float[Tensor, "B D"]:
        if self.global_code is None:
            assert anchor_map is not None
            return anchor_map
        # The prior samples as many slots as training had, and `adjust` may have changed their number since.
        missing = max(0, self.config.slots - present.shape[1])
        latent, present = pad(latent, (0, 0, 0, missing)), pad(present, (0, missing))
        return self.global_code.encode(latent, present, scene_latent, self.prior.count_logits)

    def _elbo(self, views: Views) -> Float[Tensor, " B"]:
        """Equation W7. The generative model's parts are what their latents say, so refinement's offsets are omitted."""
        pipeline = self.pipeline
        observation, fit = pipeline.observe(views)
        posterior = pipeline.posterior(observation, sample=True)
        present = posterior.refined.logit > 0
        of_parts = posterior.of_parts
        of_scene = posterior.of_scene(fit)
        latent = of_parts.sample()
        scene_latent = of_scene.sample()

        code, slant = scene_latent.split([self.background.code_size, SLANT_SIZE], 1)
        targets = Targets.everywhere(replace(observation, background=replace(fit, code=code).image(observation.size)))
        image = self.renderer(pipeline.decode(latent, present.float()), slant, targets.pixels).image
        in_order = latent.take_along_dim(_true_first(present)[..., None], 1)
        # The anchor map has a KL only if it is a latent of the generative model, and not just a step of inference.
        is_map_global = self.global_code is None
        heatmap = heatmap_of(posterior.of_map.latent) if is_map_global else None
        log_prior = self.prior.log_prob(in_order, present.sum(1), scene_latent, heatmap, self.proposer.anchors)
        entropy = (of_parts.entropy() * present).sum(1) + of_scene.entropy()
        return log_prior + entropy - gaussian_nll(image, targets, self.config) - is_map_global * posterior.of_map.kl

    def _present_parts(
        self, latent: Float[Tensor, "B K Z"], presence: Float[Tensor, "B K"], offsets: Float[Tensor, "B A K G"] | None
    ) -> tuple[PartGaussians, Int[Tensor, "B M"]]:
        """Decodes only as many parts as the fullest scene has. Also gives the slot that each comes from."""
        present = presence > 0.5
        slot = _true_first(present)[:, : max(1, int(present.sum(1).max()))]
        offsets = None if offsets is None else offsets.take_along_dim(slot[:, None, :, None], 2)
        latent = latent.take_along_dim(slot[..., None], 1)
        return self.pipeline.decode(latent, present.gather(1, slot).float(), offsets), slot

    def _scene(
        self,
        latent: Float[Tensor, "B K Z"],
        presence: Float[Tensor, "B K"],
        parts: PartGaussians,
        slot: Int[Tensor, "B M"],
        first_part: Int[Tensor, "B M"],
        background: Background,
        global_latent: Float[Tensor, "B D"],
        cameras: Cameras,
    ) -> Scene3D:
        """Joins the parts into objects, and numbers those that are present first. Each has its first part's latent."""
        full = (presence > 0.5).all(1)
        first_slot = slot.gather(1, first_part)  # (B, M): where each part's object begins
        own_presence = presence.gather(1, slot)
        presence = presence.scatter(1, slot, 0).scatter_reduce(1, first_slot, own_presence, "amax")
        order = _true_first(presence > 0.5)
        owner = order.argsort(1).gather(1, first_slot)
        return Scene3D(
            presence=presence.gather(1, order),
            latent=latent.take_along_dim(order[..., None], 1),
            global_latent=global_latent,
            cameras=cameras,
            gaussians=Blobs.of(parts, owner, self.renderer.thickness, self.config.overlap),
            background=background,
            to_world=self.frame.transform.to(self.device, copy=True).expand(len(latent), 4, 4),
            full=full,
            decoder=Recoder.of(
                self.decoder, self.proposer.anchors.object_scale, self.renderer.thickness, self.config.overlap
            ),
        )


def _true_first(mask: Tensor) -> Int[Tensor, "B K"]:
    """The order that brings each row's true entries to its front, and otherwise keeps it as it is."""
    return mask.byte().argsort(dim=1, descending=True, stable=True)
