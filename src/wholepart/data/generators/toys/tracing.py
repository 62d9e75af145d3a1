"""Casts rays at solids, with Embree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from embreex import mesh_construction, rtcore_scene
from jaxtyping import Bool, Float, Int
from numpy import ndarray

from wholepart.data.generators.toys.solids import Solid


@dataclass(frozen=True)
class Hits:
    face: Int[ndarray, " P"]
    """The triangle that each ray meets first, or -1."""
    distance: Float[ndarray, " P"]
    """In lengths of the ray's direction."""
    barycentric: Float[ndarray, "P 3"]


class Tracer:
    """Triangles are numbered through the solids, in order."""

    def __init__(self, solids: Sequence[Solid]) -> None:
        self.scene = rtcore_scene.EmbreeScene()
        corners = np.concatenate([solid.corners for solid in solids])
        mesh_construction.TriangleMesh(self.scene, np.ascontiguousarray(corners, np.float32))

    def first_hits(self, origins: ndarray, directions: ndarray) -> Hits:
        found = self.scene.run(*_ray_arrays(origins, directions), output=1)
        return Hits(found["primID"], found["tfar"], np.stack([1 - found["u"] - found["v"], found["u"], found["v"]], 1))

    def is_blocked(self, origins: ndarray, directions: ndarray) -> Bool[ndarray, " P"]:
        return self.scene.run(*_ray_arrays(origins, directions), query="OCCLUDED") != -1


def contains(solid: Solid, points: Float[ndarray, "P 3"]) -> Bool[ndarray, " P"]:
    """A point is inside a closed mesh if a ray from it first meets the back of a face."""
    direction = np.array([0.31, 0.17, 0.93], np.float32)  # Oblique, so that it grazes no face of an upright box.
    face = Tracer([solid]).first_hits(points, direction).face
    return (face >= 0) & (solid.area_normals[face] @ direction > 0)


def _ray_arrays(origins: ndarray, directions: ndarray) -> list[ndarray]:
    return [
        np.ascontiguousarray(array, np.float32).reshape(-1, 3) for array in np.broadcast_arrays(origins, directions)
    ]
