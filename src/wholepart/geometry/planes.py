"""Planes, and finding them among points."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

TRIALS = 400  # planes that RANSAC tries


@dataclass(frozen=True)
class Plane:
    """The points x with normal . x = offset."""

    normal: Float[Tensor, " 3"]
    offset: Float[Tensor, ""]

    @staticmethod
    def through(point: Float[Tensor, " 3"], normal: Float[Tensor, " 3"]) -> "Plane":
        unit = normalize(normal, dim=0)
        return Plane(unit, unit @ point)

    @staticmethod
    def fitted(points: Float[Tensor, "P 3"], weight: Float[Tensor, " P"], towards: Float[Tensor, " 3"]) -> "Plane":
        """By weighted total least squares. The normal is on the side of `towards`."""
        share = weight[:, None] / weight.sum().clamp(min=1e-12)
        centre = (share * points).sum(0)
        normal = torch.linalg.eigh((share * (points - centre)).T @ (points - centre)).eigenvectors[:, 0]
        return Plane.through(centre, normal if normal @ towards >= 0 else -normal)

    def height(self, points: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch"]:
        return points @ self.normal - self.offset

    def facing(self, point: Float[Tensor, " 3"]) -> "Plane":
        """The same plane, with its normal on the side of `point`."""
        return self if self.height(point) >= 0 else Plane(-self.normal, -self.offset)

    def refitted(self, points: Float[Tensor, "P 3"], weight: Float[Tensor, " P"], tolerance: float) -> "Plane":
        """Fitted again to the points near it, with Tukey's biweight, which falls to 0 at `tolerance`."""
        plane = self
        for _ in range(4):
            closeness = (1 - (plane.height(points) / tolerance).square()).clamp(min=0).square()
            if (closeness * weight).count_nonzero() >= 3:
                plane = Plane.fitted(points, closeness * weight, plane.normal)
        return plane


def dominant_planes(
    points: Float[Tensor, "P 3"], weight: Float[Tensor, " P"], viewer: Float[Tensor, " 3"], tolerance: float, count: int
) -> list[Plane]:
    """Up to `count` planes by RANSAC, each among the points that the earlier ones left. All face `viewer`.

    The trials are the same at every call, so the result follows from the points alone.
    """
    generator = torch.Generator().manual_seed(0)
    planes: list[Plane] = []
    while len(planes) < count and weight.count_nonzero() >= 30:
        first = weight.cpu().multinomial(TRIALS, replacement=True, generator=generator).to(points.device)
        # The other two points of a trial are sampled near the first, so that a small plane is found among large ones.
        others = weight.cpu().multinomial(24 * TRIALS, replacement=True, generator=generator).to(points.device)
        offsets = points[others].view(TRIALS, 24, 3) - points[first, None]
        nearest = offsets.norm(dim=-1).argsort(1)[:, [2, 4], None]
        normals = torch.linalg.cross(*offsets.take_along_dim(nearest, 1).unbind(1))
        is_proper = normals.norm(dim=1) > 0
        normals = normalize(normals, dim=1, eps=1e-20)
        heights = normals @ points.T - (normals * points[first]).sum(1, keepdim=True)
        best = int(((heights.abs() < tolerance).float() @ weight * is_proper).argmax())
        if not is_proper[best]:
            break
        plane = Plane.through(points[first[best]], normals[best]).facing(viewer)
        planes.append(plane.refitted(points, weight, 2 * tolerance))
        weight = weight * (planes[-1].height(points).abs() > 2 * tolerance)
    return planes
