"""Anchors: the 3D points at which objects are looked for. An anchor map has `ANCHOR_CHANNELS` numbers for each.

The first of these numbers is the centre heatmap, which is high where an object's centre is near. Positions are in a
world whose unit is half the longer side of an image, measured at the world's origin. `welis` has this map as its
global latent.
"""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from wholepart.geometry.clustering import k_means
from wholepart.geometry.nms import non_maximum_suppression

ANCHOR_CHANNELS = 8
NMS_RADIUS = 1.4  # Two peaks are at least this many object scales apart.
SCALE_RANGE = (0.05, 0.5)  # of the object scale
SAMPLES_PER_ANCHOR = 32
K_MEANS_ROUNDS = 15


def heatmap_of(latent: Float[Tensor, "*batch G"]) -> Float[Tensor, "*batch N"]:
    """The first of each anchor's numbers."""
    return latent[..., ::ANCHOR_CHANNELS]


class Anchors(nn.Module):
    points: Float[Tensor, "N 3"]
    object_scale: Float[Tensor, ""]
    """The usual radius of an object."""

    def __init__(self, count: int, nms_radius: float = NMS_RADIUS) -> None:
        super().__init__()
        self.nms_radius = nms_radius
        self.register_buffer("points", torch.rand(count, 3) - 0.5)
        self.register_buffer("object_scale", torch.tensor(0.15))

    @property
    def scaled_points(self) -> Float[Tensor, "N 3"]:
        """In object scales, as the positions in latents are."""
        return self.points / self.object_scale

    def init_from_data(
        self, centres: Float[Tensor, "M 3"], weight: Float[Tensor, " M"], object_scale: Float[Tensor, ""]
    ) -> None:
        """Sets the object scale, and spreads the anchors over some weighted centres of objects."""
        self.object_scale.copy_(object_scale.clamp(*SCALE_RANGE))
        cloud = centres[torch.multinomial(weight + 1e-12, SAMPLES_PER_ANCHOR * len(self.points), replacement=True)]
        cloud = cloud + 0.25 * self.object_scale * torch.randn_like(cloud)
        self.points.copy_(k_means(cloud, cloud[: len(self.points)], K_MEANS_ROUNDS)[0])

    def peaks(self, heatmap: Float[Tensor, "B N"], count: int) -> Int[Tensor, "B K"]:
        """The anchors at the highest peaks, the highest first."""
        return non_maximum_suppression(heatmap, self.points, self.nms_radius * self.object_scale, count)[0]


def noise_with_peaks(peak: Int[Tensor, "B K"], anchors: int) -> Float[Tensor, "B G"]:
    """Global latents sampled from N(0, I), whose heatmap is rearranged to be highest at `peak`, in that order.

    Inferred heatmaps are smooth and N(0, I) is not, so a prior that is to sample scenes must also learn from these.
    """
    noise = torch.randn(len(peak), anchors * ANCHOR_CHANNELS, device=peak.device)
    heatmap = heatmap_of(noise)
    ranks = torch.linspace(3, 2, peak.shape[1], device=peak.device)  # all above the other anchors' random ones
    priority = torch.rand_like(heatmap).scatter_reduce(1, peak, ranks.expand_as(peak), "amax")
    heatmap.scatter_(1, priority.argsort(1), heatmap.sort(1).values)
    return noise
