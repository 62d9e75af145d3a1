"""The fourth network: a graph network over the pieces, which says which are real and which belong together."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.functional import one_hot, silu

from wholepart.models.tabletop3d.pieces import Pieces
from wholepart.models.tabletop3d.unet import initialise
from wholepart.models.tabletop3d.volume_network import Field, Volume

LAYERS, HEADS = 3, 4
PIECE_MEASURES, PAIR_MEASURES = 19, 21
NEAR = 5.0  # voxels between two pieces' seeds, at which the pieces are half as near as touching ones


@dataclass(frozen=True)
class Verdicts:
    """On n pieces."""

    real_logit: Float[Tensor, " n"]
    """Of a piece's being part of an object at all."""
    same_logit: Float[Tensor, "n n"]
    nearness: Float[Tensor, "n n"]
    """1 for pieces that touch, falling to 0 with the gap between them."""


class _Layer(nn.Module):
    """Pairs are updated from their two pieces, and then each piece attends to its pairs."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.to_pairs = nn.Linear(width, 2 * width)
        self.pair_hidden = nn.Linear(width, width)
        self.pair_update = nn.Linear(width, width + HEADS)
        self.piece_update = nn.Sequential(nn.Linear(2 * width, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, pieces: Tensor, pairs: Tensor, attention_bias: Tensor) -> tuple[Tensor, Tensor]:
        """Takes and gives pieces (n, width) and pairs (n, n, width)."""
        own, other = self.to_pairs(nn.functional.rms_norm(pieces, pieces.shape[1:])).chunk(2, 1)
        hidden = silu(self.pair_hidden(pairs) + own[:, None] + other)
        change, logits = self.pair_update(hidden).split([hidden.shape[2], HEADS], 2)
        attention = (logits + attention_bias[..., None]).softmax(1)
        messages = (attention[..., None] * hidden.unflatten(2, (HEADS, -1))).sum(1).flatten(1)
        return pieces + self.piece_update(torch.cat([pieces, messages], 1)), pairs + change


class GroupingNetwork(nn.Module):
    def __init__(self, volume_width: int, width: int) -> None:
        super().__init__()
        width = HEADS * -(-width // HEADS)
        self.from_piece = nn.Linear(4 * volume_width + PIECE_MEASURES, width)
        self.from_pair = nn.Linear(2 * volume_width + PAIR_MEASURES, width)
        self.layers = nn.ModuleList(_Layer(width) for _ in range(LAYERS))
        self.real_head = nn.Linear(width, 1)
        self.same_head = nn.Linear(width, 1)
        initialise(self, 0.5)

    def forward(self, volume: Volume, pieces: Pieces) -> Verdicts:
        count = pieces.count
        if not count:
            nothing = volume.values.new_zeros(0, 0)
            return Verdicts(nothing.sum(0), nothing, nothing)
        features = volume.features.movedim(0, -1).flatten(0, 2).index_select(0, pieces.voxels)  # (N, C)
        members = one_hot(pieces.piece, count).T.to(features.dtype)
        size = members.sum(1, keepdim=True)
        average = members / size  # (n, N)
        mean = average @ features
        greatest = mean.scatter_reduce(
            0, pieces.piece[:, None].expand_as(features), features, "amax", include_self=False
        )
        usual = Field(average @ pieces.field.points, average @ pieces.field.values)
        context = volume.grid.sample(volume.context, usual.points)
        with torch.no_grad():
            measures = _piece_measures(pieces, average, size, usual)
            pair_measures, nearness = _pair_measures(pieces, average, usual)
            piece_colours, pair_colours = _colour_measures(volume.look[:, pieces.voxels].T, members)
        interface, seams = _interfaces(volume, pieces, features)

        nodes = self.from_piece(
            torch.cat([_squashed(torch.cat([mean, greatest, context], 1)), measures, piece_colours], 1)
        )
        difference = _squashed((mean[:, None] - mean).abs())
        pairs = self.from_pair(torch.cat([interface, difference, pair_measures, pair_colours, seams], 2))
        for layer in self.layers:
            nodes, pairs = layer(nodes, pairs, (nearness + 1e-3).log())
        same_logit = self.same_head(silu(pairs))[..., 0]
        return Verdicts(self.real_head(nodes)[:, 0], same_logit + same_logit.T, nearness)


def _squashed(features: Tensor) -> Tensor:
    """The volume network's features have no fixed scale."""
    return (features / 2).asinh()


def _piece_measures(
    pieces: Pieces, average: Float[Tensor, "n N"], size: Float[Tensor, "n 1"], usual: Field
) -> Float[Tensor, "n M"]:
    """Each piece's size, shape and height, and what its voxels predict."""
    field = pieces.field
    offset = field.points - usual.points[pieces.piece]
    covariance = (average @ (offset[:, :, None] * offset[:, None]).flatten(1)).view(-1, 3, 3)
    vote_spread = average @ (field.vote - (average @ field.vote)[pieces.piece]).square().sum(1, keepdim=True)
    heights = field.points[:, 2:]
    lowest, highest = (
        size.scatter_reduce(0, pieces.piece[:, None], heights, extreme, include_self=False)
        for extreme in ("amin", "amax")
    )
    to_centre = average @ field.vote - usual.points
    radius = usual.radius[:, None]
    measures = [
        size.log() / 2 - 2,
        (torch.linalg.eigvalsh(covariance) + 0.2).log() / 2,
        (covariance[:, 2, 2:] + 0.2).log() / 2,
        (vote_spread + 0.1).log() / 2,
        (lowest / 2).tanh(),
        lowest / 10,
        highest / 10,
        radius.log() - 1.5,
        (size / radius**3).log() / 2,
        to_centre.norm(dim=1, keepdim=True) / radius,
        to_centre[:, 2:] / radius,
        average @ torch.stack([field.occupancy_logit.sigmoid(), field.contact_logit.sigmoid()], 1) * 3 - 1,
        usual.occupancy_logit[:, None] / 3,
    ]
    return torch.cat(measures, 1)


def _pair_measures(
    pieces: Pieces, average: Float[Tensor, "n N"], usual: Field
) -> tuple[Float[Tensor, "n n M"], Float[Tensor, "n n"]]:
    """How two pieces lie to each other and how well their predictions agree; and their nearness."""
    count = len(average)
    seeds = pieces.field[pieces.seeds]
    piece = pieces.piece[pieces.seeds]
    distance = torch.cdist(seeds.points, seeds.points)
    gap = torch.cdist(usual.points, usual.points).flatten()
    gap = gap.scatter_reduce(0, (piece[:, None] * count + piece).flatten(), distance.flatten(), "amin").view(
        count, count
    )
    members = one_hot(piece, count).to(distance.dtype)
    kernel = 1 / (1 + (distance / 3).square().square())
    near_affinity = members.T @ (kernel * seeds.affinity_logits(seeds).sigmoid()) @ members
    near_affinity = near_affinity / (members.T @ kernel @ members + 0.01)

    apart = usual.points - usual.points[:, None]
    votes = average @ pieces.field.vote
    votes_apart = votes - votes[:, None]
    radius = usual.radius
    nearness = 1 / (1 + (gap / NEAR).square().square())
    measures = [
        2 * nearness - 1,
        (gap + 1).log() - 2,
        3 * near_affinity - 1,
        (usual.affinity_logits(usual) / 5).tanh() * 2,
        (apart.norm(dim=2) + 1).log() - 2,
        (apart[..., :2].norm(dim=2) + 1).log() - 2,
        (apart[..., 2] / 8).tanh() * 2,
        (votes_apart.norm(dim=2) / (radius[:, None] + radius) + 0.1).log(),
        (votes_apart[..., :2].norm(dim=2) + 1).log() - 2,
        (torch.cdist(usual.embedding, usual.embedding) + 0.1).log(),
        (radius[:, None] / radius).log(),
        torch.eye(count, device=gap.device),
    ]
    return torch.stack(measures, 2), nearness


def _colour_measures(
    look: Float[Tensor, "N 5"], members: Float[Tensor, "n N"]
) -> tuple[Float[Tensor, "n 3"], Float[Tensor, "n n 5"]]:
    """How much of each piece is seen and how varied its colour is; and how two pieces' mean colours differ."""
    colour, weight = look[:, :3], look[:, 3:4].square()
    seen = members @ weight
    mean = members @ (weight * colour) / (seen + 0.1)
    variance = (members @ (weight * colour.square()) / (seen + 0.1) - mean.square()).clamp(min=0)
    brightness = mean.mean(1, keepdim=True)
    tint = mean - brightness
    spread = variance.sum(1, keepdim=True).sqrt()
    distance = torch.cdist(mean, mean)
    pairs = [
        distance.asinh(),
        (3 * torch.cdist(tint, tint)).asinh() - 1,
        (distance / (spread + spread.T + 0.2)).asinh(),
        (tint @ tint.T) / (tint.norm(dim=1)[:, None] * tint.norm(dim=1) + 0.02),
        seen.minimum(seen.T).log1p() / 2 - 1,
    ]
    return torch.cat([seen.log1p() / 2 - 1, (spread + 0.1).log(), tint.norm(dim=1, keepdim=True)], 1), torch.stack(
        pairs, 2
    )


def _interfaces(
    volume: Volume, pieces: Pieces, features: Float[Tensor, "N C"]
) -> tuple[Float[Tensor, "n n D"], Float[Tensor, "n n 2"]]:
    """Where two pieces touch: the mean features, the contact probability and the log of the area there.

    Second, the boundary that the image network draws along their visible seam, and the log of the seam's length.
    """
    count = pieces.count
    row = pieces.voxels.new_full(volume.grid.shape, -1)
    row.view(-1)[pieces.voxels] = torch.arange(len(pieces.voxels), device=row.device)
    before: list[Int[Tensor, " E"]] = []
    after: list[Int[Tensor, " E"]] = []
    for axis, side in enumerate(volume.grid.shape):
        first, second = row.narrow(axis, 0, side - 1), row.narrow(axis, 1, side - 1)
        are_occupied = (first >= 0) & (second >= 0)
        before.append(first[are_occupied])
        after.append(second[are_occupied])
    here, there = torch.cat(before + after), torch.cat(after + before)
    crosses = pieces.piece[here] != pieces.piece[there]
    here, there = here[crosses], there[crosses]
    contact = pieces.field.contact_logit.sigmoid()[here, None]
    visible, boundary = volume.look[3:, pieces.voxels[here], None]
    values = torch.cat(
        [features.index_select(0, here), 4 * contact, torch.ones_like(contact), visible * boundary, visible], 1
    )
    sums = values.new_zeros(count * count, values.shape[1]).index_add(
        0, pieces.piece[here] * count + pieces.piece[there], values
    )
    totals, contact, area, drawn, seam = sums.view(count, count, -1).split([features.shape[1], 1, 1, 1, 1], 2)
    interface = torch.cat([_squashed(totals / area.clamp(min=1)), contact / area.clamp(min=1), area.log1p() / 2], 2)
    return interface, torch.cat([2 * drawn / (seam + 1), seam.log1p() / 2], 2)
