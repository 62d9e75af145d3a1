"""Clustering points."""

import torch
from jaxtyping import Float
from torch import Tensor


def k_means(
    points: Float[Tensor, "N D"], centres: Float[Tensor, "K D"], rounds: int
) -> tuple[Float[Tensor, "K D"], Float[Tensor, " N"]]:
    """Lloyd's algorithm from the given centres. Also gives each point's distance from its centre in the last round.

    A centre counts as one of its own points, so that it stays where it is if its cluster is empty.
    """
    for _ in range(rounds):
        distance, nearest = torch.cdist(points, centres).min(1)
        centres = centres.index_add(0, nearest, points) / (nearest.bincount(minlength=len(centres))[:, None] + 1)
    return centres, distance
