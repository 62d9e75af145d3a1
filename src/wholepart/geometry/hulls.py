"""Convex hulls with few corners, cutting them apart, and the tightest box round one."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from numpy import ndarray
from scipy.spatial import ConvexHull, QhullError

UP = np.array([0.0, 0.0, 1.0])
TILTED_GAIN = 0.75  # A box that is not upright must have less than this share of the upright one's volume.
TILTS_TRIED = 24


@dataclass(frozen=True)
class Hull:
    vertices: Float[ndarray, "P 3"]
    faces: Int[ndarray, "F 3"]
    """Anticlockwise, seen from outside."""
    normals: Float[ndarray, "F 3"]
    volume: float

    @staticmethod
    def of(points: Float[ndarray, "N 3"]) -> "Hull | None":
        """None if the points span no volume."""
        try:
            hull = ConvexHull(points)
        except QhullError, ValueError:
            return None
        normals = hull.equations[:, :3]
        is_outward = (_area_normals(points, hull.simplices) * normals).sum(1) > 0
        corners, faces = np.unique(
            np.where(is_outward[:, None], hull.simplices, hull.simplices[:, ::-1]), return_inverse=True
        )
        return Hull(points[corners], faces.reshape(-1, 3), normals, float(hull.volume))

    def below(self, normal: Float[ndarray, " 3"], level: float) -> "Hull | None":
        """The part in which the product of a point and `normal` is at most `level`."""
        height = self.vertices @ normal - level
        start = self.faces.ravel()
        end = np.roll(self.faces, 1, 1).ravel()
        crosses = (height[start] < 0) & (height[end] > 0)
        start = start[crosses]
        end = end[crosses]
        share = (height[start] / (height[start] - height[end]))[:, None]
        crossings = (1 - share) * self.vertices[start] + share * self.vertices[end]
        return Hull.of(np.concatenate([self.vertices[height <= 0], crossings]))

    def overlap(self, other: "Hull") -> tuple[Float[ndarray, " 3"], float]:
        """The face normal along which `other` is soonest moved clear of this hull, and how far. Negative if it is."""
        directions = np.concatenate([self.normals, -other.normals])
        depths = (self.vertices @ directions.T).max(0) - (other.vertices @ directions.T).min(0)
        return directions[depths.argmin()], float(depths.min())

    def box_axes(self) -> Float[ndarray, "3 3"]:
        """As columns, those of a tight box: upright, unless one that lies on a large face is much smaller.

        The third axis is the one nearest to z, and the first is the longer of the others.
        """
        areas = np.linalg.norm(_area_normals(self.vertices, self.faces), axis=1)
        tilts = self.normals[np.argsort(-areas)[:TILTS_TRIED]]
        candidates = [_tightest_about(self.vertices, axis) for axis in (UP, *tilts)]
        volumes = np.array([np.ptp(self.vertices @ axes, axis=0).prod() for axes in candidates])
        volumes[0] *= TILTED_GAIN
        axes = candidates[volumes.argmin()].T

        vertical = np.abs(axes[:, 2]).argmax()
        level = np.delete(axes, vertical, 0)
        z = axes[vertical] * np.sign(axes[vertical, 2])
        x = level[np.ptp(self.vertices @ level.T, axis=0).argmax()]
        return np.stack([x, np.cross(z, x), z], 1)


def extreme_points(points: Float[ndarray, "N 3"], directions: int) -> Float[ndarray, "P 3"]:
    """Those that lie farthest in evenly spread directions. Their hull is nearly that of all, with few corners."""
    step = np.arange(directions) + 0.5
    height = 1 - 2 * step / directions
    azimuth = step * math.pi * (3 - math.sqrt(5))
    radius = np.sqrt(1 - height**2)
    spiral = np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), height])
    # Whitening spreads the corners over the whole of a long or flat shape, and not only over its ends.
    variance, axes = np.linalg.eigh(np.cov(points.T))
    whitened = points @ (axes / np.sqrt(variance.clip(min=1e-12 * variance[-1])))
    return points[np.unique((whitened @ spiral).argmax(0))]


def _area_normals(vertices: Float[ndarray, "P 3"], faces: Int[ndarray, "F 3"]) -> Float[ndarray, "F 3"]:
    first, second, third = vertices[faces.T]
    return np.cross(second - first, third - first) / 2


def _tightest_about(points: Float[ndarray, "P 3"], axis: Float[ndarray, " 3"]) -> Float[ndarray, "3 3"]:
    """The smallest rectangle round a convex outline lies along one of the outline's edges."""
    first = np.cross(axis, np.eye(3)[np.abs(axis).argmin()])
    first /= np.linalg.norm(first)
    plane = np.stack([first, np.cross(axis, first)])
    along = ConvexHull(points @ plane.T).equations[:, :2] @ plane  # (edges, 3)
    across = np.cross(axis, along)
    best = (np.ptp(points @ along.T, axis=0) * np.ptp(points @ across.T, axis=0)).argmin()
    return np.stack([along[best], across[best], axis], 1)
