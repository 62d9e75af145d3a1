"""GMIOO's inference and generation."""

from torch import Tensor

from wholepart.images import fit_inside
from wholepart.models.base import Stage
from wholepart.models.gmioo.config import GMIOOConfig
from wholepart.models.gmioo.fast import FastNetworks
from wholepart.models.gmioo.objectives import stages
from wholepart.models.gmioo.paper import PaperNetworks
from wholepart.models.gmioo.sharpening import sharpened
from wholepart.models.layered.model import Found, LayeredModel, trained_size
from wholepart.models.layered.scene import Stack
from wholepart.models.rig import Rig
from wholepart.rendering.mixture import log_normaliser
from wholepart.views import Views


class GMIOO(LayeredModel):
    name = "gmioo"
    config: GMIOOConfig

    def __init__(self, config: GMIOOConfig, rig: Rig) -> None:
        networks = (FastNetworks if config.networks == "fast" else PaperNetworks)(config, trained_size(config, rig))
        super().__init__(config, rig, networks.groups, networks.background_size)
        self.networks = networks

    def stages(self) -> list[Stage]:
        return stages(self)

    def working_size(self, size: tuple[int, int]) -> tuple[int, int]:
        """The fast networks see only windows, so they take any aspect ratio: they keep the shorter side."""
        if self.config.networks == "paper":
            return super().working_size(size)
        longest = min(round(max(size) * min(self.size) / min(size)), 8 * max(self.size))
        height, width = fit_inside(size, longest)
        return max(2, height), max(2, width)

    def find(self, image: Tensor, *, draw: bool) -> Found:
        last = self.networks(image, self.config.slots, self.config.iterations, draw=draw)[-1]
        stack = last.stack
        if self.config.sharpen and not self.config.textured and isinstance(self.networks, FastNetworks):
            stack = sharpened(stack, last.logit > 0, image, self.networks.contrast)
        return Found(last.logit.sigmoid(), last.latent, last.background_latent, stack)

    def decode(self, latent: Tensor, background_latent: Tensor) -> Stack:
        return self.networks.decode(latent, background_latent, self.size)

    def _elbo(self, views: Views) -> Tensor:
        config, image = self.config, self.images(views)
        last = self.networks(image, config.slots, config.iterations, draw=True)[-1]
        # The fast networks take an absent object's posterior to be its prior.
        kl = (last.kl * (last.logit.sigmoid() if config.networks == "fast" else 1)).sum(1) + last.background_kl
        nll = last.errors(image)[1] / (2 * config.sigma**2) + image[0].numel() * log_normaliser(config.sigma)
        return -nll - kl - last.presence_kl(config.alpha)
