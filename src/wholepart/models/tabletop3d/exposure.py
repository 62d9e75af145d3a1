"""Evens out the exposure and white balance that a camera chose anew for each photo."""

from dataclasses import replace

import torch

from wholepart.geometry.planes import Plane
from wholepart.geometry.similarity import level_axes
from wholepart.models.tabletop3d.capture import Capture

REACH, SAMPLES = 0.7, 32  # half the width of the patch of the support that is compared, and the points along it
BLACK = 0.03  # is added to colours, so that noise in the dark does not count
NEGLIGIBLE = 0.03  # a change in the log of a colour, such as a table's gloss makes between views


def equalised(capture: Capture, support: Plane) -> Capture:
    """With each photo scaled so that it shows the support as the others usually do. Medians ignore the objects."""
    line = torch.linspace(-REACH, REACH, SAMPLES, device=support.normal.device)
    axes = level_axes(support.normal, support.normal.new_tensor([1, 0, 0]))
    points = support.offset * support.normal + torch.cartesian_prod(line, line) @ axes[:, :2].T
    projection = capture.cameras.project(points)
    is_seen = projection.in_view
    if capture.usable is not None:
        is_seen = is_seen & (projection.sample(capture.usable[:, None].float())[:, 0] > 0.99)
    is_shared = is_seen & (is_seen.sum(0) > 1)
    log_colour = (projection.sample(capture.image) + BLACK).log().masked_fill(~is_shared[:, None], torch.nan)
    excess = (log_colour - log_colour.nanquantile(0.5, 0)).nanmedian(2).values.nan_to_num()  # (V, 3)
    excess = excess - excess.clamp(-NEGLIGIBLE, NEGLIGIBLE)
    if not excess.any():
        return capture
    return replace(capture, image=(capture.image * (-excess).exp()[..., None, None]).clamp(max=1))
