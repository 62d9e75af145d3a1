"""Refines the surfaces through the splatter, against the photos, the image network's silhouettes and the depth.

Each vertex moves along its normal. A round draws the surfaces and colours them, and then takes a few steps in which
the colours, the splats' shapes and the pixels that they touch stay fixed, so that a step costs little.
"""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.colouring import Drawing, coloured
from wholepart.models.tabletop3d.surfaces import Surfaces

STEPS_PER_ROUND = 8
RATE = 0.05  # voxels in a step
COLOUR_WEIGHT = 10.0
SILHOUETTE_WEIGHT = 0.3
DEPTH_WEIGHT = 0.4
STIFFNESS = 0.1
COLOUR_NOISE = 0.03  # Past this difference the cost grows linearly.
DEPTH_NOISE = 0.5  # voxels, the scale of the Cauchy loss
# The backdrop lacks the shadows that touch an object, and the object would grow over them. So near the support the
# backdrop may be darkened, down to this share. That freedom fades over this height, in voxels.
DARKEST_SHADOW, SHADOW_REACH = 0.2, 3.0
GRADIENT_SMOOTHING, STEP_SMOOTHING = 6, 2  # rounds over the mesh, which keep outlines from fraying
FAINT_GRADIENT = 0.02  # A vertex whose gradient is below this moves less than a full step.
MOMENTUM, SQUARE_MOMENTUM = 0.6, 0.9


@dataclass(frozen=True)
class Evidence:
    """What the surfaces are fitted to, in the grid's frame."""

    capture: Capture
    backdrop: Float[Tensor, "V 3 H W"]
    """What each view would show without the objects."""
    usable: Float[Tensor, "V 1 H W"]
    foreground: Float[Tensor, "V 1 H W"]
    is_judged: Float[Tensor, "V 1 H W"]
    """1 where `foreground` is known."""

    def first(self, views: int) -> "Evidence":
        return Evidence(**{name: value[:views] for name, value in vars(self).items()})


class _Round:
    """The negative log-likelihood of the evidence, as a function of small moves from one drawing of the surfaces."""

    def __init__(self, surfaces: Surfaces, drawing: Drawing, evidence: Evidence) -> None:
        capture, footprints = evidence.capture, drawing.footprints
        self.drawing = drawing
        splats = coloured(surfaces.splats(), drawing, capture.image, evidence.backdrop, evidence.usable, 1)
        self.colour = splats.colour_towards(capture.cameras.eyes[footprints.view], footprints.gaussian)

        along = (capture.cameras.pixel_matrices()[..., :3] @ surfaces.normals.T)[
            footprints.view, :, footprints.gaussian
        ].T
        self.depth_slope = along[2]
        self.pixel_slope = (along[:2] - footprints.shape[:2] * along[2]) / footprints.depth

        self.observed = drawing.at_fragments(capture.image)
        height = drawing.overlaps.blend(drawing.weight, surfaces.vertices[None, footprints.gaussian, 2])[0]
        self.backdrop = _shaded(drawing.at_fragments(evidence.backdrop), self.observed, height)
        self.foreground = drawing.at_fragments(evidence.foreground)[0]
        self.is_judged = drawing.at_fragments(evidence.is_judged)[0]
        self.sensed = None if capture.depth is None else drawing.at_fragments(capture.depth[:, None])[0]
        # A pixel is counted once, at its foremost fragment.
        first = drawing.overlaps.first
        is_foremost = first == torch.arange(len(first), device=first.device)
        self.weight = is_foremost * drawing.at_fragments(evidence.usable)[0]

    def cost(self, offset: Float[Tensor, " N"]) -> Float[Tensor, ""]:
        footprints, overlaps = self.drawing.footprints, self.drawing.overlaps
        move = offset.index_select(0, footprints.gaussian)
        shape = torch.cat([torch.addcmul(footprints.shape[:2], self.pixel_slope, move), footprints.shape[2:]])
        weight, opacity = overlaps.weights(replace(footprints, shape=shape))
        share = overlaps.composite(opacity)
        tinted = share * overlaps.blend(weight, self.colour)
        front, cover = self.drawing.over_pixel(torch.cat([tinted, share[None]])).split([3, 1])

        error = (front + (1 - cover) * self.backdrop - self.observed).square().sum(0)
        per_pixel = COLOUR_WEIGHT * (error + COLOUR_NOISE**2).sqrt()
        per_pixel = per_pixel + SILHOUETTE_WEIGHT * self.is_judged * (cover[0] - self.foreground).square()
        cost = per_pixel @ self.weight
        if self.sensed is None:
            return cost
        depth = overlaps.blend(weight.detach(), torch.addcmul(footprints.depth, self.depth_slope, move)[None])[0]
        is_inside = share.detach() ** 4 * (self.sensed > 0)  # A sensor's depth is not to be trusted on outlines.
        return cost + DEPTH_WEIGHT * ((depth - self.sensed) / DEPTH_NOISE).square().log1p() @ is_inside


def _shaded(
    backdrop: Float[Tensor, "3 F"], observed: Float[Tensor, "3 F"], height: Float[Tensor, " F"]
) -> Float[Tensor, "3 F"]:
    """The backdrop under the grey shadow that suits each fragment's pixel best. `height` is the fragment's."""
    shade = ((observed * backdrop).sum(0) / (backdrop.square().sum(0) + 1e-4)).clamp(DARKEST_SHADOW, 1)
    return backdrop * (1 - (1 - shade) * (-height / SHADOW_REACH).exp())


def refined(surfaces: Surfaces, evidence: Evidence, iterations: int, drawing: Drawing) -> Surfaces:
    """Adam's steps, smoothed over the meshes. `drawing` is of the surfaces as they are, and saves making the first."""
    cameras = evidence.capture.cameras
    offset, momentum, square = surfaces.vertices.new_zeros(3, len(surfaces.vertices))
    for step in range(iterations):
        if step % STEPS_PER_ROUND == 0:
            moved = surfaces.moved(offset)
            if step or len(drawing.cameras) != len(cameras):
                drawing = Drawing.of(moved.splats(), cameras)
            objective, start = _Round(moved, drawing, evidence), offset
        with torch.enable_grad():
            move = (offset - start).requires_grad_()
            (gradient,) = torch.autograd.grad(objective.cost(move), move)
        gradient = surfaces.smoothed(gradient[:, None], GRADIENT_SMOOTHING)[:, 0] + STIFFNESS * offset
        momentum = gradient.lerp(momentum, MOMENTUM)
        square = gradient.square().lerp(square, min(SQUARE_MOMENTUM, step / (step + 1)))
        direction = surfaces.smoothed((momentum / (square.sqrt() + FAINT_GRADIENT))[:, None], STEP_SMOOTHING)[:, 0]
        offset = offset - RATE * (1 - 0.7 * step / iterations) * direction
    return surfaces.moved(offset)
