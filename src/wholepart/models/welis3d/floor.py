"""Measures the height of the floor that all scenes share, by a plane sweep.

The likelihood cannot be trusted with it: on a plain floor, a lower floor and a steeper lamp cast the same shadows. But
whatever lies on the floor, its pattern or the shadows' edges, falls on the same place in every view only at one height.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.geometry.agreement import Agreement
from wholepart.geometry.frame import Frame
from wholepart.geometry.pinholes import Pinholes
from wholepart.parts.colours import median_colour
from wholepart.views import Views

# Lengths are in canonical units.
SCENES = 24
PATCH = 1.1  # half the width of the patch on which the views are compared
HEIGHT_RANGE = (-1.2, 0.4)
SWEEPS = ((0.04, 32), (0.008, 64))  # each one's step in height, and its cells along the patch
FAINTEST_PEAK = 0.005  # a mean correlation. Small shadows on a plain floor give three times as much.
HUE_SPREADS, LEAST_HUE_DEPARTURE = 3, 0.04
PEAK_SHARPNESS = 30  # of the soft argmax, which places the peak between two heights


def floor_height(views: Views, frame: Frame) -> float | None:
    """Of a batch of scenes. None if their views agree at no height, as on a plain floor with no shadows."""
    to_canonical = frame.transform.inverse().to(views.image.device)
    scenes = [scene.select(scene.valid.nonzero()[:, 0].tolist()) for scene in views[:SCENES] if scene.valid.sum() > 1]
    agreements = [_agreement(scene, to_canonical) for scene in scenes]
    if not agreements:
        return None
    low, high = HEIGHT_RANGE
    for step, side in SWEEPS:
        heights = torch.arange(low, high + step / 2, step, device=views.image.device)
        scores = torch.stack([_sweep(agreement, heights, side) for agreement in agreements]).mean(0)
        if scores.max() < FAINTEST_PEAK:
            return None
        best = float((PEAK_SHARPNESS * scores / scores.max()).softmax(0) @ heights)
        low, high = best - 1.2 * step, best + 1.2 * step
    return best


def _agreement(scene: Views, to_canonical: Float[Tensor, "4 4"]) -> Agreement:
    """Pixels of another hue than the floor's are left out, as objects' edges would pull the peak up."""
    image = scene.image.movedim(-1, 1)
    hue = image / (image.sum(1, keepdim=True) + 0.1)
    departure = (hue - median_colour(hue)[..., None, None]).norm(dim=1)
    is_usual = departure < HUE_SPREADS * departure.median() + LEAST_HUE_DEPARTURE
    return Agreement(Pinholes.of(scene.cameras).transformed(to_canonical), image, is_usual)


def _sweep(agreement: Agreement, heights: Float[Tensor, " N"], side: int) -> Float[Tensor, " N"]:
    axes = torch.eye(3, device=heights.device)
    cell_pixels = PATCH * max(agreement.cameras.size) / side
    return agreement.scores(heights[:, None] * axes[2], PATCH * axes[:2].expand(len(heights), 2, 3), side, cell_pixels)
