"""Inference, from views to the posterior of the parts: the order in which the model's components run."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.distributions.gaussian import Gaussian
from wholepart.errors import InputError
from wholepart.geometry.frame import Frame
from wholepart.geometry.projection import back_projection
from wholepart.images import fit_inside, read_maps, resize
from wholepart.models.welis3d.background import BackgroundFit, LowRankBackground
from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.models.welis3d.decoder import PartDecoder
from wholepart.models.welis3d.encoder import Encoding, PartEncoder
from wholepart.models.welis3d.foreground import BackgroundSubtraction
from wholepart.models.welis3d.lamp import LampEstimator
from wholepart.models.welis3d.latents import POSITION, Estimate, Gradient
from wholepart.models.welis3d.likelihood import Targets, robust_nll
from wholepart.models.welis3d.observation import Observation
from wholepart.models.welis3d.proposer import HeatmapProposer, MapPosterior
from wholepart.models.welis3d.refiner import Refiner
from wholepart.models.welis3d.renderer import Renderer
from wholepart.parts.refinement import loss_gradient
from wholepart.rendering.part_splatting import PartGaussians
from wholepart.rendering.pixels import pixel_grid
from wholepart.views import Views

REFITTED_SIDE = 20  # The background is fitted again to a grid of pixels this wide,
CLEAR = 0.98  # where the parts' transmittance is above this.
SCENE_LOG_VARIANCE = -9.0
NO_CAMERAS = (
    "welis3d needs cameras: a 'pose' and 'intrinsics' for each view. "
    "With viewpoint vectors alone, or poses without intrinsics, use the model welis"
)


@dataclass
class Posterior:
    of_map: MapPosterior
    encoding: Encoding
    initial: Estimate
    refined: Estimate
    initial_nll: Float[Tensor, " B"] | None
    """Of the observed views under the initial estimate. It is known only in training, and if that was refined."""

    @property
    def of_parts(self) -> Gaussian:
        """(B, K, Z). Refinement moves the means, and leaves the encoder's variances."""
        return Gaussian(self.refined.latent, self.encoding.log_variance)

    def of_scene(self, background: BackgroundFit) -> Gaussian:
        """The background's code and the lamp's slant are fitted as points. This is a narrow Gaussian there."""
        mean = torch.cat([background.code, self.refined.slant], 1)
        return Gaussian(mean, torch.full_like(mean, SCENE_LOG_VARIANCE))


@dataclass(frozen=True)
class Pipeline:
    """A model's components with its present settings. Everything here follows the caller's grad mode."""

    config: WeLIS3DConfig
    frame: Frame
    background: LowRankBackground
    foreground: BackgroundSubtraction
    proposer: HeatmapProposer
    encoder: PartEncoder
    lamp: LampEstimator
    refiner: Refiner | None
    decoder: PartDecoder
    renderer: Renderer

    def normalised(self, views: Views) -> tuple[Float[Tensor, "B V 3 H W"], Float[Tensor, "B V 3 4"]]:
        """A batch's images at the model's resolution, and its cameras in the canonical frame."""
        if views.cameras.pose is None or views.cameras.intrinsics is None:
            raise InputError(NO_CAMERAS)
        image = resize(views.image.movedim(-1, 2), fit_inside(views.size, self.config.resolution))
        return image.contiguous(), self.frame.projections(views.cameras)

    def observe(self, views: Views, observed: int | None = None) -> tuple[Observation, BackgroundFit]:
        """Takes the background out of a batch of views. Only the first `observed` decide what it is.

        No gradient passes through the images, cameras and background that the networks are then given.
        """
        with torch.no_grad():
            image, camera = self.normalised(views)
        fit = self.background(image, camera, views.valid[:, :observed])
        with torch.no_grad():
            background = fit.image((image.shape[-2], image.shape[-1]))
        foreground = self.foreground(image, background, views)
        return Observation(image.detach(), camera, back_projection(camera)[0], views.valid, background, foreground), fit

    def posterior(
        self,
        observation: Observation,
        *,
        sample: bool,
        training: bool = False,
        is_single_view: Bool[Tensor, " B"] | None = None,
    ) -> Posterior:
        """Proposes, encodes and refines. Without `sample`, the anchor map takes its mean.

        In `training`, refinement scores random pixels. The scenes that `is_single_view` marks are refined for longer.
        """
        object_scale = self.proposer.anchors.object_scale
        proposals, of_map = self.proposer(observation, self.config.slots, sample=sample)
        encoding = self.encoder(observation, proposals, object_scale)
        centres = object_scale * encoding.latent[..., POSITION]
        slant = self.lamp(observation, centres, encoding.logit.sigmoid(), self.renderer.lighting)
        initial = Estimate(encoding.latent, self.decoder.zero_offsets(encoding.latent), encoding.logit, slant)
        if self.refiner is None or not self.config.iterations:
            return Posterior(of_map, encoding, initial, initial, None)

        steps = self.config.iterations
        if is_single_view is not None and is_single_view.any():
            steps += self.config.single_view_iterations
        targets = Targets.sampled(observation, self.config, random=training)
        estimate = initial
        state = encoding.state
        initial_nll = None
        for step in range(steps):
            gradient, nll = self._gradient(estimate, targets)
            if training and step == 0:
                initial_nll = nll + self._first_order_change(initial, gradient)
            updated, state = self.refiner(step, estimate, gradient, state, encoding)
            is_for_all = is_single_view is None or step < self.config.iterations
            estimate = updated if is_for_all else updated.where(is_single_view, estimate)
        return Posterior(of_map, encoding, initial, estimate, initial_nll)

    def decode(
        self,
        latent: Float[Tensor, "B K Z"],
        presence: Float[Tensor, "B K"],
        offsets: Float[Tensor, "B A K G"] | None = None,
    ) -> PartGaussians:
        return self.decoder(latent, presence, self.proposer.anchors.object_scale, offsets)

    def background_behind(
        self, parts: PartGaussians, slant: Float[Tensor, "B 2"], observation: Observation, fit: BackgroundFit
    ) -> BackgroundFit:
        """The background, fitted again now that the parts and their shadows can be taken out of the images."""
        has_pattern = fit.pattern is not None
        size = observation.size if has_pattern else fit_inside(observation.size, REFITTED_SIDE)
        uv = pixel_grid(size, slant.device)
        background = read_maps(observation.background, uv)
        rendered = self.renderer(parts, slant, observation.pixel_batch(uv, background))
        if has_pattern:  # The pattern takes up what the code gets wrong, and the shadows.
            is_hidden = (rendered.transmittance < CLEAR).unflatten(3, size)
            return self.background.with_pattern(
                fit, observation.image, observation.camera, observation.valid, is_hidden
            )
        unshaded = read_maps(observation.image, uv) - rendered.image + background
        return fit.refitted(uv, unshaded, (rendered.transmittance[:, :, 0] > CLEAR) & observation.valid[..., None])

    def _gradient(self, estimate: Estimate, targets: Targets) -> tuple[Gradient, Float[Tensor, " B"]]:
        """The gradient of the negative log-likelihood, and its value. Both are constants."""

        def evaluate(latent: Tensor, offsets: Tensor, presence: Tensor, slant: Tensor) -> tuple[Tensor, Tensor]:
            image = self.renderer(self.decode(latent, presence, offsets), slant, targets.pixels).image
            nll = robust_nll(image, targets, self.config)
            return nll, nll.detach()

        inputs = estimate.latent, estimate.offsets, estimate.logit.sigmoid(), estimate.slant
        gradients, nll = loss_gradient(evaluate, inputs, keep_graph=False)
        return Gradient(*gradients), nll

    def _first_order_change(self, estimate: Estimate, gradient: Gradient) -> Float[Tensor, " B"]:
        """A surrogate that is 0, but has this gradient. So the likelihood that refinement has just differentiated can
        be trained on without a second backward pass through the renderer."""
        # The residuals enter as the offsets do, so the offsets' gradient is the one that trains the decoder's network.
        residuals = self.decoder.residuals(estimate.latent.detach())
        values = estimate.latent, residuals, estimate.logit.sigmoid(), estimate.slant
        pairs = zip(values, gradient, strict=True)
        return torch.stack([((value - value.detach()) * slope).flatten(1).sum(1) for value, slope in pairs]).sum(0)
