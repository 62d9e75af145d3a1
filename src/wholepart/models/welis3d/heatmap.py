"""The teacher of the centre heatmap. Picking a peak has no gradient, so the likelihood cannot say where peaks belong.

The targets are pseudo-labels, made from the model's own results. No true label is used.
"""

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from wholepart.models.welis3d.latents import POSITION, Estimate
from wholepart.models.welis3d.likelihood import Targets
from wholepart.models.welis3d.observation import Observation
from wholepart.models.welis3d.proposer import MapPosterior
from wholepart.parts.anchors import ANCHOR_CHANNELS, Anchors, heatmap_of
from wholepart.parts.colours import standardised_colour
from wholepart.parts.layers import mean_over_views
from wholepart.parts.proposals import COLOUR

CELLS = 12  # Wrong pixels are counted in this many squares along each side of a view.
WRONG = 0.2  # the error of a colour that makes it wrong


@torch.no_grad()
def pseudo_targets(
    refined: Estimate, anchors: Anchors, scored: Observation, targets: Targets, image: Float[Tensor, "B V 3 P"]
) -> Float[Tensor, "B N"]:
    """Equation W6: near 1 at the anchors where refinement put a part, or where every scored view is rendered wrong.

    Without the second, a kind of object that is missed early on would be missed for good.
    """
    found = _closeness(refined, anchors).amax(1)

    column, row = ((targets.uv + 1) * CELLS / 2).long().unbind(-1)
    height, width = scored.size
    wrong_share = targets.area * (targets.squared_error(image) > WRONG**2) * CELLS**2 / (height * width)
    cells = wrong_share.new_zeros(*wrong_share.shape[:2], CELLS**2).scatter_add(2, row * CELLS + column, wrong_share)
    points = anchors.points.expand(len(found), -1, -1)
    wrong = scored.read(cells.unflatten(2, (1, CELLS, CELLS)), points)[:, :, 0]  # (B, V, N)
    # One view alone would blame every anchor along a ray.
    wrong_in_all = wrong.masked_fill(~scored.valid[..., None], 1).amin(1) * (scored.valid.sum(1, keepdim=True) > 1)
    return torch.maximum(found, (3 * wrong_in_all - 0.3).clamp(max=1))


def _closeness(refined: Estimate, anchors: Anchors) -> Float[Tensor, "B K N"]:
    """1 at the centre of a present part."""
    squared_distance = (refined.latent[:, :, None, POSITION] - anchors.scaled_points).square().sum(-1)
    return refined.logit.sigmoid()[..., None] * (-squared_distance.clamp(max=20)).exp()


def anchor_colour_loss(
    posterior: MapPosterior, refined: Estimate, colour: Float[Tensor, "B K 3"], anchors: Anchors
) -> Float[Tensor, " B"]:
    """How far the colour at each anchor is from that of the part there. It teaches the experts to heed occlusion."""
    with torch.no_grad():
        closeness, part = _closeness(refined, anchors).max(1)  # (B, N)
        target = standardised_colour(colour).take_along_dim(part[..., None], 1)
    error = posterior.latent.unflatten(1, (-1, ANCHOR_CHANNELS))[..., COLOUR] - target
    return (closeness * (error.square().sum(2) + 0.01).sqrt()).sum(1)


def heatmap_loss(
    posterior: MapPosterior, valid: Bool[Tensor, "B V"], target: Float[Tensor, "B N"]
) -> Float[Tensor, " B"]:
    """The cross-entropy of the anchor map's heatmap, plus the mean of that of each view alone.

    So what several views found also teaches the model to guess from one.
    """
    # This is the mean of the product of one expert with N(0, I).
    alone = heatmap_of(posterior.experts.mean) * (-heatmap_of(posterior.experts.log_variance)).sigmoid()
    heatmaps = torch.cat([heatmap_of(posterior.latent)[:, None], alone], 1)  # (B, 1 + V, N)
    # The shift makes an anchor that the latent says nothing of unlikely.
    logits = 2 * heatmaps - 3
    losses = binary_cross_entropy_with_logits(logits, target[:, None].expand_as(logits), reduction="none").sum(2)
    return losses[:, 0] + mean_over_views(losses[:, 1:], valid)
