"""The base of the models that decompose one image."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.cameras import Cameras
from wholepart.distributions.mixtures import FittedMixture
from wholepart.errors import InputError
from wholepart.images import fit_inside, resize
from wholepart.models.base import Model, Stage, Terms
from wholepart.models.layered.config import LayeredConfig
from wholepart.models.layered.scene import LayeredScene, Stack
from wholepart.models.rig import Rig
from wholepart.rendering.mixture import log_normaliser
from wholepart.tensors import concatenated
from wholepart.views import Views

CPU_CHUNK = 512  # images inferred at once
GPU_CHUNK = 4096
SMALLEST_SIDE = 2  # A spatial transformer spans the image from its first pixel to its last, which must differ.
BACKGROUND_COMPONENTS = 16  # of the ex-post priors
OBJECT_COMPONENTS = 64


@dataclass
class Found:
    """The objects of a batch of images."""

    presence: Float[Tensor, "B K"]
    latent: Float[Tensor, "B K Z"]
    background_latent: Float[Tensor, "B C"]
    stack: Stack


class LayeredModel(Model):
    """Decomposes one image into layers. A subclass writes `find`, `decode`, `stages` and `_elbo`.

    It samples from ex-post priors: a histogram of the counts and mixtures of the latents that it inferred at the end of
    training. The models' own priors would not do. GMIOO's, for one, expects almost no objects, so that each needs
    evidence.
    """

    single_view = True
    config: LayeredConfig
    counts: Float[Tensor, " K+1"]
    """How many training images had 0, 1, ... objects."""

    def __init__(self, config: LayeredConfig, rig: Rig, groups: Sequence[int], background: int) -> None:
        """
        Args:
            groups: The sizes of the pieces of an object's latent that are sampled independently. The last is sampled
                given the background's latent, so that an object does not take the background's colour.
            background: The size of the background's latent.
        """
        super().__init__(config, rig)
        self.size = scaled(rig.size, min(config.resolution, max(rig.size)))
        self.groups = list(groups)
        self.register_buffer("counts", torch.ones(config.slots + 1))
        self.ex_post_background = FittedMixture(background, BACKGROUND_COMPONENTS)
        sizes = [*groups[:-1], background + groups[-1]]
        self.ex_post_objects = nn.ModuleList(FittedMixture(size, OBJECT_COMPONENTS) for size in sizes)

    @abstractmethod
    def find(self, image: Float[Tensor, "B 3 H W"], *, draw: bool) -> Found:
        """Infers the objects of what `images` gives: the best guess, or with `draw` a sample of the posterior."""

    @abstractmethod
    def decode(self, latent: Float[Tensor, "B K Z"], background_latent: Float[Tensor, "B C"]) -> Stack:
        """Layers of the training size, in slot order."""

    def working_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The size at which images of this size are looked at."""
        self.rig.check_aspect(size)
        return self.size

    def images(self, views: Views) -> Float[Tensor, "B 3 H W"]:
        """The first view of each scene, at the model's resolution."""
        return resize(views.image[:, 0].movedim(-1, 1), self.working_size(views.size)).contiguous()

    def object_stage(self, modules: list[nn.Module], objective: Callable[..., Terms], **more: Any) -> Stage:
        """The main stage of training, whose `objective` takes `images`. At its end the ex-post priors are fitted."""
        stage = Stage(
            "objects",
            modules,
            objective,
            batch=self.config.batch,
            views=1,
            share=1.0,
            lr=self.config.lr,
            end=self._fit_ex_post_priors,
            prepare=lambda views, step, progress: (self.images(views), step, progress),
        )
        return replace(stage, **more)

    def gaussian_nll(self, squared_error: Float[Tensor, " B"], image: Float[Tensor, "B 3 H W"]) -> Float[Tensor, " B"]:
        """The negative log-likelihood of images that are predicted with this sum of squared errors."""
        sigma = self.config.sigma
        return squared_error / (2 * sigma**2) + image[0].numel() * log_normaliser(sigma)

    def _fit_ex_post_priors(self, views: Views) -> None:
        scenes = self._infer(views, draw=False)
        self.counts.copy_(scenes.count.bincount(minlength=len(self.counts)))
        self.ex_post_background.fit(scenes.background_latent)
        *independent, last = scenes.latent[scenes.present].split(self.groups, 1)  # (objects, size) each
        behind = scenes.background_latent[scenes.present.nonzero()[:, 0]]
        for mixture, values in zip(self.ex_post_objects, [*independent, torch.cat([behind, last], 1)], strict=True):
            mixture.fit(values)  # type: ignore[operator]

    def _infer(self, views: Views, *, draw: bool) -> LayeredScene:
        image = self.images(views)
        # Inference mode is faster. Joining the pieces copies them into tensors that autograd can use later.
        with torch.inference_mode(not torch.is_grad_enabled()):
            pieces = [self.find(chunk, draw=draw) for chunk in image.split(CPU_CHUNK if image.is_cpu else GPU_CHUNK)]
        found = concatenated(pieces)
        presence = found.presence.bernoulli() if draw else found.presence
        return _scene(presence, found.latent, found.background_latent, found.stack, views.cameras)

    def _sample(self, count: int) -> LayeredScene:
        slots = self.config.slots
        temperature = self.config.temperature
        objects = self.counts.multinomial(count, replacement=True)
        present = torch.arange(slots, device=self.device) < objects[:, None]  # (B, K)
        background = self.ex_post_background.sample(self.counts.new_zeros(count, 0), temperature)
        behind = background[:, None].expand(-1, slots, -1)  # (B, K, C)
        given = [behind[..., :0]] * (len(self.groups) - 1) + [behind]
        pairs = zip(self.ex_post_objects, given, strict=True)
        latent = torch.cat([mixture.sample(known, temperature) for mixture, known in pairs], -1)  # type: ignore[operator]
        cameras = Cameras(size=self.rig.size, valid=torch.ones_like(present[:, :1]))
        return _scene(present.float(), latent, background, self.decode(latent, background), cameras)

    def _admit(self, views: Views) -> Views:
        views = super()._admit(views)
        if views.num_views > 1:
            raise InputError(
                f"{self.name} looks at one image of a scene, not {views.num_views}; pick it with views.select([0]), "
                "or give a batch of images the shape (S, 1, H, W, 3)"
            )
        return views


def scaled(size: tuple[int, int], longest: int) -> tuple[int, int]:
    """`size` with this longer side, and no side too short for the networks."""
    height, width = fit_inside(size, longest)
    return max(SMALLEST_SIDE, height), max(SMALLEST_SIDE, width)


def _scene(presence: Tensor, latent: Tensor, background_latent: Tensor, stack: Stack, cameras: Cameras) -> LayeredScene:
    return LayeredScene(
        presence=presence,
        latent=latent,
        global_latent=None,
        cameras=cameras,
        background_latent=background_latent,
        stack=stack,
        full=(presence > 0.5).all(1),
    )
