"""How GMIOO is trained."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from wholepart.distributions.concrete import relaxed_bernoulli
from wholepart.models.base import Stage, Terms
from wholepart.models.gmioo.background import TexturedBackground
from wholepart.models.gmioo.collage import Collages, patches
from wholepart.models.gmioo.fast import FastNetworks, FastPosterior
from wholepart.parts.colours import distance
from wholepart.views import Views

if TYPE_CHECKING:
    from wholepart.models.gmioo.model import GMIOO

RAMP = 300  # steps over which the priors come into force. The passes start after it
CENTRING = 100.0
BESIDE_COLLAGES = 0.2  # the weight of the bound, in a step that has collages
TEXTURED = 0.5  # scales sigma: a texture is fainter than its object
REVISIT = 8  # steps
WINDOW = 1.35  # a usual window, relative to the longer side of a usual object


def stages(model: "GMIOO") -> list[Stage]:
    networks = model.networks
    if not isinstance(networks, FastNetworks):
        return [model.object_stage([networks], partial(paper_objective, model), recipe="plain")]
    objective, survey = partial(fast_objective, model, networks), partial(_survey, model, networks)
    objects, background = model.object_stage(networks.learners(), objective, begin=survey), networks.background
    if not isinstance(background, TexturedBackground):
        return [objects]

    def background_objective(views: Views, step: int, progress: float) -> Terms:
        return Terms(background.loss(model.images(views)))

    return [Stage("background", [background], background_objective, 32, 1, 0.15, 1e-2, max_steps=600), objects]


def paper_objective(model: "GMIOO", image: Tensor, step: int, progress: float) -> Terms:
    """The mean over passes. In the first half of training the background is held near the image's mean colour; in the
    second, the blended image's error gives way to the ELBO's."""
    config, hold, mix = model.config, max(0.0, 1 - 2 * progress), max(0.0, 2 * progress - 1)
    losses = []
    for posterior in model.networks(image, config.slots, config.iterations, draw=True):
        blended, expected = posterior.errors(image)
        drift = (posterior.stack.background - image.mean((2, 3), keepdim=True)).square().mean((2, 3)).sum(1)
        error = (1 - mix) * blended + mix * expected + hold * drift * image[0, 0].numel()
        kl = config.beta * (posterior.kl.sum(1) + posterior.background_kl)
        losses.append(error / (2 * config.sigma**2) + kl + config.presence_beta * posterior.presence_kl(config.alpha))
    notes = {"objects": posterior.logit.sigmoid().sum(1).mean()}
    return Terms(torch.stack(losses).mean(), None, blended.mean() / image[0].numel(), notes)


def fast_objective(model: "GMIOO", networks: FastNetworks, image: Tensor, step: int, progress: float) -> Terms:
    """The bound on the images, with the blended image's error in units of the data's contrast; and the collages.

    The passes after the first are learned on collages. The images teach them when there are none, and now and then.
    """
    config, ramp = model.config, min(1.0, step / RAMP)
    passes, pasting = min(config.iterations, 1) * (ramp == 1), config.collages > 0 and not config.textured
    losses, sigma = [], config.sigma * networks.contrast * (TEXTURED if config.textured else 1)
    for found in networks(image, config.slots, 0 if pasting and step % REVISIT else passes, draw=True):
        presence = relaxed_bernoulli(found.logit, 1 - 0.6 * ramp)
        front = (image - found.stack.background).abs().amax((2, 3))
        channels = (front.sum(1) / (front.amax(1) + 1e-6)).clamp(min=1)  # so that white counts no more than red
        error = (found.stack.compose(presence)[0] - image).square().sum((1, 2, 3))
        priors = config.presence_beta * found.presence_kl(config.alpha)
        priors = priors + _upkeep(model, networks, found, found.logit.detach().sigmoid())
        losses.append(error / channels / (2 * sigma**2) + ramp * priors)
    loss, notes = torch.stack(losses).mean(), {"objects": (found.logit > 0).float().sum(1).mean()}

    notes["collages"], small = loss.new_zeros(()), networks.extent / WINDOW + 0.01
    if pasting and (made := Collages.of(image, found, config.collages, networks.contrast, small, progress)):
        losses = []
        for found in networks(made.image, config.slots, passes, draw=True):
            misfit, matched = made.loss(found, networks.contrast)
            losses.append(misfit + _upkeep(model, networks, found, matched))
        notes["collages"] = torch.stack(losses).mean()
        loss = BESIDE_COLLAGES * loss + notes["collages"]
    return Terms(loss, None, error.mean() / image[0].numel(), notes)


def _upkeep(model: "GMIOO", networks: FastNetworks, found: FastPosterior, exists: Tensor) -> Tensor:
    """For each scene: the KL of the objects that exist, and a pull that keeps each in the middle of its own frame."""
    patch = torch.cat([slot.patch for slot in found.slots], 1)
    centroid = torch.stack([patch.sum(2), patch.sum(3)], 2) @ networks.cells / (patch.sum((2, 3))[..., None] + 1)
    each = model.config.beta * found.kl + CENTRING * centroid.square().sum(2)
    return (each * (exists + 0.05) + 0.01 * found.logit.square()).sum(1)


def _survey(model: "GMIOO", networks: FastNetworks, views: Views) -> None:
    """Measures the contrast and the size of the patches that stand out from the background."""
    image = model.images(views)
    background = networks.background(networks.background.infer(image), (image.shape[2], image.shape[3]))
    apart = distance(image - background).cpu()
    label, boxes = patches(apart, 0.25 * float(apart.amax((1, 2)).median()) + 0.02)
    if boxes:
        sides = np.array([max(label[box].shape) for box in boxes])
        levels = np.array([np.quantile(apart[box].numpy()[label[box] == i + 1], 0.8) for i, box in enumerate(boxes)])
        networks.extent.fill_(max(6, WINDOW * np.quantile(sides, 0.35, weights=sides, method="inverted_cdf")))
        networks.contrast.fill_(float(np.quantile(levels, 0.25, weights=sides, method="inverted_cdf")))
