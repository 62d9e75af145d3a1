"""Finds where objects are and how large, from the visual hulls of some scenes."""

import torch
from torch import Tensor

from wholepart.models.welis3d.encoder import Observation
from wholepart.parts.places import extent, project

SIDE, REACH = 30, 1.2
COVER = 0.75  # the usual radius, relative to that of the balls with which a scene's slots could cover it


def hulls(seen: Observation, slots: int) -> tuple[Tensor, Tensor, Tensor]:
    """Stage points (M, 3), how much each weighs among the insides of objects (M,), and the usual radius of a part."""
    axis = torch.linspace(-REACH, REACH, SIDE, device=seen.image.device)
    points = torch.cartesian_prod(axis, axis, axis)
    weight, covers = torch.zeros(len(points), device=points.device), []
    for scene in range(len(seen.image)):
        one = Observation(*(part[scene, None] for part in vars(seen).values()))
        place, _ = project(one.camera, points[None])
        framed = (place.abs() < extent(seen.image.shape[-2:], points.device)).all(-1)[0] & one.valid[0, :, None]
        votes = (one.read(one.stands_out, points[None])[0, :, 0] * framed).sum(0)
        inside = (votes > 0.85 * framed.sum(0)) & (2 * framed.sum(0) > one.valid.sum())
        if inside.any():
            weight += inside / inside.sum()
            covers.append(_covering_radius(points[inside], slots))
    if not covers:
        return points, (points.norm(dim=1) < 0.7).float(), points.new_tensor(0.2)
    return points, weight, COVER * torch.stack(covers).median()


def _covering_radius(points: Tensor, balls: int) -> Tensor:
    """Greedily: each ball is centred on the point furthest from the earlier ones."""
    distance = (points - points[0]).norm(dim=1)
    for _ in range(balls - 1):
        distance = distance.minimum((points - points[distance.argmax()]).norm(dim=1))
    return distance.max()
