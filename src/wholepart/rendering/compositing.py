"""GMIOO's occlusion product: an object shows where it is opaque and nothing in front of it is."""

import math

import torch
from torch import Tensor


def occlude(alpha: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
    """Each object's visible share (..., K, P) and the background's (..., 1, P); together they sum to 1.

    Takes opacities (..., K, P) below 1, and depths (..., K). Of two at one depth, the earlier is in front.
    """
    rank = depth.argsort(dim=-1, stable=True).argsort(-1)
    in_front = torch.nn.functional.pad(rank[..., None, :] < rank[..., None], (0, 0, 0, 1), value=True)
    # On a CPU, log1p and exp2 take a third of the time of log and exp.
    own, rest = ((in_front.to(alpha.dtype) / math.log(2)) @ (-alpha).log1p()).exp2_().split([alpha.shape[-2], 1], -2)
    return alpha * own, rest


def best_order(alpha: Tensor, error: Tensor) -> Tensor:
    """Depth ranks (B, K), from each object's opacity and its error as if nothing hid it, both (B, K, P).

    Where two overlap, the one with the lower error is in front. The next rank goes to whichever the rest hide least.
    """
    shared = (alpha * error) @ alpha.mT
    behind = (shared - shared.mT).relu()
    rank, left = torch.zeros_like(behind[:, 0]), torch.ones_like(behind[:, 0])
    for _ in range(alpha.shape[1] - 1):
        hidden = (behind @ left[..., None])[..., 0].masked_fill(left == 0, torch.inf)
        left = left.scatter(1, hidden.argmin(1, keepdim=True), 0)
        rank = rank + left
    return rank
