"""Joins parts into whole objects.

Two parts are one object if they touch and look alike, or if one stands on the other and continues its outline, as the
label of a can does. Parts of two colours that stand side by side each rest on their own, and stay two objects.
"""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from wholepart.models.welis3d.sectors import SECTORS, sector_directions
from wholepart.rendering.part_splatting import Ellipsoids, PartGaussians, surface_radius

# The two limits are looked for in these ranges. Gaps are in object scales.
GAP_RANGE = (-0.25, 3.5)  # The thin links of an arm are faint, and leave wide gaps between its parts.
DIFFERENCE_RANGE = (0.1, 0.4)
CANDIDATES = 26  # for each limit
# Neighbours tint each other, so they agree up to twice as often as strangers; and a false join costs more.
CHANCE_FACTOR = 4
GREATEST_CHANCE = 1 / 3  # A limit within which more strangers agree than this cannot tell objects apart.
LOOSENESS_COST = 0.15  # joins in each scene, for a unit of the colours' limit. It keeps that tight if no objects touch.
DUPLICATE_DISTANCE = 0.8  # object scales between two parts' centres
FLUSH_GAP = 0.3  # of their radius, within which two parts with one outline touch
BRIGHTNESS_DISCOUNT = 0.75  # Shading changes a colour's brightness, so it counts for less; at 1, not at all.


class Grouping(nn.Module):
    """Connected components of the parts. It has no gradients, and learns its two limits without labels."""

    limits: Float[Tensor, " 2"]
    """The widest gap between joined parts, in canonical units, and the greatest difference of their colours."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("limits", torch.tensor([0.0, 0.15]))

    @torch.no_grad()
    def forward(self, parts: PartGaussians, flush_tolerance: float = 0.0) -> Int[Tensor, "B K"]:
        """For each part, the number of the first part of its object."""
        widest_gap, greatest_difference = self.limits
        present = parts.presence > 0.5
        colour = without_brightness(mean_colour(parts), 2)
        gap, radius, misalignment = _layout(parts.body)
        are_alike = (gap < widest_gap) & (_differences(colour, colour) < greatest_difference)
        are_flush = (gap < FLUSH_GAP * radius) & (misalignment < flush_tolerance * radius)
        return _connected((are_alike | are_flush) & present[:, None] & present[:, :, None]).argmax(-1)

    def init_from_data(self, parts: PartGaussians, object_scale: Float[Tensor, ""]) -> None:
        """Learns the limits from a large batch.

        Parts of different scenes are never one object, so they show how often colours agree by chance. The limits
        maximise the number of joins, less `CHANCE_FACTOR` times the number that chance would give. A join counts
        only if it makes two objects one, since a further link within an object changes nothing.
        """
        present = parts.presence > 0.5
        colour = without_brightness(mean_colour(parts), 2)
        is_pair = present[:, None] & present[:, :, None]
        is_pair_with_next_scene = present[:, None] & present.roll(1, 0)[:, :, None]
        widths = object_scale * torch.linspace(*GAP_RANGE, CANDIDATES, device=colour.device)
        differences = torch.linspace(*DIFFERENCE_RANGE, CANDIDATES, device=colour.device)

        strangers_agree = _differences(colour, colour.roll(1, 0))[is_pair_with_next_scene][:, None] < differences
        chance = strangers_agree.sum(0) / (len(strangers_agree) + 1)
        agrees = _differences(colour, colour) < differences[:, None, None, None]  # (differences, B, K, K)
        gap = _layout(parts.body)[0]
        surpluses = []
        for width in widths:
            is_near = (gap < width) & is_pair
            is_connected = _connected(is_near & agrees)
            share = 1 / is_connected.sum(-1)  # (differences, B, K): of its object, that each part is
            joins = (1 - share).sum((1, 2))
            are_neighbours = (is_connected @ is_near.float() @ is_connected > 0) * (1 - is_connected)
            neighbours = (share[..., None] * are_neighbours * share[:, :, None]).sum((1, 2, 3)) / 2
            # The neighbours that are left are those whose colours happened not to agree.
            by_chance = neighbours * chance / (1 - chance)
            surpluses.append(joins - CHANCE_FACTOR * by_chance - LOOSENESS_COST * len(present) * differences)
        # If all objects have one colour, only parts that overlap may still join, under the tightest limit.
        says_nothing = (chance > GREATEST_CHANCE) & ((differences > differences[0]) | (widths[:, None] > 0))
        best = torch.stack(surpluses).masked_fill(says_nothing, -torch.inf).argmax()
        width_index, difference_index = divmod(int(best), CANDIDATES)
        self.limits.copy_(torch.stack([widths[width_index], differences[difference_index]]))


def duplicates(
    parts: PartGaussians, first_part: Int[Tensor, "B K"], object_scale: Float[Tensor, ""]
) -> Bool[Tensor, "B K"]:
    """The parts in the place of an earlier part of their object. Early in training, many objects have one."""
    centre = parts.body.centre.detach().mT
    is_near = _differences(centre, centre) < DUPLICATE_DISTANCE * object_scale
    return (is_near & (first_part[:, None] == first_part[:, :, None])).tril(-1).any(2)


def _connected(is_joined: Bool[Tensor, "*batch K K"]) -> Float[Tensor, "*batch K K"]:
    """1 for the pairs that a chain of joins connects. Each squaring doubles the length of the chains that are known."""
    count = is_joined.shape[-1]
    reaches = (is_joined | torch.eye(count, device=is_joined.device, dtype=torch.bool)).float()
    for _ in range((count - 1).bit_length()):
        reaches = (reaches @ reaches).clamp(max=1)
    return reaches


def mean_colour(parts: PartGaussians) -> Float[Tensor, "B K 3"]:
    """Of each part."""
    return (parts.colour_logit.sigmoid() * parts.body.log_density[:, None].softmax(-1)).sum(-1).mT


def without_brightness(colour: Tensor, axis: int) -> Tensor:
    """Colours whose brightness is discounted."""
    return colour * (colour.square().sum(axis, keepdim=True) + 1e-8).pow(-BRIGHTNESS_DISCOUNT / 2)


def _layout(body: Ellipsoids) -> tuple[Float[Tensor, "B K K"], Float[Tensor, "B K K"], Float[Tensor, "B K K"]]:
    """Three lengths for each pair of parts.

    The gap between them is along the line between their centres, and is negative if they overlap. The others are of
    their outlines as seen from above: their mean radius, and how far they lie from each other on average.
    """
    centre = body.centre.mT
    towards = nn.functional.normalize(centre[:, None] - centre[:, :, None], dim=-1)  # from the row to the column
    compass = sector_directions(centre.device).expand(*centre.shape[:2], -1, -1)
    farthest, outline = _reach(body, torch.cat([towards, compass], 2)).split([centre.shape[1], SECTORS], 2)
    radius = outline.mean(2, keepdim=True)  # Opposite directions cancel the part's position.
    return -(farthest + farthest.mT), (radius + radius.mT) / 2, (outline[:, :, None] - outline[:, None]).abs().mean(3)


def _reach(body: Ellipsoids, directions: Float[Tensor, "B K D 3"]) -> Float[Tensor, "B K D"]:
    """How far from the origin each part's surface reaches along some unit directions."""
    along = torch.einsum("bkjc,bcakg->bkjag", directions, body.affine)  # (B, K, D, mean and axes, G)
    log_density = body.log_density[:, :, None]
    spread = along[:, :, :, 1:].square().sum(3).sqrt()
    reach = along[:, :, :, 0] + surface_radius(log_density).clamp(min=1) * spread
    is_faint = log_density < log_density.amax(-1, keepdim=True) - 2
    return reach.masked_fill(is_faint, -torch.inf).amax(-1)


def _differences(columns: Float[Tensor, "B K 3"], rows: Float[Tensor, "B K 3"]) -> Float[Tensor, "B K K"]:
    return (columns[:, None] - rows[:, :, None]).norm(dim=-1)
