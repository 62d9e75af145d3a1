"""The loss on the training images, and the regularisers that it shares with the loss on collages."""

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.distributions.concrete import relaxed_bernoulli
from wholepart.distributions.stick_breaking import unordered_presence_kl
from wholepart.models.gmioo.config import GMIOOConfig
from wholepart.models.gmioo.fast.posterior import Posterior
from wholepart.models.layered.fast import ABSENT_KL_WEIGHT, LOGIT_WEIGHT, cell_positions, presence_temperature

CENTRING_WEIGHT = 100.0
TEXTURED_SIGMA = 0.5  # scales sigma, since a texture is fainter than its object


def image_loss(
    posterior: Posterior, image: Float[Tensor, "B 3 H W"], config: GMIOOConfig, contrast: Float[Tensor, ""], ramp: float
) -> tuple[Float[Tensor, " B"], Float[Tensor, " B"]]:
    """Equation G10, and the squared error of the blended image that is in it.

    The error is taken with a relaxed sample of presence, so that an object gains nothing by being half there.
    """
    presence = relaxed_bernoulli(posterior.logit, presence_temperature(ramp))
    error = (posterior.stack.compose(presence)[0] - image).square().sum((1, 2, 3))
    # Dividing by the number of channels in which objects stand out makes a white one count no more than a red one.
    reach = (image - posterior.stack.background).abs().amax((2, 3))  # (B, 3)
    channels = (reach.sum(1) / (reach.amax(1) + 1e-6)).clamp(min=1)
    sigma = config.sigma * contrast * (TEXTURED_SIGMA if config.textured else 1)
    priors = config.presence_beta * unordered_presence_kl(posterior.logit, config.alpha)
    priors = priors + regularisers(posterior, posterior.logit.detach().sigmoid(), config.beta)
    return error / channels / (2 * sigma**2) + ramp * priors, error


def regularisers(posterior: Posterior, exists: Float[Tensor, "B K"], beta: float) -> Float[Tensor, " B"]:
    """Equation G11: the KL of the objects that exist, and a pull that keeps each in the middle of its own frame."""
    patch = torch.cat(posterior.patches, 1)  # (B, K, P, P)
    profiles = torch.stack([patch.sum(2), patch.sum(3)], 2)  # (B, K, 2, P)
    centroid = profiles @ cell_positions(patch.shape[2], patch.device) / (patch.sum((2, 3))[..., None] + 1)
    of_object = beta * posterior.kl + CENTRING_WEIGHT * centroid.square().sum(2)
    return (of_object * (exists + ABSENT_KL_WEIGHT) + LOGIT_WEIGHT * posterior.logit.square()).sum(1)
