"""All that is not an object: the table, the floor, walls, furniture, a robot's arm, and where the cameras stand."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator

from wholepart.data.generators.toys.materials import any_material, furnishing, log_uniform, plain, printed
from wholepart.data.generators.toys.solids import ROUND, SHARP, Solid, box, cylinder, normalised, rotation_about, tube
from wholepart.data.generators.toys.things import STAND_UP
from wholepart.geometry.look_at import pose_of

ROOM_SIZE = 9.0
FIELD_OF_VIEW = (28, 100)  # in degrees, across the image


@dataclass(frozen=True)
class Viewpoints:
    pose: Float[ndarray, "V 4 4"]
    focal: float
    """In half widths of the image."""
    heading: float
    """The azimuth in the middle of the cameras' arc."""
    arc: float


def draw_viewpoints(rng: Generator, count: int, radius: float) -> Viewpoints:
    """Cameras on a ring or an arc that look at about the middle of toys within `radius` of the origin."""
    degrees = rng.uniform(*FIELD_OF_VIEW) if rng.random() < 0.4 else rng.uniform(40, 65)
    focal = 1 / np.tan(np.radians(degrees) / 2)
    distance = max(focal * radius * rng.uniform(1, 1.9), radius + 0.25, 0.5)
    heading = rng.uniform(0, 2 * np.pi)
    arc = 2 * np.pi if rng.random() < 0.75 else rng.uniform(1.2, 4.5)
    azimuth = heading + arc * ((np.arange(count) + 0.5 + rng.uniform(-0.4, 0.4, count)) / count - 0.5)
    lowest = rng.uniform(13, 40) if rng.random() < 0.85 else rng.uniform(40, 80)
    elevation = np.radians(rng.uniform(lowest, min(89, lowest + rng.choice([5, 25, 35, 45])), count))
    back = np.stack([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)], 1)
    up = np.array([0, 0, 1]) + rng.normal(0, rng.choice([0, 0.03, 0.15]), (count, 3))
    right = normalised(np.cross(up, back))
    target = rng.normal(0, 0.12 * radius, (count, 3)) * (1, 1, 0.3) + (0, 0, 0.04)
    eye = target + back * distance * rng.uniform(0.85, 1.2, (count, 1))
    return Viewpoints(pose_of(right, back, eye), float(focal), heading, arc)


def draw_room(rng: Generator, toy_points: Float[ndarray, "P 3"], viewpoints: Viewpoints) -> list[Solid]:
    """The table first, whose top is z = 0 and holds all of `toy_points`; then the rest of the room."""
    heading = rotation_about(2, rng.uniform(0, 2 * np.pi))
    footprint = (toy_points @ heading)[:, :2]
    low = footprint.min(0) - [log_uniform(rng, 0.02, 0.7) for _ in range(2)]
    high = footprint.max(0) + np.array([log_uniform(rng, 0.02, 0.7) for _ in range(2)])
    size = high - low
    centre = np.append((low + high) / 2, 0)
    rounding = SHARP / 5
    on_floor = rng.random() < 0.12
    if on_floor:
        size = np.full(2, ROOM_SIZE)
    elif rng.random() < 0.15:
        rounding = ROUND
        size = np.full(2, 2 * np.linalg.norm(footprint - centre[:2], axis=1).max() + log_uniform(rng, 0.08, 0.6))

    thickness = rng.uniform(0.015, 0.06)
    drop = log_uniform(rng, 0.15, 0.9)
    table = box((*size, thickness), furnishing(rng, (0.0018, 0.007)), rounding).moved((0, 0, -thickness))
    pedestal = box((*size * rng.uniform(0.2, 0.95), drop), plain(rng)).moved((0, 0, -drop - thickness))
    floor = box((ROOM_SIZE, ROOM_SIZE, 0.1), furnishing(rng, (0.005, 0.03))).moved((0, 0, -drop - 0.1))
    solids = [table, pedestal, floor, *_walls(rng, drop)]
    eyes = viewpoints.pose[:, :3, 3] @ heading - centre
    solids += _furniture(rng, high - low if on_floor else size, 0 if on_floor else drop, eyes)
    solids = [solid.moved(centre).rotated(heading) for solid in solids]

    if viewpoints.arc < 2.6 and rng.random() < 0.6:
        behind = rotation_about(2, viewpoints.heading + np.pi + rng.uniform(-0.4, 0.4))
        start = (toy_points @ behind)[:, 0].max() + rng.uniform(0.02, 0.25)
        wall = box((0.1, rng.uniform(0.8, 3), rng.uniform(0.3, 1.5) + drop), furnishing(rng, (0.003, 0.02)))
        solids.append(wall.moved((start + 0.05, 0, -drop)).rotated(behind))
    elif rng.random() < 0.08:
        solids += _arm(rng, toy_points)
    return solids


def _walls(rng: Generator, drop: float) -> list[Solid]:
    walls = []
    for side in range(4):
        material = printed(rng) if rng.random() < 0.35 else furnishing(rng, (0.002, 0.006))
        wall = box((0.01, ROOM_SIZE / 10, 0.6), material).scaled(10)
        walls.append(
            wall.moved((rng.uniform(2.6, ROOM_SIZE / 2), 0, -drop)).rotated(rotation_about(2, side * np.pi / 2))
        )
    return walls


def _furniture(rng: Generator, table_size: ndarray, drop: float, eyes: Float[ndarray, "V 3"]) -> list[Solid]:
    """Cabinets, seats and other tables with things on them, clear of the table and below any camera near them."""
    solids = []
    for _ in range(rng.choice([0, 4, 10, 20, 30])):
        size = np.array([log_uniform(rng, 0.3, 1.1), log_uniform(rng, 0.15, 1.1), rng.uniform(0.2, drop + 0.7)])
        place = rng.uniform(-1, 1, 2) * (table_size / 2 + 1.2)
        radius = np.linalg.norm(size[:2]) / 2
        if np.linalg.norm((np.abs(place) - table_size / 2).clip(min=0)) < radius + 0.08:
            continue
        sight_lines = np.linspace(0, 1.1, 12)[:, None, None] * eyes
        passing = sight_lines[np.linalg.norm(sight_lines[..., :2] - place, axis=-1) < radius + 0.25]
        size[2] = min(size[2], passing[:, 2].min(initial=np.inf) + drop - 0.25)
        if size[2] < 0.05:
            continue
        parts = [box(size, any_material(rng, 0.3), rng.choice([SHARP, 0.4]))]
        for _ in range(rng.integers(4)):
            thing = box(rng.uniform(0.04, 0.2, 3), any_material(rng, 0.5), rng.choice([SHARP, ROUND]))
            parts.append(thing.moved(size * (*rng.uniform(-0.35, 0.35, 2), 1)))
        turn = rotation_about(2, rng.uniform(0, np.pi))
        solids += [part.rotated(turn).moved((*place, -drop)) for part in parts]
    return solids


def _arm(rng: Generator, toy_points: Float[ndarray, "P 3"]) -> list[Solid]:
    """A robot's arm, mounted beside the toys, that reaches over them."""
    heading = rotation_about(2, rng.uniform(0, 2 * np.pi))
    width = rng.uniform(0.07, 0.13)
    base = (toy_points @ heading)[:, 0].max() + width + rng.uniform(0.03, 0.2)
    clearance = toy_points[:, 2].max() + width
    shoulder = np.array([base, rng.uniform(0.15, 0.3)])
    elbow = np.array([base + rng.uniform(-0.03, 0.2), max(clearance, shoulder[1]) + rng.uniform(0.2, 0.4)])
    wrist = np.array([base - rng.uniform(0.1, 0.4), clearance + rng.uniform(0.12, 0.35)])
    shell, trim = plain(rng), plain(rng)
    solids = [
        cylinder(1.6 * width, 0.03, trim).moved((base, 0, 0)),
        cylinder(width, shoulder[1], shell).moved((base, 0, 0)),
    ]
    for start, end in ((shoulder, elbow), (elbow, wrist)):
        solids.append(tube(np.stack([start, end]), 0.85 * width, shell).rotated(STAND_UP))
    for x, z in (shoulder, elbow, wrist):
        solids.append(cylinder(1.15 * width, 1.3 * width, trim).rotated(STAND_UP).moved((x, 0.65 * width, z)))
    solids.append(box((0.03, 0.08, 0.12), trim).moved((wrist[0], 0, wrist[1] - 0.12 - width / 3)))
    return [solid.rotated(heading) for solid in solids]
