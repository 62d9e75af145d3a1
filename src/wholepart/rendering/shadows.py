"""The shadows that surfaces cast on a level plane: a lamp's, and the soft darkening where they hide the sky."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.images import blurred

ToMap = Callable[[Tensor], Tensor]
"""Takes places (..., 2) on the plane to (..., 2) in [-1, 1] on a square map."""

SKY_SLANTS = torch.tensor(
    [[0.0, 0], [1, 0], [-1, 0], [0, 1], [0, -1], [0.5, 0.5], [-0.5, 0.5], [0.5, -0.5], [-0.5, -0.5]]
)


def cast(
    points: Float[Tensor, "P 3"], slants: Float[Tensor, "L 2"], to_map: ToMap, side: int
) -> Float[Tensor, "L side side"]:
    """1 where a point's shadow falls, for each of L distant lights.

    A light's slant is how far a shadow moves for each unit of the point's height. The points must be dense enough to
    leave no gaps between the map's cells.
    """
    place = to_map(points[:, :2] + slants[:, None] * points[:, 2:].clamp(min=0))
    column, row = ((place + 1) * (side / 2)).long().clamp(0, side - 1).unbind(-1)
    return points.new_zeros(len(slants), side * side).scatter_(1, row * side + column, 1).view(-1, side, side)


def shadow_maps(
    points: Float[Tensor, "P 3"], slant: Float[Tensor, " 2"], softness: float, to_map: ToMap, side: int
) -> Float[Tensor, "2 side side"]:
    """How much of the lamp, and of the sky, the points hide from each cell. `softness` is a width in cells."""
    hidden = cast(points, torch.cat([slant[None], SKY_SLANTS.to(slant)]), to_map, side)
    return torch.stack([blurred(hidden[0], softness), blurred(hidden[1:].mean(0), side / 80)])
