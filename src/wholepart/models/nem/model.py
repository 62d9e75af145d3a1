"""RNN-EM: a spatial mixture whose M-step is a recurrent network. Its prior is the image's median colour."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from wholepart.images import resize
from wholepart.models.base import Stage, Terms
from wholepart.models.layered.model import Found, LayeredModel, trained_size
from wholepart.models.layered.scene import Stack
from wholepart.models.nem.config import NEMConfig
from wholepart.models.nem.networks import FastComponent, PaperComponent
from wholepart.models.rig import Rig
from wholepart.parts.colours import median_colour
from wholepart.rendering.mixture import log_normaliser
from wholepart.views import Views

DEPARTS = 0.4  # of the image's greatest difference from its background


class NEM(LayeredModel):
    name = "nem"
    config: NEMConfig

    def __init__(self, config: NEMConfig, rig: Rig) -> None:
        fast = config.networks == "fast"
        component = (FastComponent if fast else PaperComponent)(config.latent, trained_size(config, rig))
        super().__init__(config, rig, [component.state_size], 3)
        self.fast, self.component = fast, component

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
        return Stack.of_pictures(background[:, None] + self._means(latent), background)

    def _means(self, state: Tensor) -> Tensor:
        return self.component.decode(state.flatten(0, 1)).unflatten(0, state.shape[:2])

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
        seen = (front if noisy is None else noisy)[:, None].repeat(1, config.slots, 1, 1, 1)
        state, mean = front.new_zeros(*seen.shape[:2], self.component.state_size), torch.zeros_like(seen)
        for _ in range(config.iterations):
            inputs = seen, share.expand(len(front), -1, -1, -1)[:, :, None], mean, state
            state = self.component(*(part.flatten(0, 1) for part in inputs)).view_as(state)
            mean = self._means(state)
            error = (front[:, None] - mean).square().sum(2)
            yield state, mean, error
            share = self._share(error)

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
    return median_colour(image)[..., None, None]
