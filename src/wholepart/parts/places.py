"""The places where objects are found. The global latent is a map with `CELL` numbers for each of them.

The first of these numbers, the heat, is high where an object's centre is near. Positions are in a world whose unit
is half the longer side of an image, measured at the world's origin.
"""

import torch
from torch import Tensor, nn

CELL = 8
APART = 1.4  # two peaks are at least this far apart, in usual radii


class Places(nn.Module):
    anchors: Tensor
    """(N, 3)."""
    radius: Tensor
    """The usual radius of an object."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.register_buffer("anchors", torch.rand(count, 3) - 0.5)
        self.register_buffer("radius", torch.tensor(0.15))

    def spread(self, points: Tensor, weight: Tensor, radius: Tensor) -> None:
        """Sets the usual radius, and spreads the anchors over weighted points (M, 3) by k-means."""
        self.radius.copy_(radius.clamp(0.05, 0.5))
        cloud = points[torch.multinomial(weight + 1e-12, 32 * len(self.anchors), replacement=True)]
        cloud = cloud + 0.25 * self.radius * torch.randn_like(cloud)
        anchors = cloud[: len(self.anchors)]
        for _ in range(15):
            nearest = torch.cdist(cloud, anchors).argmin(1)
            anchors = anchors.index_add(0, nearest, cloud) / (nearest.bincount(minlength=len(anchors))[:, None] + 1)
        self.anchors.copy_(anchors)

    @torch.no_grad()
    def peaks(self, heat: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The hottest places (B, K) of heat (B, N), each apart from the hotter ones.

        Also gives their distances to every anchor (B, K, N), in usual radii.
        """
        distance, picks = torch.cdist(self.anchors, self.anchors) / self.radius, []
        for _ in range(count):
            picks.append(heat.argmax(1))
            heat = heat.add(distance[picks[-1]] < APART, alpha=-100)
        peak = torch.stack(picks, 1)
        return peak, distance[peak]


def noise_with_peaks(peak: Tensor, places: int) -> Tensor:
    """Maps (B, N * CELL) drawn from N(0, I), whose heat is rearranged to be highest at `peak` (B, K), in that order.

    Inferred maps are smooth and N(0, I) is not, so a prior that is to invent scenes must also learn from these.
    """
    noise = torch.randn(len(peak), places * CELL, device=peak.device)
    heat, ranks = noise[:, ::CELL], torch.linspace(3, 2, peak.shape[1], device=peak.device)
    priority = torch.rand_like(heat).scatter_reduce(1, peak, ranks.expand_as(peak), "amax")
    heat.scatter_(1, priority.argsort(1), heat.sort(1).values)
    return noise
