"""The bilateral filter (Tomasi and Manduchi, 1998), which smooths a region and keeps its outline sharp."""

from collections.abc import Iterator
from itertools import product

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

MOST_SQUARED_DISTANCE = 60  # No `trust` makes up for that. It keeps exp off its slow path.


def neighbours(maps: Float[Tensor, "B C H W"], radius: int) -> Iterator[Tensor]:
    """The maps, shifted to each place of a square window. The border's pixels are repeated outwards."""
    rows, columns = maps.shape[2:]
    padded = pad(maps, (radius,) * 4, mode="replicate")
    for top, left in product(range(2 * radius + 1), repeat=2):
        yield padded[..., top : top + rows, left : left + columns]


def bilateral(
    image: Float[Tensor, "B 3 H W"],
    guide: Float[Tensor, "B 3 H W"],
    radius: int,
    trust: Float[Tensor, "B 1 H W"] | None = None,
) -> Float[Tensor, "B 3 H W"]:
    """At each pixel, the mean of those round it whose `guide` is within about 1 of its own, weighted by `trust`."""
    weights = torch.zeros_like(image[:, :1])
    total = torch.zeros_like(image)
    maps = image, guide, torch.ones_like(weights) if trust is None else trust
    for colour, other_guide, other_trust in zip(*(neighbours(one, radius) for one in maps), strict=True):
        squared_distance = (other_guide - guide).square().sum(1, keepdim=True)
        weight = other_trust * (-0.5 * squared_distance.clamp(max=MOST_SQUARED_DISTANCE)).exp()
        total = total.addcmul(weight, colour)
        weights = weights + weight
    return total / weights
