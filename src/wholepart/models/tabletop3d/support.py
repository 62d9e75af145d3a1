"""Finds the support plane of a normalised capture among the planes of its depth."""

import math

from wholepart.geometry.planes import Plane, dominant_planes
from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.normalisation import middle_weight

NO_SUPPORT = (
    "no support plane was found: {}. The objects must stand on a table or floor that shows in the views; "
    "if they do, check the poses and intrinsics, or give the plane as the support"
)

# Lengths are in the normalised frame.
TOLERANCE = 0.013
LEAST_SHARE = 0.12  # of the points near the middles of the views, that lie on the support
DEPTH_POINTS, DEPTH_VIEWS = 6000, 6


def plane_in_depth(capture: Capture) -> Plane | None:
    """The plane that the objects stand on, if any. It need not be the largest: a floor or a wall may show more."""
    views = capture[capture.views_with_depth[:DEPTH_VIEWS]]
    views = views.shrunk(math.sqrt(DEPTH_POINTS / len(views) / math.prod(views.cameras.size)))
    assert views.depth is not None
    points = views.cameras.unproject(views.depth)
    is_known = views.depth > 0
    # Pixels without depth count in the whole, so that the tops of objects do not pass for a table that has none.
    weight = middle_weight(views.cameras.size, points.device) / (1 + is_known * (points.norm(dim=-1) / 1.5) ** 4)
    weight = (weight * is_known).flatten() / weight.sum()
    points = points.view(-1, 3)
    eyes = views.cameras.eyes

    def merit(plane: Plane) -> float:
        height = plane.height(points)
        is_on = height.abs() < 1.5 * TOLERANCE
        # The face of a box has the table just behind it. A table has the floor far below, and that little near it.
        just_below = weight[(height < -4 * TOLERANCE) & (height > -0.6)].sum()
        facing_up = 0.25 + 0.75 * ((plane.normal[2] - 0.3) / 0.4).clamp(0, 1)
        near_the_origin = 1 / (1 + (plane.offset / 0.5) ** 4)
        is_under_cameras = (plane.height(eyes) > 0.1).float().mean()
        return float((weight[is_on].sum() - 0.5 * just_below) * facing_up * near_the_origin * is_under_cameras)

    planes = dominant_planes(points, weight, eyes.mean(0), TOLERANCE, 4)
    best = max(planes, key=merit, default=None)
    if best is None or merit(best) <= 0 or weight[best.height(points).abs() < 1.5 * TOLERANCE].sum() < LEAST_SHARE:
        return None
    return best.refitted(points, weight, 1.5 * TOLERANCE)
