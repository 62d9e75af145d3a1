"""RNN-EM: a spatial mixture whose M-step is a recurrent network. Its prior is the image's median colour."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from wholepart.models.base import Stage, Terms
from wholepart.models.layered.model import Found, LayeredModel
from wholepart.models.layered.scene import Stack
from wholepart.models.nem.config import NEMConfig
from wholepart.models.nem.networks import Component
from wholepart.models.rig import Rig
from wholepart.parts.layers import resize
from wholepart.parts.mixture import log_normaliser
from wholepart.views import Views

DEPARTS = 0.4  # of the image's greatest difference from its background


class NEM(LayeredModel):
    name = "nem"
    config: NEMConfig

    def __init__(self, config: NEMConfig, rig: Rig) -> None:
        super().__init__(config, rig, [config.latent], 3)
        self.fast = config.networks == "fast"
        channels, width = ([8, 16, 32], 128) if self.fast else ([32, 64, 128], 512)
        self.component = Component(config.latent, self.size, channels, width, shuffle=self.fast)
        self.component.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def stages(self) -> list[Stage]:
        return [self.object_stage([self.component], self._objective, recipe="fast" if self.fast else "plain")]

    def find(self, image: Tensor, *, draw: bool) -> Found:
        background = _median(image)
        front = image - background
        *_, (state, mean, error) = self._steps(front, draw=draw)
        wins = error == error.amin(1, keepdim=True)
        departs = mean.abs().amax(2) > DEPARTS * front.abs().amax((1, 2, 3), keepdim=True).clamp(min=0.05)
        presence = ((wins & departs).float().mean((2, 3)) > self.config.min_area).float()
        return Found(
            presence, state, background.flatten(1), Stack.of_pictures(background[:, None] + mean, background, -error)
        )

    def decode(self, latent: Tensor, background_latent: Tensor) -> Stack:
        background = background_latent[..., None, None]
        return Stack.of_pictures(background[:, None] + self.component.decode(latent), background)

    def _steps(
        self, front: Tensor, *, draw: bool, noisy: Tensor | None = None
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """After each step: the states, the components' means and their squared errors (B, K, H, W).

        Without `draw`, the first responsibilities are always the same. The fast preset starts from smooth ones.
        """
        config, generator = self.config, None if draw else torch.Generator().manual_seed(0)
        start = torch.randn(
            len(front) if draw else 1, config.slots, *((3, 3) if self.fast else self.size), generator=generator
        )
        start = resize(start.to(front.device), self.size)
        share = (4 * start).softmax(1) if self.fast else start.abs() / start.abs().sum(1, keepdim=True)
        state, mean = front.new_zeros(len(front), config.slots, config.latent), front.new_zeros(())
        for _ in range(config.iterations):
            state = self.component(share[:, :, None] * ((front if noisy is None else noisy)[:, None] - mean), state)
            mean = self.component.decode(state)
            error = (front[:, None] - mean).square().sum(2)
            yield state, mean, error
            share, mean = self._share(error), mean.detach() if self.fast else mean

    def _share(self, error: Tensor) -> Tensor:
        return (error.detach() / (-2 * self.config.sigma**2)).softmax(1)

    def _objective(self, image: Tensor, step: int, progress: float) -> Terms:
        config, background, losses = self.config, _median(image), []
        noisy = torch.where(torch.rand_like(image) < config.noise, torch.rand_like(image), image)
        for _, mean, error in self._steps(image - background, draw=True, noisy=noisy - background):
            share = self._share(error)
            losses.append((share * error + config.pull * (1 - share) * mean.square().sum(2)).sum((1, 2, 3)) / 2)
        return Terms(torch.stack(losses).mean(), None, (share * error).sum() / image.numel())

    def _elbo(self, views: Views) -> Tensor:
        """The mixture's log-likelihood: the components are parameters, with no prior and no posterior."""
        image, config = self.images(views), self.config
        *_, (_, _, error) = self._steps(image - _median(image), draw=True)
        each = (error / (-2 * config.sigma**2)).logsumexp(1) - math.log(config.slots) - 3 * log_normaliser(config.sigma)
        return each.sum((1, 2))


def _median(image: Tensor) -> Tensor:
    return image.flatten(2).median(2).values[..., None, None]
