"""Alpha compositing, or GMIOO's occlusion product: an object shows where it is opaque and none before it is."""

import math

import torch
from jaxtyping import Float, Shaped
from torch import Tensor
from torch.nn.functional import pad


def compositing_weights(
    alpha: Float[Tensor, "*batch K P"], depth: Float[Tensor, "*batch K"]
) -> tuple[Float[Tensor, "*batch K P"], Float[Tensor, "*batch 1 P"]]:
    """Each object's opacity times the transmittance of those in front of it, and the transmittance of all.

    Together they sum to 1. The opacities must be below 1. Of two objects at one depth, the earlier is in front.
    """
    rank = depth.argsort(dim=-1, stable=True).argsort(-1)
    # Row k marks the objects in front of object k, and a last row those in front of the background.
    is_in_front = pad(rank[..., None, :] < rank[..., None], (0, 0, 0, 1), value=True)
    # On a CPU, log1p and exp2 take a third of the time of log and exp.
    transmittance = ((is_in_front.to(alpha.dtype) / math.log(2)) @ (-alpha).log1p()).exp2_()
    to_objects, to_background = transmittance.split([alpha.shape[-2], 1], -2)
    return alpha * to_objects, to_background


def best_order(alpha: Float[Tensor, "B K P"], error: Shaped[Tensor, "B K P"]) -> Float[Tensor, "B K"]:
    """Depth ranks, from each object's opacity and its error as if nothing hid it.

    Where two overlap, the one with the lower error is in front. The next rank goes to whichever the rest hide least.
    """
    error_in_overlap = (alpha * error) @ alpha.mT
    evidence_behind = (error_in_overlap - error_in_overlap.mT).relu()  # (B, K, K): that the row is behind the column
    rank = torch.zeros_like(evidence_behind[:, 0])
    is_unranked = torch.ones_like(rank)
    for _ in range(alpha.shape[1] - 1):
        hidden = (evidence_behind @ is_unranked[..., None])[..., 0].masked_fill(is_unranked == 0, torch.inf)
        is_unranked = is_unranked.scatter(1, hidden.argmin(1, keepdim=True), 0)
        rank = rank + is_unranked
    return rank
