"""Closed triangle meshes from which toys are put together: lofts, boxes, ellipsoids and tubes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray
from numpy.typing import ArrayLike

from wholepart.data.generators.toys.materials import Material

CREASE = np.cos(np.radians(40))  # Faces that meet at a greater angle are not shaded smoothly across their edge.
ROUND, SHARP = 1.0, 0.05  # Values of a loft's `rounding`.
TUBE_SIDES = 10


@dataclass(frozen=True)
class Solid:
    """A closed mesh of F triangles, each anticlockwise as seen from outside."""

    corners: Float[ndarray, "F 3 3"]
    normals: Float[ndarray, "F 3 3"]
    """The shading normal at each corner."""
    uv: Float[ndarray, "F 3 2"]
    """The texture coordinates of each corner, in metres."""
    materials: tuple[Material, ...]
    material_index: Int[ndarray, " F"]

    @cached_property
    def area_normals(self) -> Float[ndarray, "F 3"]:
        """Each face's outward normal, as long as the face's area."""
        return _area_normals(self.corners)

    def moved(self, by: ArrayLike) -> "Solid":
        return replace(self, corners=self.corners + np.asarray(by, np.float32))

    def rotated(self, rotation: Float[ndarray, "3 3"]) -> "Solid":
        transposed = rotation.T.astype(np.float32)
        return replace(self, corners=self.corners @ transposed, normals=self.normals @ transposed)

    def scaled(self, factor: float) -> "Solid":
        return replace(self, corners=self.corners * np.float32(factor), uv=self.uv * np.float32(factor))

    def painted(self, material: Material, low: float = -np.inf, high: float = np.inf, axis: int = 2) -> "Solid":
        """With another material on the faces whose centres lie between `low` and `high` along `axis`."""
        centres = self.corners[..., axis].mean(1)
        index = np.where((centres >= low) & (centres <= high), len(self.materials), self.material_index)
        return replace(self, materials=(*self.materials, material), material_index=index)


def rotation_about(axis: int, angle: float) -> Float[ndarray, "3 3"]:
    """The anticlockwise rotation about a coordinate axis, by an angle in radians."""
    first, second = (axis + 1) % 3, (axis + 2) % 3
    rotation = np.eye(3)
    rotation[first, first] = rotation[second, second] = np.cos(angle)
    rotation[second, first] = np.sin(angle)
    rotation[first, second] = -np.sin(angle)
    return rotation


Z_TO_X = rotation_about(1, np.pi / 2)
Z_TO_Y = rotation_about(0, -np.pi / 2)


def normalised(vectors: Float[ndarray, "*batch 3"]) -> Float[ndarray, "*batch 3"]:
    return vectors / np.sqrt(np.einsum("...i,...i->...", vectors, vectors) + 1e-30)[..., None]


def loft(
    profile: Sequence[tuple[float, float]],
    size: ArrayLike,
    material: Material,
    rounding: float = ROUND,
) -> Solid:
    """A cross-section swept up the z axis. The solid stands on z = 0.

    Args:
        profile: (width, height) pairs as fractions of `size`, from the bottom's outer edge on. A profile that goes up
            and then down again at a smaller width makes a vessel.
        size: The extent along x, y and z.
        rounding: The radius of the section's corners, from `SHARP` for a rectangle to `ROUND` for an ellipse.
    """
    per_corner = 2 if rounding < 0.15 else 5
    angles = (np.arange(4 * per_corner) + 0.5) * np.pi / 2 / per_corner
    circle = np.stack([np.cos(angles), np.sin(angles)], 1)
    section = np.sign(circle) * (1 - rounding) + rounding * circle
    widths, heights = np.array([(0, profile[0][1]), *profile, (0, profile[-1][1])]).T
    rings = np.empty((len(widths), len(section), 3))
    rings[..., :2] = widths[:, None, None] * section / 2
    rings[..., 2] = heights[:, None]
    return from_rings(rings * np.asarray(size), material)


def box(size: ArrayLike, material: Material, rounding: float = SHARP) -> Solid:
    """A box, or with more `rounding` a tin or a cylinder, that stands on z = 0."""
    return loft([(1, 0), (1, 1)], size, material, rounding)


def cylinder(diameter: float, height: float, material: Material) -> Solid:
    return box((diameter, diameter, height), material, ROUND)


def ellipsoid(size: ArrayLike, material: Material, fullness: float = 1.0, rounding: float = ROUND) -> Solid:
    """An ellipsoid about the origin. A `fullness` under 1 makes it more like a cushion."""
    latitudes = np.linspace(-np.pi / 2, np.pi / 2, 11)[1:-1]
    profile = [(np.cos(angle) ** fullness, 0.52 * np.sin(angle)) for angle in latitudes]
    return loft(profile, size, material, rounding)


def tube(path: Float[ndarray, "R 2"], widths: ArrayLike, material: Material, height: float | None = None) -> Solid:
    """A rod along a path in the plane z = 0. It is round, unless it is given a `height` of its own."""
    radii = np.broadcast_to(np.asarray(widths) / 2, len(path))[:, None, None]
    centres = np.pad(path, ((0, 0), (0, 1)))
    along = normalised(np.gradient(centres, axis=0))
    sideways = np.stack([-along[:, 1], along[:, 0], along[:, 2]], 1)
    angles = (np.arange(TUBE_SIDES) * 2 * np.pi / TUBE_SIDES)[:, None]
    upward = (radii if height is None else height / 2) * np.sin(angles) * np.array([0, 0, 1])
    rings = centres[:, None] + radii * np.cos(angles) * sideways[:, None] + upward
    ends = np.broadcast_to(centres[[0, -1], None], (2, TUBE_SIDES, 3))
    return from_rings(np.concatenate([ends[:1], rings, ends[1:]]), material)


def arc(radius: float, start: float, end: float, points: int = 9) -> Float[ndarray, "R 2"]:
    """A path along a circle about the origin, between two angles in radians."""
    angles = np.linspace(start, end, points)
    return radius * np.stack([np.cos(angles), np.sin(angles)], 1)


def from_rings(rings: Float[ndarray, "R S 3"], material: Material) -> Solid:
    """Joins R closed rings of S points each. The first and the last ring must have shrunk to a point."""
    count, sides = rings.shape[:2]
    vertices = rings.reshape(-1, 3).astype(np.float32)
    here = np.arange((count - 1) * sides)
    beside = here - here % sides + (here + 1) % sides
    lower = np.stack([here, beside, beside + sides], 1)[sides:]
    upper = np.stack([here, beside + sides, here + sides], 1)[:-sides]
    faces = np.concatenate([lower, upper])
    corners = vertices[faces]

    area_normals = _area_normals(corners)
    face_normals = normalised(area_normals)[:, None]
    around = np.zeros_like(vertices)
    np.add.at(around, faces, area_normals[:, None])
    smooth = normalised(around)[faces]
    normals = np.where((smooth * face_normals).sum(-1, keepdims=True) > CREASE, smooth, face_normals)

    # Triplanar mapping: a face takes its texture along the axis that it faces most. Each side gets another patch.
    facing = np.abs(area_normals).argmax(1)
    in_plane = np.array([[1, 2], [0, 2], [0, 1]])[facing]
    side = facing + 3 * (area_normals[np.arange(len(faces)), facing] > 0)
    uv = np.take_along_axis(corners, in_plane[:, None], 2) + (side[:, None, None] * (0.37, 0)).astype(np.float32)
    return Solid(corners, normals, uv, (material,), np.zeros(len(faces), int))


def _area_normals(corners: Float[ndarray, "F 3 3"]) -> Float[ndarray, "F 3"]:
    first, second, third = np.unstack(corners, axis=1)
    edges = second - first, third - first  # Inside the call, these take mypy half a minute.
    return np.cross(*edges) / 2
