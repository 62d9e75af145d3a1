"""Colours the surfels from the photos, by least squares through the splatter."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from wholepart.geometry.pinholes import Pinholes
from wholepart.models.tabletop3d.grid import cell_numbers
from wholepart.rendering.sparse_splatting import Footprints, Overlaps, add_up, project, take, visible_splats
from wholepart.scene3d.splats import Splats

VIEW_RIDGE = 0.25  # How strongly colours are kept from depending on the view, relative to a surfel's evidence.
PRIOR_WEIGHT = 0.02  # of the colour round a surfel, in pixels of evidence
FILL_WIDTHS = (16, 6, 2.5, 1)  # voxels, over which colours are spread to surfels that no view sees


@dataclass(frozen=True)
class Drawing:
    """Surfels as V views see them. Pixels are numbered through all views."""

    cameras: Pinholes
    footprints: Footprints
    overlaps: Overlaps
    weight: Float[Tensor, " P"]
    share: Float[Tensor, " F"]

    @staticmethod
    def of(splats: Splats, cameras: Pinholes) -> "Drawing":
        visible = visible_splats(splats.mean, splats.axes, cameras)
        footprints = project(splats.mean, splats.axes, splats.log_density, cameras, visible)
        overlaps = Overlaps.of(footprints, splats.owner, cameras.size)
        weight, opacity = overlaps.weights(footprints)
        return Drawing(cameras, footprints, overlaps, weight, overlaps.composite(opacity))

    def cover(self) -> Float[Tensor, "V 1 H W"]:
        """The share of each pixel that objects cover."""
        pixels = len(self.cameras) * self.cameras.size[0] * self.cameras.size[1]
        return add_up(self.share[None], self.overlaps.pixel, pixels).view(-1, 1, *self.cameras.size)

    def at_fragments(self, maps: Float[Tensor, "V C H W"]) -> Float[Tensor, "C F"]:
        area = self.cameras.size[0] * self.cameras.size[1]
        return maps.flatten(2)[self.overlaps.pixel // area, :, self.overlaps.pixel % area].T.contiguous()

    def over_pixel(self, values: Float[Tensor, "C F"]) -> Float[Tensor, "C F"]:
        """For each fragment, the sum over all fragments of its pixel."""
        return take(add_up(values, self.overlaps.first, values.shape[1]), self.overlaps.first)


def coloured(
    splats: Splats,
    drawing: Drawing,
    image: Float[Tensor, "V 3 H W"],
    backdrop: Float[Tensor, "V 3 H W"],
    trust: Float[Tensor, "V 1 H W"],
    rounds: int,
) -> Splats:
    """With colours that explain the images in front of the backdrops. `trust` is each pixel's weight.

    The first round gives each surfel the mean of the pixels that it touches. Each further round adds the mean of what
    is left unexplained there, which sharpens the texture (the simultaneous iterative reconstruction technique).
    """
    overlaps, gaussian, count = drawing.overlaps, drawing.footprints.gaussian, len(splats.mean)
    cover = drawing.over_pixel(drawing.share[None])
    observed = drawing.at_fragments(image)
    target = observed - (1 - cover) * drawing.at_fragments(backdrop)
    pair_weight = drawing.weight * (drawing.share * drawing.at_fragments(trust)[0] * cover[0] ** 2)[overlaps.fragment]

    def per_splat(values: Float[Tensor, "C F"]) -> Float[Tensor, "C M"]:
        return add_up(pair_weight * take(values, overlaps.fragment), overlaps.splat, len(gaussian))

    evidence, sums = per_splat(torch.cat([torch.ones_like(cover), (target / cover.clamp(min=0.05)).clamp(0, 1)])).split(
        [1, 3]
    )
    total = add_up(evidence, gaussian, count)
    prior = _spread_colours(splats, add_up(sums, gaussian, count), total)

    # A surfel's colour is linear in the direction to the eye, about the mean direction from which it was seen.
    direction = normalize(drawing.cameras.eyes[drawing.footprints.view] - splats.mean[gaussian], dim=1).T
    usual = add_up(evidence * direction, gaussian, count) / (total + 1e-9)
    direction = direction - take(usual, gaussian)
    moments = add_up((evidence * direction[:, None] * direction).flatten(0, 1), gaussian, count).T.view(-1, 3, 3)
    ridge = (VIEW_RIDGE * total[0] + PRIOR_WEIGHT)[:, None, None] * torch.eye(3, device=image.device)
    inverse = torch.linalg.inv_ex(moments + ridge).inverse
    for step in range(rounds):
        base = (add_up(sums, gaussian, count) + PRIOR_WEIGHT * prior) / (total + PRIOR_WEIGHT)
        slope = add_up((sums[:, None] * direction).flatten(0, 1), gaussian, count).T.view(-1, 3, 3) @ inverse
        if step + 1 < rounds:
            seen = take(base, gaussian) + (take(slope.flatten(1).T, gaussian).view(3, 3, -1) * direction).sum(1)
            drawn = drawing.over_pixel(drawing.share * overlaps.blend(drawing.weight, seen))
            sums = evidence * seen + per_splat(target - drawn)
    return replace(splats, colour=base.T - (slope @ usual.T[..., None])[..., 0], view_colour=slope)


def _spread_colours(splats: Splats, sums: Float[Tensor, "3 N"], total: Float[Tensor, "1 N"]) -> Float[Tensor, "3 N"]:
    """The mean colour of the seen surfels round each surfel of the same object, from as near as there are any."""
    weighted = torch.cat([sums, total])
    colour = torch.full_like(sums, 0.5)
    for width in (None, *FILL_WIDTHS):
        cell = splats.owner if width is None else cell_numbers(splats.mean / width, splats.owner)
        local, weight = take(add_up(weighted, cell, int(cell.max()) + 1), cell).split([3, 1])
        colour = (local + 0.3 * colour) / (weight + 0.3)
    return colour
