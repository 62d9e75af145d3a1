"""Tells a wrong focal length from photos alone, by the table's agreeing far better with another.

Silhouettes cannot tell: with cameras round the objects, a wrong focal length mostly changes their size.
"""

from dataclasses import replace

import torch

from wholepart.geometry.planes import Plane
from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.locating import LIKELY, PROMISING, Look
from wholepart.models.tabletop3d.support_search import PlaneSearch

FACTORS = [2 ** (step / 7) for step in range(-7, 8) if step]
GAIN = 2.0  # in agreement, that another focal length must bring


def has_wrong_lens(capture: Capture, look: Look) -> bool:
    """Of a normalised capture and its last look. A table with no pattern passes with any lens."""
    from_grid = look.placement.from_grid
    support = Plane.through(from_grid[:3, 3], from_grid[:3, 2])
    search = PlaneSearch(capture)
    search = search.without(look.object_mask(search.views))
    as_given = search.polished(support)[1]
    if as_given >= PROMISING:
        return False

    def agreement(factor: float) -> float:
        cameras = search.views.cameras
        intrinsics = cameras.intrinsics * torch.tensor([factor, factor, 1, 1]).to(cameras.intrinsics)
        return PlaneSearch(replace(search.views, cameras=replace(cameras, intrinsics=intrinsics))).near(search.up)[1]

    return any(agreement(factor) > max(LIKELY, GAIN * as_given) for factor in FACTORS)
