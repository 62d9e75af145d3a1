"""welis3d's inference and generation."""

import warnings
from dataclasses import dataclass

import torch
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.distributions.flow import PlanarFlow, through_flow
from wholepart.distributions.gaussian import Gaussian, product_of_experts
from wholepart.errors import InputError, SlotsFullWarning
from wholepart.geometry.frame import Frame
from wholepart.geometry.projection import extent
from wholepart.images import fit_inside, read_maps, resize
from wholepart.models.base import Model, Stage
from wholepart.models.rig import Rig
from wholepart.models.welis3d.background import CODE_SIZE, Background, fit_images, fit_scene, painted
from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.models.welis3d.encoder import LightFinder, Observation, PartEncoder
from wholepart.models.welis3d.grouping import Grouping
from wholepart.models.welis3d.objectives import stages
from wholepart.models.welis3d.prior import ScenePrior
from wholepart.models.welis3d.recoding import Recoder
from wholepart.models.welis3d.refiner import Estimate, Refiner
from wholepart.models.welis3d.renderer import Renderer
from wholepart.models.welis3d.shapes import POSITION, TRAITS, ShapeDecoder
from wholepart.parts.anchor_encoder import AnchorEncoder
from wholepart.parts.anchors import ANCHOR_CHANNELS, Anchors
from wholepart.parts.layers import mean_over_views
from wholepart.parts.proposals import ProposalReader
from wholepart.parts.refinement import loss_gradient
from wholepart.rendering.mixture import log_normaliser
from wholepart.rendering.part_splatting import PartGaussians, PixelBatch, RenderedParts
from wholepart.rendering.pixels import Pixels, all_pixels, foreground_probabilities, pixel_grid, sample_pixels
from wholepart.scene3d.blobs import Blobs
from wholepart.scene3d.scene import Scene3D
from wholepart.tensors import Array, as_tensor
from wholepart.views import Views

OUTLIER = 0.15
REFIT = 20  # pixels along an image's side, on which the background is fitted again
STEADY = 3  # inference scores this many times the pixels of training, for a steadier gradient
LONE = 2  # further iterations of inference from a single view
THICKNESS = 0.3  # of every Gaussian, in pixels at the stage's centre
NO_CAMERAS = (
    "welis3d needs cameras: a 'pose' and 'intrinsics' for each view. "
    "With viewpoint vectors alone, or poses without intrinsics, use the model welis"
)


@dataclass
class Posterior:
    whole: Tensor
    """(B, G): the global latent."""
    whole_kl: Tensor
    experts: Gaussian
    """(B, V, G): what each view alone says of it."""
    centres: Tensor
    """(B, K, 3): where the closer look was taken."""
    first: Estimate
    """Before refinement."""
    last: Estimate
    log_variance: Tensor
    """(B, K, Z): of the parts' latents."""
    first_cost: Tensor | None
    """(B,): the cost of `first` in the observed views, if it was refined."""


class WeLIS3D(Model):
    name = "welis3d"
    gives_3d = True
    config: WeLIS3DConfig
    resting: Tensor
    """The range of heights in which most inferred parts have their lowest point."""

    def __init__(self, config: WeLIS3DConfig, rig: Rig) -> None:
        super().__init__(config, rig)
        if rig.frame is None:
            raise InputError(NO_CAMERAS)
        self.frame, self.trained_iterations = Frame(**rig.frame), config.iterations
        self.background, self.anchors = Background(), Anchors(config.places)
        self.experts, self.peaks = AnchorEncoder(32, (64, 32), (0.6, 0.85, 1.1, 1.4)), ProposalReader()
        self.flow = PlanarFlow(config.places * ANCHOR_CHANNELS, config.flows) if config.flows else None
        self.encoder, self.light_finder = PartEncoder(), LightFinder()
        self.refiner = Refiner(config.levels) if config.iterations else None
        self.shapes, self.renderer = (
            ShapeDecoder(config.levels),
            Renderer(2 * THICKNESS / config.resolution),
        )
        self.grouping, self.prior = Grouping(), ScenePrior(config.slots, CODE_SIZE + 2, config.places)
        self.register_buffer("resting", torch.tensor([-2.0, 2.0]))

    def stages(self) -> list[Stage]:
        return stages(self)

    def images(self, views: Views) -> tuple[Tensor, Tensor]:
        """A batch's images (B, V, 3, H, W) at the model's resolution, and its cameras' projections."""
        if views.cameras.pose is None or views.cameras.intrinsics is None:
            raise InputError(NO_CAMERAS)
        camera = self.frame.projections(views.cameras)
        return resize(views.image.movedim(-1, 2), fit_inside(views.size, self.config.resolution)).contiguous(), camera

    @torch.no_grad()
    def observe(self, views: Views, observed: int | None = None) -> tuple[Observation, Tensor]:
        """A batch of views with their backgrounds, and the code of those, which only the first `observed` decide."""
        image, camera = self.images(views)
        size = image.shape[-2], image.shape[-1]
        around = self.background(camera, size)
        code = fit_images(around.views(slice(observed)), image[:, :observed], views.valid[:, :observed])
        return Observation.of(image, camera, views.valid, painted(around, code).image(size)), code

    def pixels(self, seen: Observation, *, random: bool | None) -> tuple[PixelBatch, Pixels]:
        """Pixels to score: a random sample, a sample that is always the same, or with None all of them."""
        both = torch.cat([seen.image, seen.background], 2)
        if random is None:
            pixels = all_pixels(both)
        else:
            chances = foreground_probabilities(seen.stands_out[:, :, 0] > 0.3, 1, 0.04)
            pixels = sample_pixels(both, self.config.pixels * (1 if random else STEADY), chances, random=random)
        assert pixels.colour is not None
        pixels.colour, background = pixels.colour.chunk(2, 2)
        return PixelBatch.of(seen.camera, pixels.uv * extent(seen.image.shape[-2:], self.device), background), pixels

    def cost(self, drawing: RenderedParts, pixels: Pixels, *, robust: bool = True) -> Tensor:
        """The negative log-likelihood (B, V) of each view, less that of a perfect one.

        If `robust`, errors past `OUTLIER` grow only linearly: a squared error would pay parts to hedge by blurring.
        """
        assert pixels.colour is not None
        error = drawing.image - pixels.colour
        error = (error * error).sum(2)
        if robust:
            error = 2 * OUTLIER * ((error + OUTLIER**2).sqrt() - OUTLIER)
        return (pixels.area * error).sum(-1) / (2 * self.config.sigma**2)

    def parts(self, latent: Tensor, presence: Tensor, detail: Tensor | float = 0.0) -> PartGaussians:
        return self.shapes(latent, self.shapes.traits(latent) + detail, presence, self.anchors.object_scale)

    def posterior(
        self, seen: Observation, *, draw: bool, random_pixels: bool = False, longer: Tensor | None = None
    ) -> Posterior:
        """Without `draw`, the global latent takes its mean. Gradients are kept if they are enabled.

        The scenes that `longer` (B,) marks get `LONE` more iterations.
        """
        experts = self.experts(seen.image, seen.image - seen.background, seen.stands_out, seen.camera, self.anchors)
        whole, whole_kl = through_flow(product_of_experts(experts, seen.valid), self.flow, sample=draw)
        peaks, radius = self.peaks(whole, self.anchors, self.config.slots), self.anchors.object_scale
        guess = self.encoder(seen, peaks, radius)
        latent, logit, state = guess.latent, guess.logit, guess.state
        light = self.light_finder(seen, radius * latent[..., POSITION], logit.sigmoid(), self.renderer)
        now = first = Estimate(
            latent, latent.new_zeros(len(latent), TRAITS, latent.shape[1], self.shapes.start.shape[1]), logit, light
        )
        first_cost = None
        if self.refiner is not None and self.config.iterations:
            canvas, pixels = self.pixels(seen, random=random_pixels)
            for i in range(self.config.iterations + LONE * (longer is not None and bool(longer.any()))):
                gradient, cost = self._gradient(
                    now, canvas, pixels, seen.valid, keep=i == 0 and torch.is_grad_enabled()
                )
                first_cost = cost if i == 0 else first_cost
                if i < self.trained_iterations:
                    before = state
                    new, state = self.refiner(now, gradient, before, guess)
                else:  # the last trained step again, without its learned shift, which would add up
                    new, _ = self.refiner(now, gradient, before, guess, 0.9 * 0.92 ** (i - self.trained_iterations))
                now = new if longer is None or i < self.config.iterations else new.where(longer, now)
        return Posterior(whole, whole_kl, experts, guess.centres, first, now, guess.log_variance, first_cost)

    def _gradient(
        self, now: Estimate, canvas: PixelBatch, pixels: Pixels, valid: Tensor, *, keep: bool
    ) -> tuple[Estimate, Tensor]:
        """The cost's gradient, and the cost. With `keep`, it can be trained on without drawing backwards again."""

        def evaluate(latent: Tensor, presence: Tensor, light: Tensor, detail: Tensor) -> tuple[Tensor, Tensor]:
            cost = mean_over_views(
                self.cost(self.renderer(self.parts(latent, presence, detail), light, canvas), pixels), valid
            )
            return cost, cost

        inputs = [now.latent, now.logit.sigmoid(), now.light]
        slopes, cost = loss_gradient(evaluate, [*inputs, now.detail], keep_graph=False)
        cost = cost.detach()
        if keep:
            inputs.append(self.shapes.traits(now.latent.detach()))
            for tensor, slope in zip(inputs, slopes, strict=True):
                cost = cost + ((tensor - tensor.detach()) * slope).flatten(1).sum(1)
        return Estimate(slopes[0], slopes[3], slopes[1], slopes[2]), cost

    def _infer(self, views: Views, *, draw: bool) -> Scene3D:
        seen, _ = self.observe(views)
        self.frame.check_in_view(seen.camera, seen.valid)
        posterior = self.posterior(seen, draw=draw, longer=seen.valid.sum(1) == 1)
        last, presence = posterior.last, posterior.last.logit.sigmoid()
        if draw:
            last.latent, presence = Gaussian(last.latent, posterior.log_variance).sample(), presence.bernoulli()
        parts = self.parts(last.latent, (presence > 0.5).float(), last.detail)
        setting = torch.cat([self._background_behind(parts, last.light, seen), last.light], 1)
        scene = self._scene(last.latent, parts, presence, setting, posterior.whole, views.cameras)
        if not draw and scene.full is not None and scene.full.any():
            message = (
                f"all {self.config.slots} slots are in use in a scene, so objects may be missing; infer with more slots"
            )
            warnings.warn(message, SlotsFullWarning, stacklevel=3)
        return scene

    def _background_behind(self, parts: PartGaussians, light: Tensor, seen: Observation) -> Tensor:
        """The background's code, fitted again now that the parts and their shadows can be taken out of the images."""
        size = seen.image.shape[-2], seen.image.shape[-1]
        at = pixel_grid(fit_inside(size, REFIT), self.device)
        image, background = read_maps(seen.image, at), read_maps(seen.background, at)
        drawing = self.renderer(parts, light, PixelBatch.of(seen.camera, at * extent(size, self.device), background))
        clear = ((drawing.transmittance[:, :, 0] > 0.98) & seen.valid[..., None]).flatten(1)[:, None]
        return fit_scene(self.background(seen.camera, size).at(at), image - drawing.image + background, clear)

    def generate(self, global_latent: Array, *, seed: int | None = None) -> Scene3D:
        """Scenes drawn from the Structured Prior given global latents (S, G), which say where objects are likely."""
        whole = as_tensor("global_latent", global_latent, torch.float32).to(self.device)
        if whole.ndim != 2 or whole.shape[1] != self.config.places * ANCHOR_CHANNELS:
            raise InputError(
                f"global_latent has shape {tuple(whole.shape)}; expected (S, {self.config.places * ANCHOR_CHANNELS})"
            )
        with self._using(seed):
            return self._generate(whole)

    def _sample(self, count: int) -> Scene3D:
        return self._generate(torch.randn(count, self.config.places * ANCHOR_CHANNELS, device=self.device))

    def _generate(self, whole: Tensor) -> Scene3D:
        counts = self.prior.sample_count(count := len(whole))
        latent, setting = self.prior.sample(counts, whole[:, ::ANCHOR_CHANNELS], self.anchors, self.config.temperature)
        presence = (torch.arange(latent.shape[1], device=self.device) < counts[:, None]).float()
        # Height, size and shape are drawn with independent noise, which would lift some parts off what they rest on.
        bottom = self.parts(latent, presence).body.bottom
        latent[..., 2] += (bottom.clamp(*self.resting) - bottom) / self.anchors.object_scale
        cameras = self._remembered_cameras(count)
        return self._scene(latent, self.parts(latent, presence), presence, setting, whole, cameras)

    def _elbo(self, views: Views) -> Tensor:
        """Of the generative model, whose parts are what their codes say: refinement's detail is left out."""
        seen, code = self.observe(views)
        posterior = self.posterior(seen, draw=True)
        last, present = posterior.last, posterior.last.logit > 0
        parts, setting = Gaussian(last.latent, posterior.log_variance), self.setting_posterior(code, last.light)
        latent, (code, light) = parts.sample(), (drawn := setting.sample()).split([CODE_SIZE, 2], 1)
        size = seen.image.shape[-2], seen.image.shape[-1]
        seen.background = painted(self.background(seen.camera, size), code).image(size)
        canvas, pixels = self.pixels(seen, random=None)
        drawing = self.renderer(self.parts(latent, present.float()), light, canvas)
        nll = self.cost(drawing, pixels, robust=False) + seen.image[0, 0].numel() * log_normaliser(self.config.sigma)
        order = present.byte().argsort(dim=1, descending=True, stable=True)[..., None]
        log_prior = self.prior.log_prob(
            latent.take_along_dim(order, 1), present.sum(1), drawn, posterior.whole[:, ::ANCHOR_CHANNELS], self.anchors
        )
        entropy = (parts.entropy() * present).sum(1) + setting.entropy()
        return log_prior + entropy - (nll * seen.valid).sum(1) - posterior.whole_kl

    @staticmethod
    def setting_posterior(code: Tensor, light: Tensor) -> Gaussian:
        """The background's code and the light are fitted as points; their posterior is a narrow Gaussian there."""
        mean = torch.cat([code, light], 1)
        return Gaussian(mean, torch.full_like(mean, -9.0))

    def _scene(
        self, latent: Tensor, parts: PartGaussians, presence: Tensor, setting: Tensor, whole: Tensor, cameras: Cameras
    ) -> Scene3D:
        """Joins the parts into objects, and numbers those that exist first."""
        leader = self.grouping(parts)
        leads = leader == torch.arange(leader.shape[1], device=self.device)
        presence = torch.zeros_like(presence).scatter_reduce(1, leader, presence, "amax")
        order = (leads & (presence > 0.5)).byte().argsort(dim=1, descending=True, stable=True)
        code, light = setting.split([CODE_SIZE, 2], 1)
        return Scene3D(
            presence=presence.gather(1, order),
            latent=latent.take_along_dim(order[..., None], 1),
            global_latent=whole,
            cameras=cameras,
            gaussians=Blobs.of(parts, order.argsort(1).gather(1, leader), self.renderer.thickness),
            background=self.background.of_scenes(code, self.renderer.lighting, light, self.frame.distance),
            to_world=self.frame.transform.to(self.device).expand(len(latent), 4, 4),
            full=(parts.presence > 0).all(1),
            decoder=Recoder.of(self.shapes, self.anchors.object_scale, self.renderer.thickness),
        )
