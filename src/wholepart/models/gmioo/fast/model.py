"""The wiring of our GMIOO: its passes of inference, its stages of training, and its ELBO."""

from operator import itemgetter

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.distributions.gaussian import Gaussian
from wholepart.distributions.stick_breaking import unordered_presence_kl
from wholepart.models.base import Stage, Terms
from wholepart.models.gmioo.config import GMIOOConfig
from wholepart.models.gmioo.fast.background import TexturedBackground
from wholepart.models.gmioo.fast.copy_paste import collage_loss, cut_out, paste
from wholepart.models.gmioo.fast.denoising import denoised
from wholepart.models.gmioo.fast.fringes import without_fringes
from wholepart.models.gmioo.fast.losses import image_loss, regularisers
from wholepart.models.gmioo.fast.networks import ObjectNetworks, Slot, latent_sizes
from wholepart.models.gmioo.fast.outlines import resized_sharply
from wholepart.models.gmioo.fast.posterior import Posterior
from wholepart.models.gmioo.fast.regions import usual_side_and_contrast
from wholepart.models.gmioo.fast.search import Search
from wholepart.models.gmioo.fast.sharpening import sharpened
from wholepart.models.gmioo.paper import in_slot_order, squared_errors
from wholepart.models.layered.fast import ramp_at
from wholepart.models.layered.model import Found, LayeredModel, scaled
from wholepart.models.layered.scene import Stack
from wholepart.models.rig import Rig
from wholepart.parts.backgrounds import FlatBackground
from wholepart.parts.colours import distance
from wholepart.parts.layers import BFloat16Runner
from wholepart.views import Views

BACKGROUND_LOG_VARIANCE = -8.0  # The background is fitted as a point. Its posterior is this narrow a Gaussian there.
WINDOW_MARGIN = 1.35  # a usual window's side, relative to a usual object's longer side
SMALLEST_WINDOW = 6  # pixels
LONGEST_IMAGE = 8  # times the training images' longer side
IMAGE_LOSS_WEIGHT = 0.2  # in a step that has collages
IMAGE_UPDATE_PERIOD = 8  # Beside collages, the images teach the later passes on one step in this many.


class FastGMIOO(LayeredModel):
    """The ``fast`` preset of ``gmioo``.

    Each object starts where the image is least explained. One LSTM then updates the objects in turn, each from a window
    that shows what the others leave unexplained. It learns from the images' likelihood, and from collages.
    """

    name = "gmioo"
    config: GMIOOConfig

    def __init__(self, config: GMIOOConfig, rig: Rig) -> None:
        shift, scale, shape, colour, texture = latent_sizes(config)
        background_size = (TexturedBackground if config.textured else FlatBackground).latent_size
        super().__init__(config, rig, groups=[shift, scale + shape, colour + texture], background=background_size)
        self.background = TexturedBackground(self.size) if config.textured else FlatBackground()
        self.networks = ObjectNetworks(config, self.size)

    def working_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The networks see only windows, so they take any aspect ratio. Images keep the training's shorter side."""
        return scaled(size, min(round(max(size) * min(self.size) / min(size)), LONGEST_IMAGE * max(self.size)))

    def images(self, views: Views) -> Float[Tensor, "B 3 H W"]:
        if self.config.textured:
            return super().images(views)
        return resized_sharply(views.image[:, 0].movedim(-1, 1), self.working_size(views.size)).contiguous()

    def _without_noise(self, image: Float[Tensor, "B 3 H W"]) -> Float[Tensor, "B 3 H W"]:
        """A fine texture cannot be told from noise, so only images of flat colours are filtered."""
        return denoised(without_fringes(image)) if self.config.denoise and not self.config.textured else image

    # Inference.

    def posteriors(
        self, image: Float[Tensor, "B 3 H W"], iterations: int, *, sample: bool, training: bool = False
    ) -> list[Posterior]:
        """The posterior after the last pass, or in `training` after each.

        Training updates every slot in every scene. Inference skips the updates that could change nothing.
        """
        networks = self.networks
        size = image.shape[2], image.shape[3]
        with torch.no_grad():
            background_latent = self.background.infer(image)
        background = self.background(background_latent, size)
        search = Search(image, background, self.config.slots, networks.window_side, networks.contrast)
        run = BFloat16Runner()
        slots = [Slot.absent(image, self.config) for _ in range(self.config.slots)]
        posteriors = []
        for iteration in range(1 + iterations):
            search.begin_pass()
            for k, slot in enumerate(slots):
                if (proposal := search.propose(k, skip_settled=not training)) is None:
                    continue
                scenes = proposal.scenes
                if len(scenes) == len(image):
                    new = networks.update(slot, proposal.evidence, proposal.peak, background, run, sample=sample)
                    slots[k] = new
                else:
                    old = slot.map(itemgetter(scenes))
                    new = networks.update(old, proposal.evidence, proposal.peak, background[scenes], run, sample=sample)
                    slots[k] = slot.with_scenes(scenes, new)
                centre = networks.window(new.latent.detach(), size).centre
                search.record(k, scenes, new.logit > 0, new.shape_logit, new.colour, centre)
            if training or iteration == iterations:
                posteriors.append(_posterior(slots, background_latent, background, search.depth_order()))
        return posteriors

    def find(self, image: Float[Tensor, "B 3 H W"], *, draw: bool) -> Found:
        image = self._without_noise(image)
        (posterior,) = self.posteriors(image, self.config.iterations, sample=draw)
        stack = posterior.stack
        if self.config.sharpen and not self.config.textured:
            stack = sharpened(stack, posterior.present, image, self.networks.contrast)
        return Found(posterior.logit.sigmoid(), posterior.latent, posterior.background_latent, stack)

    def decode(self, latent: Float[Tensor, "B K Z"], background_latent: Float[Tensor, "B C"]) -> Stack:
        _, shape_logit, colour = self.networks.decode(latent.flatten(0, 1), self.size, BFloat16Runner())
        shape = shape_logit.sigmoid().unflatten(0, latent.shape[:2])
        background = self.background(background_latent, self.size)
        return in_slot_order(shape, colour.unflatten(0, latent.shape[:2]), background)

    def _elbo(self, views: Views) -> Float[Tensor, " B"]:
        """Equation G8 for the decoded shapes, before sharpening, with an absent object's posterior as its prior.

        It is only near a bound, because the depth order is chosen for the image and nothing is paid for that.
        """
        image = self.images(views)
        (posterior,) = self.posteriors(self._without_noise(image), self.config.iterations, sample=True)
        presence = posterior.logit.sigmoid()
        _, expected_error = squared_errors(posterior.stack, presence, image)
        mean = posterior.background_latent
        background_kl = Gaussian(mean, torch.full_like(mean, BACKGROUND_LOG_VARIANCE)).kl()
        gaussian_kl = (posterior.kl * presence).sum(1) + background_kl
        presence_kl = unordered_presence_kl(posterior.logit, self.config.alpha)
        return -self.gaussian_nll(expected_error, image) - gaussian_kl - presence_kl

    # Training.

    def stages(self) -> list[Stage]:
        objects = self.object_stage([self.networks], self.objective, begin=self._init_from_data)
        if not self.config.textured:
            return [objects]

        def background_objective(views: Views, step: int, progress: float) -> Terms:
            return Terms(self.background.loss(self.images(views)))  # type: ignore[operator]

        background = Stage(
            "background", [self.background], background_objective, batch=32, views=1, share=0.15, lr=1e-2, max_steps=600
        )
        return [background, objects]

    def objective(self, image: Float[Tensor, "B 3 H W"], step: int, progress: float) -> Terms:
        """The loss on the images, and that on collages which are made from them. Each is a mean over the passes.

        Once the priors are in force, one pass after the first is trained. Inference repeats it.
        """
        config = self.config
        image = self._without_noise(image)
        ramp = ramp_at(step)
        iterations = min(config.iterations, 1) if ramp == 1 else 0
        has_collages = config.collages > 0 and not config.textured
        is_left_to_collages = has_collages and step % IMAGE_UPDATE_PERIOD != 0

        losses = []
        for posterior in self.posteriors(image, 0 if is_left_to_collages else iterations, sample=True, training=True):
            loss, error = image_loss(posterior, image, config, self.networks.contrast, ramp)
            losses.append(loss)
        loss = torch.stack(losses).mean()

        notes = {"objects": posterior.present.float().sum(1).mean(), "collages": loss.new_zeros(())}
        if has_collages and (on_collages := self._self_training(image, posterior, iterations, progress)) is not None:
            notes["collages"] = on_collages
            loss = IMAGE_LOSS_WEIGHT * loss + on_collages
        return Terms(loss, error=error.mean() / image[0].numel(), notes=notes)

    def _self_training(
        self, image: Float[Tensor, "B 3 H W"], of_image: Posterior, iterations: int, trust: float
    ) -> Float[Tensor, ""] | None:
        """The loss on collages, if the images have at least two objects that stand alone."""
        contrast = self.networks.contrast
        # The allowance keeps a side of just the usual length from being lost to rounding.
        usual_side = self.networks.window_side / WINDOW_MARGIN + 0.01
        cutouts = cut_out(image, of_image, contrast, usual_side, trust)
        if len(cutouts) < 2:
            return None
        collages = paste(cutouts, of_image, self.config.collages, trust)
        losses = []
        for posterior in self.posteriors(collages.image, iterations, sample=True, training=True):
            loss, is_matched = collage_loss(posterior, collages, contrast)
            losses.append(loss + regularisers(posterior, is_matched.float(), self.config.beta))
        return torch.stack(losses).mean()

    def _init_from_data(self, views: Views) -> None:
        """Sets the networks' units of size and of contrast."""
        image = self._without_noise(self.images(views))
        background = self.background(self.background.infer(image), (image.shape[2], image.shape[3]))
        if (usual := usual_side_and_contrast(distance(image - background))) is not None:
            side, contrast = usual
            self.networks.window_side.fill_(max(SMALLEST_WINDOW, WINDOW_MARGIN * side))
            self.networks.contrast.fill_(contrast)


def _posterior(slots: list[Slot], background_latent: Tensor, background: Tensor, depth: Tensor) -> Posterior:
    shape_logits = [slot.shape_logit for slot in slots]
    colour = torch.stack([slot.colour for slot in slots], 1)
    return Posterior(
        latent=torch.stack([slot.latent for slot in slots], 1),
        kl=torch.stack([slot.kl for slot in slots], 1),
        logit=torch.stack([slot.logit for slot in slots], 1),
        patches=[slot.patch for slot in slots],
        shape_logits=shape_logits,
        background_latent=background_latent,
        stack=Stack(torch.stack(shape_logits, 1).sigmoid_(), colour, background, depth),
    )
