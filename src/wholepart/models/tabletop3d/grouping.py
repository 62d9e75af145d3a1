"""Joins the pieces into objects, and drops those that are not real. There is no limit of slots."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from wholepart.models.tabletop3d.grouping_network import GroupingNetwork, Verdicts
from wholepart.models.tabletop3d.pieces import oversegment
from wholepart.models.tabletop3d.volume_network import Field, Volume
from wholepart.scene3d.scene import MAX_OBJECTS

JOINED = 0.52  # the mean probability of being one object, down to which two groups of pieces are joined
REAL = 0.5
REAL_PIECE = 0.3  # A less real piece is no part of the object beside it.
LEAST_VOXELS = 12.0  # The smallest object, with its margin, fills about so many.
LEAST_FILL = 0.3  # of the cube of the radius that an object's voxels predict. Less is a crumb of something else.


@dataclass(frozen=True)
class Objects:
    """K objects in a grid, the largest first."""

    label: Int[Tensor, "X Y Z"]
    """0 for no object, and k + 1 for object k."""
    presence: Float[Tensor, " K"]
    latent: Float[Tensor, "K C"]
    """The mean of the volume network's features in each."""
    seeds: Field
    seed_label: Int[Tensor, " Q"]


def group(network: GroupingNetwork, volume: Volume, is_wanted: Callable[[Tensor], Tensor]) -> Objects:
    """`is_wanted` says of centres (n, 3) whether objects there are to be kept."""
    pieces = oversegment(volume)
    verdicts = network(volume, pieces)
    leader = _average_linkage(verdicts, pieces.piece.bincount(minlength=pieces.count))[pieces.piece]  # (N,)

    occupancy = pieces.field.occupancy_logit.sigmoid()
    features = volume.features.movedim(0, -1).flatten(0, 2)[pieces.voxels]
    realness = verdicts.real_logit.sigmoid()[pieces.piece, None]
    values = torch.cat([realness, pieces.field.radius[:, None], pieces.field.points, features], 1)
    size = occupancy.new_zeros(pieces.count).index_add(0, leader, occupancy)
    sums = values.new_zeros(pieces.count, values.shape[1]).index_add(0, leader, occupancy[:, None] * values)
    means = sums / size[:, None].clamp(min=1e-6)
    realness, radius, centre, latent = means[:, 0], means[:, 1], means[:, 2:5], means[:, 5:]
    is_object = (realness > REAL) & (size > (LEAST_FILL * radius**3).clamp(min=LEAST_VOXELS)) & is_wanted(centre)
    kept = (size * is_object).argsort(descending=True, stable=True)[: min(int(is_object.sum()), MAX_OBJECTS)]

    number = leader.new_zeros(pieces.count)
    number[kept] = torch.arange(1, len(kept) + 1, device=kept.device)
    label = leader.new_zeros(volume.grid.shape)
    label.view(-1)[pieces.voxels] = number[leader]
    seeds = pieces.seeds[number[leader[pieces.seeds]] > 0]
    return Objects(label, realness[kept].clamp(0.501, 1), latent[kept], pieces.field[seeds], number[leader[seeds]])


def _average_linkage(verdicts: Verdicts, size: Int[Tensor, " n"]) -> Int[Tensor, " n"]:
    """For each piece, one piece of its group. Near pairs of large, real pieces have most say."""
    realness = verdicts.real_logit.sigmoid()
    say = (size / 40).clamp(max=4).sqrt() * realness * (realness > REAL_PIECE)
    weight = (say[:, None] * say * (verdicts.nearness + 0.01)).double().cpu().numpy()
    support = weight * verdicts.same_logit.sigmoid().cpu().numpy()
    leader = np.arange(len(size))
    while len(leader):
        mean = support / (weight + 1e-12)
        np.fill_diagonal(mean, 0)
        kept, absorbed = divmod(int(mean.argmax()), len(leader))
        if mean[kept, absorbed] < JOINED:
            break
        leader[leader == absorbed] = kept
        for table in (weight, support):
            table[kept] += table[absorbed]
            table[:, kept] += table[:, absorbed]
            table[absorbed] = table[:, absorbed] = 0
    return torch.from_numpy(leader).to(size.device)
