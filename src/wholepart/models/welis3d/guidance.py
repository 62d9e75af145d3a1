"""Teaches the global latent's heat where parts are. Picking a peak has no gradient, so it has no other teacher."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from wholepart.distributions.gaussian import Gaussian
from wholepart.models.welis3d.encoder import Observation
from wholepart.models.welis3d.refiner import Estimate
from wholepart.models.welis3d.shapes import POSITION
from wholepart.parts.anchors import ANCHOR_CHANNELS, Anchors
from wholepart.parts.layers import mean_over_views
from wholepart.rendering.pixels import Pixels

GRID = 12  # wrong pixels are counted in this many squares along each side of a view
WRONG = 0.2


@torch.no_grad()
def wanted_heat(found: Estimate, anchors: Anchors, scored: Observation, pixels: Pixels, image: Tensor) -> Tensor:
    """For each place (B, N): near 1 where refinement put a part, or where every scored view is drawn wrong.

    Without the second, a kind of object that is missed early on would be missed for good.
    """
    assert pixels.colour is not None
    apart = (found.latent[:, :, None, POSITION] - anchors.scaled_points).square().sum(-1)
    near = (found.logit.sigmoid()[..., None] * (-apart.clamp(max=20)).exp()).amax(1)

    column, row = ((pixels.uv + 1) * GRID / 2).long().unbind(-1)
    wrong = pixels.area * ((image - pixels.colour).square().sum(2) > WRONG**2) * GRID**2 / scored.image[0, 0, 0].numel()
    share = wrong.new_zeros(*wrong.shape[:2], GRID**2).scatter_add(2, row * GRID + column, wrong)
    share = scored.read(share.unflatten(2, (1, GRID, GRID)), anchors.points.expand(len(near), -1, -1))[:, :, 0]
    missed = share.masked_fill(~scored.valid[..., None], 1).amin(1) * (scored.valid.sum(1, keepdim=True) > 1)
    return torch.maximum(near, (3 * missed - 0.3).clamp(max=1))


def heat_loss(whole: Tensor, experts: Gaussian, valid: Tensor, wanted: Tensor) -> Tensor:
    """For each scene (B,). What several views found teaches their product, and also each of them alone."""
    alone = experts.mean[..., ::ANCHOR_CHANNELS] * (-experts.log_variance[..., ::ANCHOR_CHANNELS]).sigmoid()
    heat = torch.cat([whole[:, None, ::ANCHOR_CHANNELS], alone], 1)
    misses = binary_cross_entropy_with_logits(2 * heat - 3, wanted[:, None].expand_as(heat), reduction="none").sum(2)
    return misses[:, 0] + mean_over_views(misses[:, 1:], valid)
