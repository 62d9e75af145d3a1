"""Refuses depth that is in other units than the poses: only in theirs do the views agree on the surfaces."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.errors import InputError
from wholepart.geometry.pinholes import Pinholes
from wholepart.geometry.planes import dominant_planes
from wholepart.models.tabletop3d.capture import CONVENTION, Capture

OTHER_UNITS = (
    "the depth is in other units than the poses: the views agree only if it is multiplied by {:.2g}; "
    "convert one of them, or leave the depth out"
)
COMPARED_VIEWS, COMPARED_SIDE, STRIDE = 4, 96, 2
TOLERANCE = 0.015  # as a share of the depth, within which two views agree on a surface
LEAST_PAIRS = 30  # of points that two views both have. Sparser depth cannot tell.
PROBE = 1.25  # Views that still agree with their depth multiplied by this cannot tell by the table.
OBJECTS_WEIGHT = 3  # of their agreement in the choice of a factor, beside that of all points
RAISED = 0.025  # as a share of the usual depth, from which a point is off the table


@dataclass(frozen=True)
class _Comparison:
    """P points of each view, against the depth of the next view."""

    cameras: Pinholes
    depth: Float[Tensor, "V H W"]
    steps: Float[Tensor, "V P 3"]
    """From the view's eye to its points."""

    def shares(self, factors: Float[Tensor, " F"], which: Bool[Tensor, "V P"]) -> tuple[Tensor, Tensor]:
        """Were depth multiplied by each factor: the shares (F) of some points that the next view sees, and confirms."""
        points = self.cameras.eyes[:, None, None] + factors[:, None, None] * self.steps[:, None]
        projection = self.cameras.project(points.flatten(1, 2).roll(1, 0))
        shape = len(self.cameras), len(factors), -1
        surface = projection.sample(self.depth[:, None], "nearest").view(shape) * factors[:, None]
        miss = (projection.depth.view(shape) - surface) / (TOLERANCE * surface + 1e-12)
        counts = projection.in_view.view(shape) & which.roll(1, 0)[:, None] & (surface > 0)
        confirmed = (1 - miss.square()).clamp(min=0) * counts
        return counts.sum((0, 2)) / which.sum().clamp(min=1), confirmed.sum((0, 2)) / which.sum().clamp(min=1)

    def off_the_table(self, is_known: Bool[Tensor, "V P"]) -> Bool[Tensor, "V P"]:
        """The points above their view's largest plane."""
        margin = RAISED * float(self.depth[self.depth > 0].median())
        is_raised = torch.zeros_like(is_known)
        for view, (steps, known) in enumerate(zip(self.steps, is_known, strict=True)):
            for plane in dominant_planes(steps, known.float(), steps.new_zeros(3), margin / 3, 1):
                is_raised[view] = known & (plane.height(steps) > margin)
        return is_raised


def check_depth_unit(capture: Capture) -> None:
    """Takes the views that have depth. One view, or one place, cannot tell."""
    views = capture[:: max(1, len(capture) // COMPARED_VIEWS)].shrunk(COMPARED_SIDE / max(capture.cameras.size))
    assert views.depth is not None
    cameras, depth = views.cameras, views.depth
    baseline = float((cameras.eyes - cameras.eyes.mean(0)).norm(dim=1).max())
    is_known = depth[:, ::STRIDE, ::STRIDE].flatten(1) > 0
    density = float(is_known.float().mean())
    if not baseline or density * is_known.sum() < LEAST_PAIRS:
        return
    comparison = _Comparison(cameras, depth, (cameras.rays() * depth[..., None])[:, ::STRIDE, ::STRIDE].flatten(1, 2))

    overlap, confirmed = comparison.shares(depth.new_tensor([1, PROBE]), is_known)
    as_given = float(confirmed[0])
    is_agreed, is_agreed_anyway = (confirmed > (0.5 * overlap).clamp(0.02 * density, 0.3)).tolist()
    if is_agreed and not is_agreed_anyway:
        return

    # Cameras at one height agree on the table in any unit, so it is the objects that decide.
    is_raised = comparison.off_the_table(is_known)

    def best_of(factors: Tensor) -> Tensor:
        of_all = 0 if is_agreed else comparison.shares(factors, is_known)[1]
        return factors[(of_all + OBJECTS_WEIGHT * comparison.shares(factors, is_raised)[1]).argmax()]

    # The surfaces are between a third of the cameras' spread and twenty times it away.
    factor = best_of(baseline / depth[depth > 0].median() * torch.logspace(-0.5, 1.3, 250, device=depth.device))
    factor = best_of(factor * torch.linspace(0.95, 1.05, 41, device=depth.device))
    change = abs(math.log(factor))
    if is_agreed:
        before, after = comparison.shares(torch.stack([factor.new_ones(()), factor]), is_raised)[1]
        is_other_unit = after > max(0.06, 2.5 * before) and after * is_raised.sum() > LEAST_PAIRS and change > 0.1
    else:
        is_other_unit = comparison.shares(factor[None], is_known)[1] > max(0.15, 2 * as_given) and change > 0.04
    if is_other_unit:
        raise InputError(OTHER_UNITS.format(float(factor)))
    if as_given < 0.02 * density:
        raise InputError(
            "the views' depths agree nowhere, so the cameras have no common view, or their poses are wrong. "
            f"Depth is along the camera's axis. {CONVENTION}"
        )
