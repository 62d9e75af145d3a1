"""Cuts the occupied voxels into pieces, so many that one seldom spans two objects."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Int
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor

from wholepart.models.tabletop3d.grid import cell_numbers
from wholepart.models.tabletop3d.volume_network import HIGHEST_AFFINITY, Field, Volume

OCCUPIED = 0.3
SEEDS = 700
MOST_PIECES = 300
SURELY_SAME = 2.5  # the mean affinity logit, down to which seeds are joined into pieces
DISTANCE_COST = 0.5  # of the affinity logit for each voxel between a point and a seed


@dataclass(frozen=True)
class Pieces:
    """An oversegmentation of the N occupied voxels."""

    voxels: Int[Tensor, " N"]
    """Their indices in the flattened grid."""
    field: Field
    piece: Int[Tensor, " N"]
    seeds: Int[Tensor, " Q"]
    """Some of the N, spread evenly, that stand for their neighbours."""

    @property
    def count(self) -> int:
        return int(self.piece.max()) + 1 if len(self.piece) else 0


def nearest_seed(points: Field, seeds: Field) -> Int[Tensor, " P"]:
    """For each point, the seed near it that most likely belongs to the same object."""
    chunks = [
        (some.affinity_logits(seeds) - DISTANCE_COST * torch.cdist(some.points, seeds.points)).argmax(1)
        for some in map(Field, points.points.split(512), points.values.split(512), strict=True)
    ]
    return torch.cat(chunks)


@torch.no_grad()
def oversegment(volume: Volume, most: int = MOST_PIECES) -> Pieces:
    whole = volume.field
    voxels = (whole.occupancy_logit.sigmoid() > OCCUPIED).nonzero()[:, 0]
    field = whole[voxels]
    if len(voxels) < 2:
        return Pieces(voxels, field, torch.zeros_like(voxels), torch.arange(len(voxels), device=voxels.device))
    seeds = _spread_seeds(field)
    affinity = field[seeds].affinity_logits(field[seeds]).cpu().double().numpy()
    clusters = np.ones(1, int)
    if len(seeds) > 1:
        tree = linkage(squareform((HIGHEST_AFFINITY - affinity).clip(min=0), checks=False), "average")
        clusters = fcluster(tree, HIGHEST_AFFINITY - SURELY_SAME, "distance")
        if clusters.max() > most:
            clusters = fcluster(tree, most, "maxclust")
    piece = torch.from_numpy(clusters).to(voxels.device)[nearest_seed(field, field[seeds])]
    return Pieces(voxels, field, piece.unique(return_inverse=True)[1], seeds)


def _spread_seeds(field: Field) -> Int[Tensor, " Q"]:
    """The surest voxel in each cell of a coarse lattice, so that a small object has a seed as surely as a large one."""
    width = max(2.0, (2 * len(field.points) / SEEDS) ** (1 / 3))
    cell = cell_numbers(field.points / width)
    by_certainty = (field.occupancy_logit.clamp(max=2) - field.contact_logit.clamp(min=-2)).argsort(stable=True)
    rank = torch.arange(len(cell), device=cell.device)
    return by_certainty[cell.new_zeros(int(cell.max()) + 1).scatter_reduce(0, cell[by_certainty], rank, "amax")]
