"""The regularisers of the parts, one value for each scene. `training.py` weighs them; docs/welis3d.md has equations."""

from jaxtyping import Float
from torch import Tensor

from wholepart.distributions.gaussian import Gaussian
from wholepart.models.welis3d.grouping import without_brightness
from wholepart.models.welis3d.latents import POSE_SIZE, POSITION, Estimate
from wholepart.models.welis3d.likelihood import Targets

HUE_TOLERANCE = 0.1
FEWEST_PIXELS = 10  # A part that is seen in fewer of the scored pixels counts for less.
ABSENT_WEIGHT = 0.05  # of an absent part's KL, so that its code stays usable


def code_kl(parts: Gaussian, logit: Float[Tensor, "B K"]) -> Float[Tensor, " B"]:
    """The KL of the present parts' codes to N(0, I). The pose has a flat prior, so only its entropy counts."""
    each = parts[..., POSE_SIZE:].kl() - 0.5 * parts.log_variance[..., :POSE_SIZE].sum(-1)
    return (each * (logit.detach().sigmoid() + ABSENT_WEIGHT)).sum(1)


def logit_penalty(logit: Float[Tensor, "B K"]) -> Float[Tensor, " B"]:
    """A saturated presence would get no gradient with which to change its mind."""
    return logit.square().sum(1)


def opacity_binarisation(alpha: Float[Tensor, "B V K P"], targets: Targets) -> Float[Tensor, " B"]:
    """Is 0 only if every part is opaque or clear at every pixel."""
    return targets.total((alpha * (1 - alpha)).sum(2))


def hue_excess(colour: Float[Tensor, "B V K 3 P"], visible: Float[Tensor, "B V K P"]) -> Float[Tensor, " B"]:
    """How far each part's visible pixels stray from their mean hue, beyond what reflections and shading do.

    These are rendered colours, since the Gaussians could all be white, and get their hues from the view's direction.
    """
    weight = visible.detach()[:, :, :, None]
    weight = weight / (weight.sum((1, 4), keepdim=True) + FEWEST_PIXELS)
    hue = without_brightness(colour, 3)
    mean = (weight * hue).sum((1, 4), keepdim=True) / (weight.sum((1, 4), keepdim=True) + 1e-6)
    distance = ((hue - mean).square().sum(3, keepdim=True) + 1e-6).sqrt()
    return (weight * (distance - HUE_TOLERANCE).relu().square()).flatten(1).sum(1)


def centre_loss(roi_centre: Float[Tensor, "B K 3"], refined: Estimate) -> Float[Tensor, " B"]:
    """The smoothed distance from each present part's region of interest to where refinement put the part."""
    distance = ((roi_centre - refined.latent[..., POSITION].detach()).square().sum(-1) + 0.01).sqrt()
    return (refined.logit.detach().sigmoid() * distance).sum(1)
