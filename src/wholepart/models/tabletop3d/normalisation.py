"""Finds what a capture looks at and how large that is, and refuses the captures that cannot tell.

In the normalised frame the origin is where the cameras look, and one unit is half the width of what they see there.
"""

import math

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from wholepart.errors import InputError
from wholepart.geometry.agreement import Agreement
from wholepart.geometry.similarity import inverted, level_axes, similarity
from wholepart.models.tabletop3d.capture import CONVENTION, Capture, meeting_point, spread_views
from wholepart.models.tabletop3d.depth_units import check_depth_unit
from wholepart.models.tabletop3d.upright import likely_up

LEAST_PARALLAX = 12  # degrees between the two most different views
WIDEST_USEFUL_TANGENT = 0.55  # Of a wider lens, only so much counts: users stand no nearer to the objects with it.
PARALLEL = 0.97  # the length of the mean of the cameras' axes, from which they are taken to look one way


def normalised(capture: Capture) -> tuple[Capture, Float[Tensor, "4 4"]]:
    """The capture in its normalised frame with its views in a spread order, and the transform back, in float64.

    Its poses may have any scale and be in float64, so that a far origin costs no precision.
    """
    # Until the real frame is known, one about the cameras keeps the numbers small enough for float32.
    eyes = capture.cameras.eyes.double()
    spread = float((eyes - eyes.mean(0)).norm(dim=1).max())
    rounding = 16 * torch.finfo(capture.cameras.pose.dtype).eps * float(eyes.abs().max())
    size = spread if capture.depth is None else float(capture.depth[:, ::4, ::4].mean())
    rough = similarity(torch.eye(3).to(eyes), size or 1.0, eyes.mean(0))
    capture = capture.transformed(inverted(rough))

    if capture.depth is None:
        centre = _centre_of_photos(capture, stands_still=spread <= rounding)
    else:
        check_depth_unit(capture[capture.views_with_depth])
        centre = _centre_of_depth(capture)
    has_depth = set(capture.views_with_depth)
    order = spread_views(capture.cameras, centre, len(capture))
    capture = capture[sorted(order, key=lambda view: view not in has_depth)]

    cameras = capture.cameras
    tangent = (math.sqrt(math.prod(cameras.size) * 4 / 3) / 2 / cameras.intrinsics[:, :2].mean(1)).clamp(
        max=WIDEST_USEFUL_TANGENT
    )
    unit = float(((cameras.eyes - centre).norm(dim=1) * tangent).median())
    axes = level_axes(likely_up(cameras).double(), cameras.pose[0, :3, 0].double())
    to_rough = similarity(axes, unit, centre.double())
    return capture.transformed(inverted(to_rough)), rough @ to_rough


def _centre_of_photos(capture: Capture, *, stands_still: bool) -> Float[Tensor, " 3"]:
    cameras = capture.cameras
    if stands_still:
        raise InputError(
            "the cameras all stand in one place, so there is no parallax; move round the objects between photos, or "
            f"give depth. If they did move, the poses may be inverted. {CONVENTION}"
        )
    # Where cameras that look one way happen to converge says nothing of what they look at.
    centre = None if cameras.forward.mean(0).norm() > PARALLEL else meeting_point(cameras)
    if centre is None:
        centre = _centre_by_sweep(capture)
    if cameras.project(centre[None]).in_view.sum() < max(2, len(cameras) / 4):
        raise InputError(f"the cameras have no common view: they do not face one place. {CONVENTION}")
    direction = normalize(cameras.eyes - centre, dim=1)
    parallax = math.degrees(math.acos(float((direction @ direction.T).min().clamp(-1, 1))))
    if parallax < LEAST_PARALLAX:
        raise InputError(
            f"the photos are taken from directions only {parallax:.1f} degrees apart, so there is too little parallax; "
            "take them from different sides, or give depth"
        )
    return centre


def _centre_by_sweep(capture: Capture) -> Float[Tensor, " 3"]:
    """For cameras that all look one way: the distance ahead at which their photos agree best. They span 2 units."""
    forward = normalize(capture.cameras.forward.mean(0), dim=0)
    views = capture[spread_views(capture.cameras, 4 * forward, 6)]
    tangent = min(capture.cameras.size) / 2 / float(capture.cameras.intrinsics[:, :2].mean())
    distances = 1 / torch.linspace(0.01, 0.7, 140, device=forward.device)
    axes = level_axes(-forward, capture.cameras.pose[0, :3, 0])
    spans = tangent * distances[:, None, None] * axes[:, :2].T
    scores = Agreement(views.cameras, views.image, views.usable).scores(
        distances[:, None] * forward, spans, 24, min(capture.cameras.size) / 24
    )
    return distances[scores.argmax()] * forward


def _centre_of_depth(capture: Capture) -> Float[Tensor, " 3"]:
    """The median of what the middles of the views see."""
    small = capture.shrunk(48 / max(capture.cameras.size))
    assert small.depth is not None
    points = small.cameras.unproject(small.depth)
    is_known = small.depth > 0
    in_middle = is_known & (middle_weight(small.cameras.size, points.device) > 0.5)
    if is_known.sum() < 30:
        raise InputError("the depth is unknown (0 or NaN) nearly everywhere; check its files, or leave it out")
    chosen = points[in_middle if in_middle.sum() >= 30 else is_known]
    centre = chosen.mean(0)
    for _ in range(20):  # Weiszfeld's iteration for the geometric median
        weight = 1 / ((chosen - centre).norm(dim=1) + 1e-3)
        centre = weight @ chosen / weight.sum()
    return centre


def middle_weight(size: tuple[int, int], device: torch.device) -> Float[Tensor, "H W"]:
    """1 in the middle of an image, falling to about a tenth at its edges."""
    rows, columns = (torch.linspace(-1, 1, side, device=device) for side in size)
    return (-2.2 * (rows[:, None].square() + columns.square())).exp()
