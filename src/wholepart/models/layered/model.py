"""The base of the models that take one image apart."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from wholepart.cameras import Cameras
from wholepart.distributions.mixtures import FittedMixture
from wholepart.errors import InputError
from wholepart.images import fit_inside, resize
from wholepart.models.base import Model, Stage, Terms
from wholepart.models.layered.config import LayeredConfig
from wholepart.models.layered.scene import LayeredScene, Stack
from wholepart.models.rig import Rig
from wholepart.tensors import concatenated
from wholepart.views import Views

CHUNK = 512  # images inferred at once on a CPU


@dataclass
class Found:
    """The objects of a batch of images."""

    presence: Tensor
    """(B, K)."""
    latent: Tensor
    """(B, K, Z)."""
    background_latent: Tensor
    stack: Stack


class LayeredModel(Model):
    """It invents scenes from the counts and latents that it inferred at the end of training. Its own prior would not
    do: that is set to expect almost no objects, so that each one needs evidence."""

    single_view = True
    config: LayeredConfig
    counts: Tensor

    def __init__(self, config: LayeredConfig, rig: Rig, groups: Sequence[int], background: int) -> None:
        """`groups` cut a latent into parts that are invented apart; the last is drawn given the background's latent."""
        super().__init__(config, rig)
        self.size, self.groups = trained_size(config, rig), list(groups)
        self.register_buffer("counts", torch.ones(config.slots + 1))
        self.usual_background = FittedMixture(background, 16)
        sizes = [*groups[:-1], background + groups[-1]]
        self.usual = nn.ModuleList(FittedMixture(size, 64) for size in sizes)

    @abstractmethod
    def find(self, image: Tensor, *, draw: bool) -> Found:
        """Takes what `images` gives."""

    @abstractmethod
    def decode(self, latent: Tensor, background_latent: Tensor) -> Stack:
        """Layers of the training size, in slot order."""

    def working_size(self, size: tuple[int, int]) -> tuple[int, int]:
        self.rig.check_aspect(size)
        return self.size

    def images(self, views: Views) -> Tensor:
        """The first view of each scene, (B, 3, H, W), at the model's resolution."""
        return resize(views.image[:, 0].movedim(-1, 1), self.working_size(views.size)).contiguous()

    def object_stage(
        self, modules: list[nn.Module], objective: Callable[[Tensor, int, float], Terms], **more: Any
    ) -> Stage:
        def on_views(views: Views, step: int, progress: float) -> Terms:
            return objective(self.images(views), step, progress)

        config = self.config
        return Stage("objects", modules, on_views, config.batch, 1, 1.0, config.lr, end=self._measure, **more)

    def _measure(self, views: Views) -> None:
        scenes = self._infer(views, draw=False)
        self.counts.copy_(scenes.count.bincount(minlength=len(self.counts)))
        self.usual_background.fit(scenes.background_latent)
        *groups, last = scenes.latent[scenes.present].split(self.groups, 1)
        behind = scenes.background_latent[scenes.present.nonzero()[:, 0]]
        for density, values in zip(self.usual, [*groups, torch.cat([behind, last], 1)], strict=True):
            density.fit(values)  # type: ignore[operator]

    def _infer(self, views: Views, *, draw: bool) -> LayeredScene:
        image = self.images(views)
        pieces = [self.find(part, draw=draw) for part in image.split(CHUNK if image.is_cpu else 8 * CHUNK)]
        found = pieces[0] if len(pieces) == 1 else concatenated(pieces)
        presence = found.presence.bernoulli() if draw else found.presence
        full = (presence > 0.5).all(1)
        return LayeredScene(
            presence, found.latent, None, views.cameras, found.background_latent, found.stack, full=full
        )

    def _sample(self, count: int) -> LayeredScene:
        slots, temperature = self.config.slots, self.config.temperature
        presence = torch.arange(slots, device=self.device) < self.counts.multinomial(count, replacement=True)[:, None]
        background = self.usual_background.sample(self.counts.new_zeros(count, 0), temperature)
        behind = background[:, None].expand(-1, slots, -1)
        given = [behind[..., :0]] * (len(self.usual) - 1) + [behind]
        groups = [density.sample(part, temperature) for density, part in zip(self.usual, given, strict=True)]  # type: ignore[operator]
        latent, cameras = torch.cat(groups, -1), Cameras(size=self.rig.size, valid=torch.ones_like(presence[:, :1]))
        return LayeredScene(
            presence.float(), latent, None, cameras, background, self.decode(latent, background), full=presence.all(1)
        )

    def _admit(self, views: Views) -> Views:
        views = super()._admit(views)
        if views.num_views > 1:
            raise InputError(
                f"{self.name} looks at one image of a scene, not {views.num_views}; pick it with views.select([0]), "
                "or give a batch of images the shape (S, 1, H, W, 3)"
            )
        return views


def trained_size(config: LayeredConfig, rig: Rig) -> tuple[int, int]:
    height, width = fit_inside(rig.size, min(config.resolution, max(rig.size)))
    return max(2, height), max(2, width)
