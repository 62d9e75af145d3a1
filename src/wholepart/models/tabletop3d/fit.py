"""How well a scene explains its views: their silhouettes, as the image network sees them, and their depth."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import grid_sample

from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.locating import Look
from wholepart.scene import Cause, Fit
from wholepart.scene3d.table import plane_hits

MISFIT_LIMIT = 0.35
SPECKS = 0.01  # of the judged pixels. Disagreement on so few does not fail an empty table.
TABLE_TOLERANCE = 0.02  # as a share of the depth


def measure_fit(
    cover: Float[Tensor, "V 1 H W"],
    foreground: Float[Tensor, "V 1 H W"],
    is_judged: Float[Tensor, "V 1 H W"],
    look: Look,
    capture: Capture,
    *,
    is_lens_wrong: bool,
) -> Fit:
    """The error is the greater of two shares. `capture` is in the grid's frame.

    One is the share of the objects' pixels on which the scene's silhouettes and the image network's disagree. That
    network takes some of the room for objects, so it is heard only on the table and on the scene's objects. The other
    is the share of the bare table's pixels whose sensed depth is not the table's. With a wrong lens the error is 1.
    """
    volume = look.volume
    places, table_depth = plane_hits(capture.cameras)
    support = volume.support_logit.T.expand(len(capture), 1, -1, -1)
    is_table = grid_sample(support, places * 2 / places.new_tensor(volume.grid.shape[:2]), align_corners=False) > 0
    is_heard = (is_judged > 0) & (is_table | (cover > 0.5))
    is_drawn = is_heard & (cover > 0.5)
    is_seen = is_heard & (foreground > 0.5)
    is_bare = (is_heard & ~is_drawn & ~is_seen)[:, 0]
    if look.placement.region is not None:  # Objects outside it are left out on purpose.
        is_seen &= is_drawn | look.in_region(capture)
    error = _share(is_drawn ^ is_seen, is_drawn | is_seen, SPECKS * float(is_heard.sum()))
    if capture.depth is not None:
        is_bare &= capture.depth > 0
        is_off = (capture.depth - table_depth).abs() > TABLE_TOLERANCE * table_depth
        error = error.maximum(_share(is_off & is_bare, is_bare, 1.0))
    if is_lens_wrong or not is_heard.any():
        error = torch.ones_like(error)
    cause = torch.tensor(Cause.LENS if is_lens_wrong else Cause.UNKNOWN, device=error.device)
    return Fit(error, torch.full_like(error, MISFIT_LIMIT), cause)


def _share(part: Bool[Tensor, "..."], whole: Bool[Tensor, "..."], slack: float) -> Float[Tensor, ""]:
    return part.sum() / (whole.sum() + slack)
