"""Picking the peaks of a score: the highest, then the highest of what that one leaves, and so on."""

from collections.abc import Callable, Iterator

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

SUPPRESSION = 100  # is taken off a score for each earlier peak near it, so that it comes last but keeps its order


def greedy_peaks(
    evidence: Float[Tensor, "B N"],
    count: int,
    suppress: Callable[[Tensor, Tensor], Tensor],
    score: Callable[[Tensor], Tensor] = lambda evidence: evidence,
) -> Iterator[tuple[Int[Tensor, " B"], Float[Tensor, "B N"]]]:
    """Yields `count` times the candidate with the highest `score`, and the evidence that was left when it was picked.

    `suppress` takes the evidence and a pick, and gives what is left once that pick has explained its share.
    """
    for remaining in reversed(range(count)):
        pick = score(evidence).argmax(1)
        yield pick, evidence
        if remaining:
            evidence = suppress(evidence, pick)


@torch.no_grad()
def non_maximum_suppression(
    score: Float[Tensor, "B N"], points: Float[Tensor, "*batch N D"], radius: Tensor | float, count: int
) -> tuple[Int[Tensor, "B K"], Bool[Tensor, "B K"]]:
    """The `count` best points that lie at least `radius` from every better one, the best first.

    If fewer do, suppressed points fill the last places. The second result is false for those.
    """
    points = points.expand(*score.shape, -1)
    rows = torch.arange(len(score), device=score.device)

    def suppress(left: Tensor, pick: Tensor) -> Tensor:
        return left.add((points[rows, pick, None] - points).norm(dim=-1) < radius, alpha=-SUPPRESSION)

    picks, left = (torch.stack(column, 1) for column in zip(*greedy_peaks(score, count, suppress), strict=True))
    return picks, left.take_along_dim(picks[..., None], 2)[..., 0] == score.gather(1, picks)


def highest_cell(heatmap: Float[Tensor, "B H W"]) -> tuple[Float[Tensor, " B"], Int[Tensor, "B 2"]]:
    """Each heatmap's greatest value, and its column and row."""
    value, cell = heatmap.flatten(1).max(1)
    return value, torch.stack([cell % heatmap.shape[2], cell // heatmap.shape[2]], 1)
