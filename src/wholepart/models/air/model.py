"""AIR: patches are added to a background one at a time, until the model chooses to stop."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from wholepart.distributions.concrete import relaxed_bernoulli
from wholepart.distributions.gaussian import Gaussian
from wholepart.models.air.config import AIRConfig
from wholepart.models.air.networks import FastNetworks, PaperNetworks
from wholepart.models.base import Stage, Terms
from wholepart.models.layered.model import Found, LayeredModel, trained_size
from wholepart.models.layered.scene import Stack
from wholepart.models.rig import Rig
from wholepart.parts.colours import median_colour
from wholepart.parts.spatial_transformer import AttentionWindow
from wholepart.rendering.mixture import log_normaliser
from wholepart.views import Views

POSE_PRIOR = [0, 0, -0.4, -0.4], [0.5, 0.5, 0.2, 0.2]  # means and deviations of shift and scale
RAMP = 300  # steps over which the fast preset's priors come into force


@dataclass
class Steps:
    latent: Tensor
    """(B, K, Z): pose, then the patch's code."""
    kl: Tensor
    logit: Tensor
    """(B, K): of an object, given that all the earlier ones exist."""
    exists: Tensor
    patches: Tensor
    """(B, K, 3, H, W), signed."""
    background_latent: Tensor
    background_kl: Tensor
    background: Tensor

    def error(self, image: Tensor) -> Tensor:
        return (
            (self.background + (self.exists[..., None, None, None] * self.patches).sum(1) - image)
            .square()
            .sum((1, 2, 3))
        )


def count_kl(logit: Tensor, more: float) -> Tensor:
    """The exact KL (B,) from the chain of presences (B, K) to one that goes on with probability `more`."""
    on, off = logsigmoid(logit), logsigmoid(-logit)
    each = on.exp() * (on - math.log(more)) + off.exp() * (off - math.log1p(-more))
    return ((on.cumsum(1) - on).exp() * each).sum(1)


class AIR(LayeredModel):
    name = "air"
    config: AIRConfig

    def __init__(self, config: AIRConfig, rig: Rig) -> None:
        networks = (FastNetworks if config.networks == "fast" else PaperNetworks)(
            config.latent, trained_size(config, rig)
        )
        super().__init__(config, rig, [2, 2 + config.latent], networks.background_size)
        self.networks = networks

    def stages(self) -> list[Stage]:
        return [
            self.object_stage(
                [self.networks], self._objective, recipe="fast" if self.config.networks == "fast" else "plain"
            )
        ]

    def find(self, image: Tensor, *, draw: bool) -> Found:
        steps = self._steps(image, 0.0 if draw else None)
        layers = steps.background[:, None] + steps.patches
        # A pixel goes to the layer that is nearest to it in colour, among those whose window it is in.
        claim = -(layers - image[:, None]).square().sum(2) - 9 * (steps.patches == 0).all(2)
        presence = steps.exists if draw else steps.logit.sigmoid().cumprod(1)
        return Found(
            presence, steps.latent, steps.background_latent, Stack.of_pictures(layers, steps.background, claim)
        )

    def decode(self, latent: Tensor, background_latent: Tensor) -> Stack:
        background = self.networks.background(background_latent)
        return Stack.of_pictures(
            background[:, None] + self._paste(latent.flatten(0, 1)).unflatten(0, latent.shape[:2]), background
        )

    def _paste(self, latent: Tensor) -> Tensor:
        return AttentionWindow.of_pose(latent[:, :4], self.size, self.networks.cells).paste(
            self.networks.patch(latent[:, 4:]), self.size
        )

    def _steps(self, image: Tensor, temperature: float | None) -> Steps:
        """With a `temperature` everything is drawn, presence from a relaxed Bernoulli; else it takes its best guess."""
        networks, state, rows = self.networks, None, []
        mean, deviation = image.new_tensor(POSE_PRIOR)

        def pick(belief: Gaussian) -> Tensor:
            return belief.mean if temperature is None else belief.sample()

        behind = networks.background_belief(image)
        background = networks.background(background_latent := pick(behind))
        canvas, exists = background.detach().expand_as(image), image.new_ones(len(image))
        for _ in range(self.config.slots):
            logit, where, state = networks.where(image, canvas, state)
            what = networks.what(image, canvas, AttentionWindow.of_pose(pose := pick(where), self.size, networks.cells))
            patch = self._paste(latent := torch.cat([pose, pick(what)], 1))
            exists = exists * (logit > 0 if temperature is None else relaxed_bernoulli(logit, temperature, 1e-6))
            canvas = canvas + (exists[:, None, None, None] * patch).detach()
            rows.append((latent, where.kl(Gaussian(mean, 2 * deviation.log())) + what.kl(), logit, exists, patch))
        latent, kl, logit, exists, patches = (torch.stack(column, 1) for column in zip(*rows, strict=True))
        return Steps(latent, kl, logit, exists, patches, background_latent, behind.kl(), background)

    def _objective(self, image: Tensor, step: int, progress: float) -> Terms:
        config, fast = self.config, self.config.networks == "fast"
        ramp = min(1.0, step / RAMP) if fast else 1.0
        steps = self._steps(image, 1 - 0.6 * ramp if fast else 2 * 0.25**progress)
        error, chance = steps.error(image), steps.logit.detach().sigmoid().cumprod(1)
        drift = (steps.background.flatten(1) - median_colour(image)).square().sum(1) * image[0, 0].numel()
        kl = config.beta * ((steps.kl * (chance + 0.05 if fast else 1)).sum(1) + steps.background_kl)
        priors = (
            kl + config.presence_beta * count_kl(steps.logit, config.more) + 0.01 * fast * steps.logit.square().sum(1)
        )
        loss = (error + drift * (not fast)) / (2 * config.sigma**2) + ramp * priors
        return Terms(loss.mean(), None, error.mean() / image[0].numel(), {"objects": chance.sum(1).mean()})

    def _elbo(self, views: Views) -> Tensor:
        image, sigma = self.images(views), self.config.sigma
        steps = self._steps(image, 0.0)
        kl = (steps.kl * steps.exists).sum(1) + steps.background_kl + count_kl(steps.logit, self.config.more)
        return -steps.error(image) / (2 * sigma**2) - image[0].numel() * log_normaliser(sigma) - kl
