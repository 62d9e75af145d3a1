"""Groups the occupied voxels into objects. There is no limit to their number."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from torch import Tensor

from wholepart.models.tabletop3d.volume_network import Field, Volume

OCCUPIED = 0.3
SEEDS = 700
SURELY_SAME = 1.5  # the mean affinity logit, down to which seeds are joined into pieces
DISTANCE_COST = 0.5  # of the affinity logit for each voxel between a point and a seed


@dataclass(frozen=True)
class Pieces:
    """An oversegmentation of the N occupied voxels: a piece seldom spans two objects."""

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
        for some in map(Field, points.points.split(512), points.values.split(512))
    ]
    return torch.cat(chunks)


def oversegment(volume: Volume) -> Pieces:
    whole = volume.field
    voxels = (whole.occupancy_logit.sigmoid() > OCCUPIED).nonzero()[:, 0]
    field = whole[voxels]
    if len(voxels) < 2:
        return Pieces(voxels, field, torch.zeros_like(voxels), torch.arange(len(voxels), device=voxels.device))
    seeds = _spread_seeds(field)
    affinity = field[seeds].affinity_logits(field[seeds]).cpu().double().numpy()
    clusters = np.ones(1, int)
    if len(seeds) > 1:
        tree = linkage(squareform((6 - affinity).clip(min=0), checks=False), "average")
        clusters = fcluster(tree, 6 - SURELY_SAME, "distance")
    piece = torch.from_numpy(clusters).to(voxels.device)[nearest_seed(field, field[seeds])]
    return Pieces(voxels, field, piece.unique(return_inverse=True)[1], seeds)


def _spread_seeds(field: Field) -> Int[Tensor, " Q"]:
    """The surest voxel in each cell of a coarse lattice, so that a small object has a seed as surely as a large one."""
    width = max(2.0, (2 * len(field.points) / SEEDS) ** (1 / 3))
    cell = ((field.points / width).floor().long() @ torch.tensor([1 << 24, 1 << 12, 1], device=field.points.device))
    cell = cell.unique(return_inverse=True)[1]
    by_certainty = (field.occupancy_logit.clamp(max=2) - field.contact_logit.clamp(min=-2)).argsort(stable=True)
    rank = torch.arange(len(cell), device=cell.device)
    return by_certainty[cell.new_zeros(int(cell.max()) + 1).scatter_reduce(0, cell[by_certainty], rank, "amax")]


@dataclass(frozen=True)
class Objects:
    """K objects in a grid."""

    label: Int[Tensor, "X Y Z"]
    """0 for no object, and k + 1 for object k."""
    presence: Float[Tensor, " K"]
    seeds: Field
    seed_label: Int[Tensor, " Q"]


JOIN = 0.5
LEAST = 10


def group(volume: Volume) -> Objects:
    pieces = oversegment(volume)
    n = pieces.count
    seeds, sp = pieces.field[pieces.seeds], pieces.piece[pieces.seeds]
    label = torch.zeros(volume.grid.shape, dtype=torch.long)
    if not n:
        return Objects(label, torch.zeros(0), seeds, sp)
    near = 1 / (1 + (torch.cdist(seeds.points, seeds.points) / 4) ** 4)
    hot = torch.nn.functional.one_hot(sp, n).float()
    W = (hot.T @ near @ hot).numpy()
    S = (hot.T @ (near * seeds.affinity_logits(seeds).sigmoid()) @ hot).numpy()
    leader = np.arange(n)
    while True:
        M = S / (W + 0.02)
        np.fill_diagonal(M, 0)
        if M.max() < JOIN:
            break
        i, j = divmod(int(M.argmax()), n)
        leader[leader == j] = i
        for T in (W, S):
            T[i] += T[j]; T[:, i] += T[:, j]; T[j] = T[:, j] = 0
    obj = torch.from_numpy(leader)[pieces.piece]
    p = pieces.field.occupancy_logit.sigmoid()
    mass = torch.zeros(n).index_add(0, obj, p * (p > 0.6))
    rad = torch.zeros(n).index_add(0, obj, p * pieces.field.radius) / (torch.zeros(n).index_add(0, obj, p) + 1e-6)
    keep = mass > (0.25 * rad**3).clamp(min=LEAST)
    number = keep.cumsum(0) * keep
    vl = number[obj]
    if keep.any():
        good = pieces.seeds[vl[pieces.seeds] > 0]
        lost = (vl == 0).nonzero()[:, 0]
        if len(lost):
            s = good[nearest_seed(pieces.field[lost], pieces.field[good])]
            vl[lost] = vl[s] * ((pieces.field.points[lost] - pieces.field.points[s]).norm(dim=1) < 4)
    label.view(-1)[pieces.voxels] = vl
    good = pieces.seeds[vl[pieces.seeds] > 0]
    return Objects(label, torch.ones(int(keep.sum())), pieces.field[good], vl[good])
