"""Joins parts into whole objects: two parts are one object if they touch and look alike."""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from wholepart.rendering.part_splatting import Ellipsoids, PartGaussians, surface_radius

# The two limits are looked for in these ranges. Gaps are in object scales.
GAP_RANGE = (-0.25, 2.0)
DIFFERENCE_RANGE = (0.1, 0.4)
CANDIDATES = 16  # for each limit
CHANCE_FACTOR = 3
BRIGHTNESS_DISCOUNT = 0.75  # Shading changes a colour's brightness, so it counts for less; at 1, not at all.


class Grouping(nn.Module):
    """Connected components of the parts. It has no gradients, and learns its two limits without labels."""

    limits: Float[Tensor, " 2"]
    """The widest gap between joined parts, in canonical units, and the greatest difference of their colours."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("limits", torch.tensor([0.0, 0.15]))

    @torch.no_grad()
    def forward(self, parts: PartGaussians) -> Int[Tensor, "B K"]:
        """For each part, the number of the first part of its object."""
        widest_gap, greatest_difference = self.limits
        present = parts.presence > 0.5
        colour = mean_colour(parts)
        is_joined = (gaps(parts.body) < widest_gap) & (_differences(colour, colour) < greatest_difference)
        is_joined = is_joined & present[:, None] & present[:, :, None]
        count = present.shape[1]
        # Each squaring of the adjacency matrix doubles the length of the chains that it knows.
        reaches = (is_joined | torch.eye(count, device=present.device, dtype=torch.bool)).float()
        for _ in range((count - 1).bit_length()):
            reaches = (reaches @ reaches).clamp(max=1)
        return reaches.argmax(-1)

    def init_from_data(self, parts: PartGaussians, object_scale: Float[Tensor, ""]) -> None:
        """Learns the limits from a large batch.

        Parts of different scenes are never one object, so they show how often colours agree by chance. The limits
        maximise the number of near pairs that agree, less `CHANCE_FACTOR` times the number that chance would give.
        """
        present = parts.presence > 0.5
        colour = mean_colour(parts)
        is_pair = (present[:, None] & present[:, :, None]).triu(1)
        is_pair_with_next_scene = present[:, None] & present.roll(1, 0)[:, :, None]
        widths = torch.linspace(*GAP_RANGE, CANDIDATES, device=colour.device)
        differences = torch.linspace(*DIFFERENCE_RANGE, CANDIDATES, device=colour.device)

        is_near = gaps(parts.body)[is_pair] < object_scale * widths[:, None]  # (widths, pairs)
        agrees = _differences(colour, colour)[is_pair][:, None] < differences  # (pairs, differences)
        strangers_agree = _differences(colour, colour.roll(1, 0))[is_pair_with_next_scene][:, None] < differences
        chance = strangers_agree.sum(0) / max(1, len(strangers_agree))
        surplus = is_near.float() @ (agrees.float() - CHANCE_FACTOR * chance)
        width, difference = divmod(int(surplus.argmax()), CANDIDATES)
        self.limits.copy_(torch.stack([object_scale * widths[width], differences[difference]]))


def mean_colour(parts: PartGaussians) -> Float[Tensor, "B K 3"]:
    """Of each part, with its brightness discounted."""
    colour = (parts.colour_logit.sigmoid() * parts.body.log_density[:, None].softmax(-1)).sum(-1).mT
    return colour / colour.norm(dim=-1, keepdim=True).pow(BRIGHTNESS_DISCOUNT)


def gaps(body: Ellipsoids) -> Float[Tensor, "B K K"]:
    """The widths of the gaps between parts, along the lines between their centres; negative for overlaps."""
    centre = body.centre.mT
    towards = nn.functional.normalize(centre[:, None] - centre[:, :, None], dim=-1)  # from the row to the column
    along = torch.einsum("bkjc,bcakg->bkjag", towards, body.affine)  # (B, K, K, mean and axes, G)
    log_density = body.log_density[:, :, None]
    spread = along[:, :, :, 1:].square().sum(3).sqrt()
    reach = along[:, :, :, 0] + surface_radius(log_density).clamp(min=1) * spread
    is_faint = log_density < log_density.amax(-1, keepdim=True) - 2
    farthest = reach.masked_fill(is_faint, -torch.inf).amax(-1)
    return -(farthest + farthest.mT)


def _differences(columns: Float[Tensor, "B K 3"], rows: Float[Tensor, "B K 3"]) -> Float[Tensor, "B K K"]:
    return (columns[:, None] - rows[:, :, None]).norm(dim=-1)
