"""Clears the volume of what does not stand on the support: the room beyond the table's edge, and specks in the air."""

from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage

from wholepart.models.tabletop3d.grid import LAYERS_BELOW, widened
from wholepart.models.tabletop3d.volume_network import Volume

SUSPECTED, SURE = 0.2, 0.9  # occupancies
FOOT_LAYERS = 3  # over the support, in which a clump of voxels counts as standing on it
EMPTY_LOGIT = -6.0


def grounded(volume: Volume) -> Volume:
    """Only a sure voxel may overhang the table, and only a clump with sure voxels may do without a foot on it."""
    occupancy = volume.values[0].sigmoid()
    is_support = volume.support_logit > 0
    is_over, is_near = (
        columns.repeat_interleave(2, 0).repeat_interleave(2, 1)[..., None]
        for columns in (is_support, widened(is_support.byte(), 2) > 0)
    )
    is_sure = occupancy > SURE
    is_suspected = occupancy > SUSPECTED
    is_candidate = is_sure | (is_suspected & is_near)

    clump, count = ndimage.label(is_candidate.cpu().numpy(), np.ones((3, 3, 3)))
    is_foot = torch.arange(occupancy.shape[2], device=occupancy.device) < LAYERS_BELOW + FOOT_LAYERS
    is_kept = np.zeros(count + 1, bool)
    is_kept[clump[(is_candidate & is_over & (is_foot | is_sure)).cpu().numpy()]] = True
    is_cleared = is_suspected & ~torch.from_numpy(is_kept[clump]).to(occupancy.device)
    return replace(
        volume, values=torch.cat([volume.values[:1].masked_fill(is_cleared, EMPTY_LOGIT), volume.values[1:]])
    )
