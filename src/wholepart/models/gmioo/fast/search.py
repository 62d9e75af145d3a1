"""Object proposals: what the objects found so far leave unexplained, and so where a slot should look next."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from wholepart.geometry.nms import highest_cell
from wholepart.parts.colours import distance
from wholepart.rendering.compositing import best_order

# The channels of the evidence that a slot is shown.
RESIDUAL = slice(0, 3)  # the image less its background
UNEXPLAINED = 3  # how far the image is from both the background and every other object
COVERED = 4  # the other objects' greatest opacity

STRIDE = 3  # pixels between the cells of the heatmap
BLUR_WIDTH = 1 / 4.5  # of the heatmap, relative to a usual window's side
SUPPRESSION_WIDTH = 1 / 3  # round a proposal that came to nothing, likewise
SUPPRESSION = 0.9  # the share of the heatmap that is taken away there
FAINTEST_PEAK = 0.03  # that is worth a look, relative to that of a large object that is wholly unexplained
LEAST_OVERLAP = 0.1  # pixels that two objects must share to depend on each other
LEAST_CHANGE = 0.03  # of a shape, relative to its area, after which its scene gets another pass


@dataclass
class Proposal:
    """What one slot is shown in the N scenes in which it is to be updated."""

    scenes: Int[Tensor, " N"]
    evidence: Float[Tensor, "N 5 H W"]
    peak: Int[Tensor, "N 2"]
    """The x and y of the pixel round which most is unexplained."""


class Search:
    """The bookkeeping of inference on B images with K slots. No gradient passes through it.

    Attributes:
        errors: (K, B, H, W), how far the image is from each object alone on the background.
        opacities: (K, B, H, W), of each complete object; 0 for an absent one.
        exists: (K, B).
        has_changed: (B,), whether a shape has changed in this pass.
        is_active: (B,), whether one changed in the pass before.
    """

    @torch.no_grad()
    def __init__(
        self,
        image: Float[Tensor, "B 3 H W"],
        background: Float[Tensor, "B 3 #H #W"],
        slots: int,
        window_side: Float[Tensor, ""],
        contrast: Float[Tensor, ""],
    ) -> None:
        self.background = background
        self.window_side = window_side
        self.contrast = contrast
        self.evidence = image.new_empty(len(image), COVERED + 1, *image.shape[2:])
        self.background_error = distance(torch.sub(image, background, out=self.evidence[:, RESIDUAL]))
        self.errors = self.background_error.repeat(slots, 1, 1, 1)
        self.opacities = torch.zeros_like(self.errors)
        self.exists = image.new_zeros(slots, len(image), dtype=torch.bool)
        self.has_changed = image.new_ones(len(image), dtype=torch.bool)
        rows, columns = (torch.arange(side, device=image.device) for side in image.shape[2:])
        self.cell_rows = rows[1::STRIDE]
        self.cell_columns = columns[1::STRIDE]
        self.row_blur = _bell(self.cell_rows[:, None] - rows, BLUR_WIDTH * window_side)
        self.column_blur = _bell(self.cell_columns[:, None] - columns, BLUR_WIDTH * window_side)

    def begin_pass(self) -> None:
        self.is_active = self.has_changed
        self.has_changed = torch.zeros_like(self.has_changed)
        self.unsuppressed = self.evidence.new_ones(len(self.evidence), len(self.cell_rows), len(self.cell_columns))

    def propose(self, k: int, *, skip_settled: bool) -> Proposal | None:
        """For slot k in every scene, or with `skip_settled` in those where an update could change something, if any.

        Those are the active scenes in which its object overlaps another, or it has none and something is unexplained.
        """
        if skip_settled and not self.is_active.any():
            return None
        unexplained = self.evidence[:, UNEXPLAINED].copy_(self.background_error)
        covered = self.evidence[:, COVERED].zero_()
        for other in self.exists.any(1).nonzero()[:, 0].tolist():
            if other != k:
                torch.minimum(unexplained, self.errors[other], out=unexplained)
                torch.maximum(covered, self.opacities[other], out=covered)
        heatmap = self.row_blur @ (unexplained.clamp(max=self.contrast).square_() @ self.column_blur.T)
        height, cell = highest_cell(heatmap * self.unsuppressed)
        peak = torch.stack([self.cell_columns[cell[:, 0]], self.cell_rows[cell[:, 1]]], 1)
        if not skip_settled:
            return Proposal(torch.arange(len(peak), device=peak.device), self.evidence, peak)

        has_peak = height > FAINTEST_PEAK * math.pi * (self.contrast * BLUR_WIDTH * self.window_side).square()
        overlaps = (self.opacities[k] * covered).sum((1, 2)) > LEAST_OVERLAP
        scenes = (torch.where(self.exists[k], overlaps, has_peak) & self.is_active).nonzero()[:, 0]
        if not len(scenes):
            return None
        evidence = self.evidence if len(scenes) == len(peak) else self.evidence.index_select(0, scenes)
        return Proposal(scenes, evidence, peak[scenes])

    @torch.no_grad()
    def record(
        self,
        k: int,
        scenes: Int[Tensor, " N"],
        exists: Bool[Tensor, " N"],
        shape_logit: Float[Tensor, "N H W"],
        colour: Float[Tensor, "N 3 #H #W"],
        centre: Float[Tensor, "N 2"],
    ) -> None:
        """Takes in what slot k found. Where it found nothing, later slots of this pass are sent elsewhere."""
        opacity = shape_logit.sigmoid().mul_(exists[:, None, None])
        change = self.opacities[k].index_select(0, scenes).sub_(opacity).abs_().sum((1, 2))
        self.has_changed[scenes] |= change > LEAST_CHANGE * opacity.sum((1, 2))
        residual = self.evidence[:, RESIDUAL].index_select(0, scenes)
        error = residual.addcmul_(opacity[:, None], self.background[scenes] - colour).abs_().amax(1)
        self.errors[k].index_copy_(0, scenes, error)
        self.opacities[k].index_copy_(0, scenes, opacity)
        self.exists[k, scenes] = exists

        along_x = _bell(self.cell_columns - centre[:, :1], SUPPRESSION_WIDTH * self.window_side)
        along_y = _bell(self.cell_rows - centre[:, 1:], SUPPRESSION_WIDTH * self.window_side)
        self.unsuppressed[scenes] *= 1 - SUPPRESSION * (along_y * ~exists[:, None])[..., None] * along_x[:, None]

    def depth_order(self) -> Float[Tensor, "B K"]:
        """The ranks that explain the overlaps best."""
        return best_order(self.opacities.flatten(2).transpose(0, 1), self.errors.flatten(2).square().transpose(0, 1))


def _bell(offset: Tensor, width: Tensor) -> Tensor:
    """The clamp keeps exp off its slow path for very negative numbers."""
    return (-(offset / width).square().clamp(max=20)).exp()
