"""Finds where objects are and how large, from the visual hulls of some scenes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wholepart.geometry.clustering import k_means
from wholepart.geometry.nms import non_maximum_suppression
from wholepart.geometry.projection import extent, project
from wholepart.models.welis3d.encoder import Observation
from wholepart.parts.anchors import NMS_RADIUS

SIDE, REACH = 26, 1.1
RADIUS = 1.35  # of a usual part, relative to the mean distance within a hull that is shared among the slots


@dataclass
class Survey:
    centres: Tensor
    """(M, 3): the thickest places of the hulls, where parts would be put."""
    weight: Tensor
    """(M,): lower where centres crowd, so that rare places are covered too; 0 for a stray one."""
    radius: Tensor
    floor: Tensor
    """The height on which shadows fall."""


def survey(seen: Observation, slots: int, ground: Tensor) -> Survey:
    """`ground` is the height of the background's plane, which means nothing if the background is plain."""
    axis = torch.linspace(-REACH, REACH, SIDE, device=seen.image.device)
    points = torch.cartesian_prod(axis, axis, axis)
    hulls = [
        _hull(Observation(*(part[scene, None] for part in vars(seen).values())), points, ground)
        for scene in range(len(seen.image))
    ]
    insides = [(points[hull > 0], hull[hull > 0]) for hull in hulls if hull.any()]
    if not insides:  # nothing stands out from the background
        return Survey(points, (points.norm(dim=1) < 0.7).float(), points.new_tensor(0.2), points.new_tensor(-0.5))
    radius = RADIUS * torch.stack([_spread(inside, slots) for inside, _ in insides]).median().clamp(min=0.04)
    centres = torch.cat([_thickest(inside, thickness, radius, slots) for inside, thickness in insides])
    crowd = (torch.cdist(centres, centres) < 1.5 * radius).sum(1)
    underside = torch.stack([inside[:, 2].min() for inside, _ in insides]).quantile(0.1)
    floor = torch.where((centres[:, 2] < ground).float().mean() < 0.1, ground, underside)
    return Survey(centres, (crowd > len(centres) / 500) / crowd**0.6, radius, floor)


def _hull(scene: Observation, points: Tensor, ground: Tensor) -> Tensor:
    """0 where some views see background, else how much of the point's neighbourhood is inside too."""
    place, _ = project(scene.camera, points[None])
    framed = (place.abs() < extent(scene.image.shape[-2:], points.device)).all(-1)[0] & scene.valid[0, :, None]
    votes, voters = (scene.read(scene.stands_out, points[None])[0, :, 0] * framed).sum(0), framed.sum(0)
    off_ground = (points[:, 2] - ground).abs() > 2 * REACH / SIDE  # what lies on the ground is a shadow
    inside = ((votes > 0.85 * voters) & (2 * voters > scene.valid.sum()) & off_ground).float()
    steps = torch.arange(SIDE, device=points.device)
    blur, volume = (-0.3 * (steps[:, None] - steps).square().clamp(max=30)).exp(), inside.view(SIDE, SIDE, SIDE)
    for _ in range(3):
        volume = (volume @ blur).permute(2, 0, 1)
    return inside * volume.flatten()


def _spread(points: Tensor, clusters: int) -> Tensor:
    """The mean distance from a point to the middle of its cluster."""
    return k_means(points, points[torch.linspace(0, len(points) - 1, clusters).long()], 4)[1].mean()


def _thickest(points: Tensor, thickness: Tensor, radius: Tensor, most: int) -> Tensor:
    """Points picked as `Anchors.peaks` would, as long as the hull is not far thinner there than at its thickest."""
    picks, is_apart = non_maximum_suppression(thickness[None], points, NMS_RADIUS * radius, most)
    return points[picks[is_apart & (thickness[picks] > 0.3 * thickness.max())]]
