"""Object proposals: the peaks of an anchor map's heatmap, and what the map says round each."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn

from wholepart.geometry.nms import non_maximum_suppression
from wholepart.parts.anchors import ANCHOR_CHANNELS, Anchors
from wholepart.parts.layers import mlp

CONTEXT = 48
WINDOW = 0.6  # A proposal reads the anchors through a Gaussian window this wide, in object scales.
FAR_APART = 6  # object scales, beyond which another proposal is of no interest
COLOUR = slice(1, 4)  # among an anchor's numbers


@dataclass
class Proposals:
    """K proposals in each scene, the likeliest first."""

    position: Float[Tensor, "B K 3"]
    """In object scales."""
    objectness: Float[Tensor, "B K"]
    colour: Float[Tensor, "B K 3"]
    """Before training it is a `standardised_colour`."""
    context: Float[Tensor, "B K C"]


class ProposalReader(nn.Module):
    """Picks peaks by non-maximum suppression, and places each between the anchors by a soft argmax."""

    def __init__(self, colour_distance: float = 0.0) -> None:
        """Two anchors whose standardised colours differ by 1 count as `colour_distance` object scales farther apart."""
        super().__init__()
        self.colour_distance = colour_distance
        self.net = mlp(2 * ANCHOR_CHANNELS + 8, 96, CONTEXT)

    def forward(self, latent: Float[Tensor, "B G"], anchors: Anchors, count: int) -> Proposals:
        values = latent.unflatten(1, (-1, ANCHOR_CHANNELS))  # (B, N, ANCHOR_CHANNELS)
        heatmap = values[..., 0]
        points = anchors.scaled_points
        # Two objects that touch are told apart by their colours, so peaks are picked among places and colours.
        places = torch.cat([points.expand(len(latent), -1, -1), self.colour_distance * values[..., COLOUR].detach()], 2)
        picks, _ = non_maximum_suppression(heatmap, places, anchors.nms_radius, count)
        peak = points[picks]  # (B, K, 3)

        distance = (places.take_along_dim(picks[..., None], 1)[:, :, None] - places[:, None]).norm(dim=-1)  # (B, K, N)
        log_closeness = -0.5 * distance.square().clamp(max=40)
        window = 2 * heatmap[:, None] + log_closeness / WINDOW**2
        window = window.masked_fill(distance > anchors.nms_radius, -torch.inf).softmax(-1)
        position = window @ points
        near = window @ values
        around = log_closeness.softmax(-1) @ values

        # The nearest higher peak, and how its colour differs, tell a second peak on one object from a second object.
        gaps = (position[:, :, None] - position[:, None]).detach().norm(dim=-1)  # (B, K, K)
        is_not_higher = torch.ones_like(gaps, dtype=torch.bool).triu()
        gap, rival = gaps.masked_fill(is_not_higher, FAR_APART).clamp(max=FAR_APART).min(-1, keepdim=True)
        colour_gap = (near - near.take_along_dim(rival, 1))[..., COLOUR].detach().norm(dim=-1, keepdim=True)
        inputs = [near, around, position / 2, position - peak, gap - FAR_APART / 2, colour_gap]
        return Proposals(position, near[..., 0], near[..., COLOUR], self.net(torch.cat(inputs, -1)))
