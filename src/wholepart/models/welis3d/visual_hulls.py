"""Data-dependent initialisation: where objects stand and how large they are, from the visual hulls of some scenes."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.geometry.clustering import k_means
from wholepart.geometry.nms import non_maximum_suppression
from wholepart.geometry.projection import project
from wholepart.models.welis3d.config import WeLIS3DConfig
from wholepart.models.welis3d.observation import Observation

VOXELS = 26  # along each side of the cube in which hulls are carved
HALF_SIDE = 1.1  # of that cube, in canonical units
THINNEST = 0.3  # Where a hull is thinner than this share of its thickest, no object is taken to have its centre.
# A hull is cut into as many clusters as a scene is taken to have parts. Of many slots, some are there to spare.
USUAL_PARTS, USED_SLOTS = 8, 2 / 3
PEAK_SPACING = 1.0  # object scales. It is less than between proposals, so that the top of a stack gets anchors too.
LOW_CENTRES = 0.5  # A guessed floor lies one object scale below this quantile of the centres.
STRAY = 1 / 500  # A centre is stray if a smaller share of all centres lies near it.


@dataclass
class HullStatistics:
    centres: Float[Tensor, "M 3"]
    """The thickest points of the hulls, where parts would be put."""
    weight: Float[Tensor, " M"]
    """Lower where centres crowd, so that rare places get anchors too; 0 for a stray one."""
    object_scale: Float[Tensor, ""]
    floor_height: Float[Tensor, ""]


def hull_statistics(scenes: Observation, floor: Float[Tensor, ""] | None, config: WeLIS3DConfig) -> HullStatistics:
    """`floor` is its height, if that was measured. If not, it is guessed from the hulls."""
    axis = torch.linspace(-HALF_SIDE, HALF_SIDE, VOXELS, device=scenes.image.device)
    voxels = torch.cartesian_prod(axis, axis, axis)
    hulls = []  # for each scene, the voxels in its hull and the hull's thickness at each
    for scene in range(len(scenes)):
        thickness = _hull_thickness(scenes[scene : scene + 1], voxels, floor, config.hull_agreement)
        if thickness.any():
            hulls.append((voxels[thickness > 0], thickness[thickness > 0]))
    if not hulls:  # Nothing stands out from the background, so the anchors fill a ball.
        is_central = voxels.norm(dim=1) < 0.7
        height = voxels.new_tensor(-0.5) if floor is None else floor
        return HullStatistics(voxels, is_central.float(), voxels.new_tensor(0.2), height)

    clusters = min(config.slots, max(USUAL_PARTS, round(USED_SLOTS * config.slots)))
    spread = torch.stack([_spread(points, clusters) for points, _ in hulls]).median()
    object_scale = config.object_scale_factor * spread.clamp(min=0.04)
    centres = torch.cat([_thickest(*hull, PEAK_SPACING * object_scale, 2 * config.slots) for hull in hulls])
    neighbours = (torch.cdist(centres, centres) < 1.5 * object_scale).sum(1)
    weight = (neighbours > STRAY * len(centres)) / neighbours**0.6
    height = centres[:, 2].quantile(LOW_CENTRES) - object_scale if floor is None else floor
    return HullStatistics(centres, weight, object_scale, height)


def _hull_thickness(
    scene: Observation, voxels: Float[Tensor, "N 3"], floor: Float[Tensor, ""] | None, agreement: float
) -> Float[Tensor, " N"]:
    """For a batch of one scene: 0 outside its hull, and inside, how much of the voxel's surroundings is inside too."""
    xy, _ = project(scene.camera, voxels[None])
    is_in_view = (xy.abs() < scene.extent).all(-1)[0] & scene.valid[0, :, None]  # (V, N)
    votes = (scene.read(scene.foreground, voxels[None])[0, :, 0] * is_in_view).sum(0)
    voters = is_in_view.sum(0)
    inside = ((votes > agreement * voters) & (2 * voters > scene.valid.sum())).float()
    if floor is not None:  # What lies on it is a shadow, and the hull of a few views also reaches far under it.
        inside = inside * (voxels[:, 2] - floor > 2 * HALF_SIDE / VOXELS)

    steps = torch.arange(VOXELS, device=voxels.device)
    blur = (-0.3 * (steps[:, None] - steps).square().clamp(max=30)).exp()
    volume = inside.view(VOXELS, VOXELS, VOXELS)
    for _ in range(3):  # Each round blurs the last axis, and brings the next one there.
        volume = (volume @ blur).permute(2, 0, 1)
    return inside * volume.flatten()


def _spread(points: Float[Tensor, "N 3"], clusters: int) -> Float[Tensor, ""]:
    """The mean distance from a point to the centre of its cluster."""
    seeds = points[torch.linspace(0, len(points) - 1, clusters).long()]
    return k_means(points, seeds, rounds=4)[1].mean()


def _thickest(
    points: Float[Tensor, "N 3"], thickness: Float[Tensor, " N"], radius: Float[Tensor, ""], most: int
) -> Float[Tensor, "M 3"]:
    """The peaks of the thickness, picked as proposals will be."""
    picks, is_apart = non_maximum_suppression(thickness[None], points, radius, most)
    return points[picks[is_apart & (thickness[picks] > THINNEST * thickness.max())]]
