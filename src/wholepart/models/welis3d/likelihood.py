"""The likelihood of images, and the pixels on which it is estimated."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.models.welis3d.observation import Observation
from wholepart.parts.layers import mean_over_views
from wholepart.rendering.mixture import log_normaliser
from wholepart.rendering.part_splatting import PixelBatch
from wholepart.rendering.pixels import Pixels, all_pixels, foreground_probabilities, sample_pixels

LIKELY_FOREGROUND = 0.3  # the evidence above which a pixel, and its neighbours, are sampled often


@dataclass
class Targets:
    """P pixels of each view: what is needed to render them, and what was observed there."""

    pixels: PixelBatch
    uv: Float[Tensor, "*views P 2"]
    colour: Float[Tensor, "B V 3 P"]
    area: Float[Tensor, "B V P"] | float
    """The importance weights: how many pixels each one stands for."""
    valid: Bool[Tensor, "B V"]

    @staticmethod
    def everywhere(observation: Observation) -> "Targets":
        return Targets._of(observation, all_pixels(torch.cat([observation.image, observation.background], 2)))

    @staticmethod
    def sampled(observation: Observation, config: WeLIS3DConfig, *, random: bool) -> "Targets":
        """Mostly on the foreground. A random sample is for training; the other is larger, and always the same."""
        is_foreground = observation.foreground[:, :, 0] > LIKELY_FOREGROUND
        probability = foreground_probabilities(is_foreground, 1, config.background_sampling)
        count = config.scored_pixels * (1 if random else config.inference_pixel_factor)
        image_and_background = torch.cat([observation.image, observation.background], 2)
        return Targets._of(observation, sample_pixels(image_and_background, count, probability, random=random))

    @staticmethod
    def _of(observation: Observation, chosen: Pixels) -> "Targets":
        assert chosen.colour is not None
        colour, background = chosen.colour.chunk(2, 2)
        pixels = observation.pixel_batch(chosen.uv, background)
        return Targets(pixels, chosen.uv, colour, chosen.area, observation.valid)

    def squared_error(self, image: Float[Tensor, "B V 3 P"]) -> Float[Tensor, "B V P"]:
        error = image - self.colour
        return (error * error).sum(2)

    def total(self, values: Float[Tensor, "B V P"]) -> Float[Tensor, " B"]:
        """An estimate of their sum over an image, averaged over the views."""
        return mean_over_views((self.area * values).sum(-1), self.valid)


def robust_nll(image: Float[Tensor, "B V 3 P"], targets: Targets, config: WeLIS3DConfig) -> Float[Tensor, " B"]:
    """The negative log-likelihood of a view, less that of a perfect one, with the pseudo-Huber loss for the square.

    A squared error would pay parts to hedge by blurring.
    """
    delta = config.huber_delta
    pseudo_huber = 2 * delta * ((targets.squared_error(image) + delta**2).sqrt() - delta)
    return config.pixel_weight * targets.total(pseudo_huber) / (2 * config.sigma**2)


def gaussian_nll(image: Float[Tensor, "B V 3 P"], targets: Targets, config: WeLIS3DConfig) -> Float[Tensor, " B"]:
    """The exact negative log-likelihood of all views together, under equation W5's Gaussian."""
    of_pixels = targets.squared_error(image) / (2 * config.sigma**2) + 3 * log_normaliser(config.sigma)
    return targets.total(of_pixels) * targets.valid.sum(1)
