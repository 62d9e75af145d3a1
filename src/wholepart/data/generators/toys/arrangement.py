"""Puts toys on the table: apart, touching, in rows, stacked, inside each other or heaped, but never intersecting."""

from dataclasses import dataclass, replace

import numpy as np
import scipy
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator

from wholepart.data.generators.toys.materials import any_material, log_uniform
from wholepart.data.generators.toys.solids import Solid, normalised, rotation_about
from wholepart.data.generators.toys.things import KINDS

MAX_OBJECTS = 25
SPACING = 0.0028  # between the points that stand for a surface
CELL = 0.004  # the side of a cell in the height map of all that has been placed
CELLS = 768  # along each side of that map, which is centred on the origin
PROBES = 500  # points of a toy that are tested against the height map
MAX_HEIGHT = 0.36
ROW_SHARE = 0.14  # of toys, that stand flush beside another of their shape, as goods on a shelf do


@dataclass(frozen=True)
class Toy:
    """One object: its solids, and points all over their surfaces, in random order."""

    solids: list[Solid]
    points: Float[ndarray, "P 3"]
    normals: Float[ndarray, "P 3"]

    @staticmethod
    def of(solids: list[Solid], rng: Generator) -> "Toy":
        corners = np.concatenate([solid.corners for solid in solids])
        area_normals = np.concatenate([solid.area_normals for solid in solids])
        area = np.linalg.norm(area_normals, axis=1).cumsum()
        count = int(area[-1] / SPACING**2) + 1
        face = np.searchsorted(area, (np.arange(count) + 0.5) * area[-1] / count)
        # The golden-ratio sequence spreads a face's points more evenly than random numbers would.
        u, v = (np.arange(count)[:, None] * (0.7548777, 0.5698403) % 1).T.astype(np.float32)
        u, v = np.where(u + v > 1, [1 - u, 1 - v], [u, v])[..., None]
        points = (1 - u - v) * corners[face, 0] + u * corners[face, 1] + v * corners[face, 2]
        order = rng.permutation(count)
        return Toy(solids, points[order], normalised(area_normals)[face[order]])

    @property
    def box(self) -> Float[ndarray, "2 3"]:
        corners = np.concatenate([solid.corners.reshape(-1, 3) for solid in self.solids])
        return np.stack([corners.min(0), corners.max(0)])

    def moved(self, by: Float[ndarray, " 3"]) -> "Toy":
        return Toy([solid.moved(by) for solid in self.solids], self.points + by.astype(np.float32), self.normals)

    def rotated(self, rotation: Float[ndarray, "3 3"]) -> "Toy":
        """Rotated, then put back on the table, over the origin."""
        transposed = rotation.T.astype(np.float32)
        toy = Toy(
            [solid.rotated(rotation) for solid in self.solids], self.points @ transposed, self.normals @ transposed
        )
        low, high = toy.box
        return toy.moved(-np.append((low + high)[:2] / 2, low[2]))


def draw_toy(rng: Generator, scale: float) -> Toy:
    """A toy of a random kind, at rest on the table."""
    frequencies = np.array([kind.frequency for kind in KINDS])
    kind = KINDS[rng.choice(len(KINDS), p=frequencies / frequencies.sum())]
    toy = Toy.of([solid.scaled(scale) for solid in kind.make(rng)], rng)
    tipped = np.eye(3) if rng.random() < kind.upright else _resting_rotation(toy, rng)
    return toy.rotated(rotation_about(2, rng.uniform(0, 2 * np.pi)) @ tipped)


def _resting_rotation(toy: Toy, rng: Generator) -> Float[ndarray, "3 3"]:
    """Turns downward a face of the convex hull: the one that is nearest the centre along a random direction."""
    corners = np.concatenate([solid.corners[:, 0] for solid in toy.solids])
    planes = scipy.spatial.ConvexHull(corners, qhull_options="QJ").equations
    height = -(planes[:, :3] @ toy.points.mean(0) + planes[:, 3])
    down = normalised(rng.standard_normal(3))
    for _ in range(3):  # The toy tips over onto the face through which the vertical leaves its hull.
        down = planes[(planes[:, :3] @ down / height).argmax(), :3]
    return scipy.spatial.transform.Rotation.align_vectors([0, 0, -1], down)[0].as_matrix()


class _HeightMap:
    """The top of whatever stands over each cell of the table."""

    def __init__(self) -> None:
        self.heights = np.zeros((CELLS, CELLS), np.float32)

    def add(self, toy: Toy) -> None:
        x, y = self._cells(toy.points[:, :2])
        np.maximum.at(self.heights, (x, y), toy.points[:, 2])

    def lifts(self, toy: Toy, places: Float[ndarray, "N 2"], probes: int | None = PROBES) -> Float[ndarray, " N"]:
        """How far above the table the toy would come to rest at each place."""
        points = toy.points[:probes]
        return (
            (self.heights[self._cells(places[:, None] + points[:, :2])] - points[:, 2].clip(min=0)).max(1).clip(min=0)
        )

    @staticmethod
    def _cells(places: ndarray) -> tuple[ndarray, ndarray]:
        cells = (places / CELL + CELLS / 2).astype(int).clip(0, CELLS - 1)
        return cells[..., 0], cells[..., 1]


def arrange(rng: Generator, count: int, reach: float) -> list[Toy]:
    """`count` toys, whose centres lie within `reach` of the origin along x and y as far as there is room."""
    scale = rng.uniform(0.85, 1.15)
    toys: list[Toy] = []
    for _ in range(count):
        is_twin = toys and rng.random() < 0.07
        toy = (
            toys[-1].rotated(rotation_about(2, rng.choice([0, rng.uniform(0, 6)]))) if is_twin else draw_toy(rng, scale)
        )
        toys.append(toy)
    # Large toys tend to come first, so that smaller ones end up on top of them.
    toys.sort(key=lambda toy: -len(toy.points) * log_uniform(rng, 1, 6))

    stacking = rng.choice([0, 0.15, 0.3, 0.55], p=[0.08, 0.27, 0.35, 0.3])
    touching = rng.uniform(0.1, 0.8)
    height_map = _HeightMap()
    placed: list[Toy] = []
    for toy in toys:
        special = None
        if placed and rng.random() < ROW_SHARE:
            special = _in_a_row(placed[rng.integers(len(placed))], height_map, rng)
        elif placed and rng.random() < stacking:
            special = _stacked(toy, placed, height_map, rng) or _stacked(toy, placed, height_map, rng)
        neighbour = placed[rng.integers(len(placed))] if placed and rng.random() < touching else None
        placed.append(special or _on_table(toy, reach, neighbour, height_map, rng))
        height_map.add(placed[-1])
    return placed


def _stacked(toy: Toy, placed: list[Toy], height_map: _HeightMap, rng: Generator) -> Toy | None:
    """On or in another toy, or leaning on it; None if the other is too small or the stack too tall."""
    below = placed[rng.integers(len(placed))]
    base = below.box
    base_size = base[1] - base[0]
    size = np.ptp(toy.box, axis=0)
    top = below.points[below.points[:, 2] > base[1, 2] - 0.2 * base_size[2], :2]
    if np.ptp(top, axis=0).prod() < 0.35 * size[:2].prod():
        return None
    place = base.mean(0)[:2] + rng.normal(0, 0.1, 2) * base_size[:2]
    if base_size[2] < 0.7 * size[:2].max() and rng.random() < 0.3:
        heading = rotation_about(2, rng.uniform(0, 2 * np.pi))
        toy = toy.rotated(heading @ rotation_about(1, rng.uniform(0.2, 0.7)) @ heading.T)
        place += heading[:2, 0] * 0.5 * base_size[:2]
    lift = height_map.lifts(toy, place[None], probes=None)[0]
    return toy.moved(np.append(place, lift)) if lift + size[2] < MAX_HEIGHT else None


def _in_a_row(first: Toy, height_map: _HeightMap, rng: Generator) -> Toy | None:
    """A copy in other materials against one of a toy's upright sides; None if it has none, or there is no room."""
    sides = np.flatnonzero(np.abs(first.normals[:, 2]) < 0.05)
    if len(sides) < 0.15 * len(first.points) or first.box[0, 2] > 1e-4:
        return None
    direction = normalised(first.normals[sides[0]] * (1, 1, 0))
    along = first.points @ direction
    shift = (np.ptp(along) + log_uniform(rng, 0.0005, 0.003)) * direction
    # The height map is too coarse to tell the copy from the first toy where they touch.
    is_outer = along > along.min() + 1.5 * CELL
    outer = Toy(first.solids, first.points[is_outer], first.normals[is_outer])
    if not len(outer.points) or height_map.lifts(outer, shift[None, :2], probes=None)[0] > 0:
        return None
    materials = {material: any_material(rng) for solid in first.solids for material in solid.materials}
    solids = [replace(solid, materials=tuple(materials[old] for old in solid.materials)) for solid in first.solids]
    return replace(first, solids=solids).moved(shift)


def _on_table(toy: Toy, reach: float, neighbour: Toy | None, height_map: _HeightMap, rng: Generator) -> Toy:
    """At a free place, from which it slides towards `neighbour` until it touches something."""
    places = rng.uniform(-1, 1, (32, 2)) * reach * np.linspace(1, 1.8, 32)[:, None]
    free = places[height_map.lifts(toy, places) == 0]
    place = next((place for place in free if height_map.lifts(toy, place[None], probes=None)[0] == 0), None)
    if place is None:
        return _on_table(toy, 1.3 * reach, neighbour, height_map, rng)
    if neighbour is not None:
        target = neighbour.box.mean(0)[:2]
        path = np.linspace(place, target, int(np.linalg.norm(target - place) / (CELL / 2)) + 2)
        step = max(0, int((height_map.lifts(toy, path) > 0).argmax()) - 1)
        while height_map.lifts(toy, path[step, None], probes=None)[0] > 0:  # The probes alone can miss a contact.
            step -= 1
        place = path[step]
    return toy.moved(np.append(place, 0))
