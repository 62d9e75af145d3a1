"""A curriculum of viewpoints: training begins with two neighbouring views, and widens to all.

An object that is on the left from one side of a ring is on the right from the other. Over the whole ring, a decoder
that does not yet use the viewpoint therefore gains nothing from a slot's position, and one that does not use the
position gains nothing from the viewpoint. From one side, the position is learned first, and then how it turns.
"""

import copy

import torch

from wholepart.models.rig import Rig
from wholepart.views import Views

FIRST_VIEWS = 2  # one to observe, and one to query
CANDIDATE_VIEWS = 16  # of a scene are read in each step, to choose from
LATEST_END = 0.5  # as a share of the stage. Under a short budget the curriculum is shortened to this.


def neighbouring_views(views: Views, rig: Rig, reach: float) -> Views:
    """Those of a batch that are nearest to the rig's first viewpoint, in their order. At a `reach` of 1, all."""
    count = FIRST_VIEWS + int(reach * max(0, views.num_views - FIRST_VIEWS))
    if count >= views.num_views:
        return views
    viewpoint = rig.viewpoint(views.cameras)
    distance = (viewpoint - viewpoint.new_tensor(rig.remembered["viewpoint"][0])).norm(dim=-1)  # (B, V)
    nearest = distance.masked_fill(~views.valid, torch.inf).topk(count, largest=False).indices.sort().values
    scene = torch.arange(len(nearest), device=nearest.device)[:, None]
    chosen = copy.copy(views)
    chosen.all_cameras = None  # They have other views than these, so `nearest` does not index them.
    return chosen.map(lambda tensor: tensor[scene, nearest])
