"""The kinds of toy. Each function draws one, at about its natural size, as solids that may overlap."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from wholepart.data.generators.toys.materials import Material, any_material, log_uniform, metal, plain, printed
from wholepart.data.generators.toys.solids import (
    ROUND,
    SHARP,
    Z_TO_X,
    Z_TO_Y,
    Solid,
    arc,
    box,
    cylinder,
    ellipsoid,
    loft,
    rotation_about,
    tube,
)

STAND_UP = rotation_about(0, np.pi / 2)  # Turns a path in the plane z = 0 into one in the plane y = 0.


def packet(rng: Generator) -> list[Solid]:
    height = log_uniform(rng, 0.06, 0.27)
    width = height * rng.uniform(0.45, 0.95)
    solid = box((width, max(0.018, width * rng.uniform(0.2, 0.7)), height), any_material(rng, 0.9))
    return [solid.painted(any_material(rng), low=0.99 * height) if rng.random() < 0.25 else solid]


def block(rng: Generator) -> list[Solid]:
    size = log_uniform(rng, 0.035, 0.1) * (np.ones(3) if rng.random() < 0.35 else rng.uniform(0.55, 1.5, 3))
    solid = box(size, any_material(rng, 0.2), rng.choice([SHARP, SHARP, 0.2]))
    if rng.random() < 0.15:
        solid = solid.painted(any_material(rng), low=0.99 * size[2]).painted(any_material(rng), 0.45 * size[0], axis=0)
    return [solid]


def slab(rng: Generator) -> list[Solid]:
    """A card, a sponge, a phone, a coaster or a book."""
    length = log_uniform(rng, 0.06, 0.2)
    size = length, length * rng.uniform(0.45, 1), log_uniform(rng, 0.005, 0.03)
    solid = box(size, any_material(rng, 0.35), rng.choice([SHARP, SHARP, 0.25, ROUND]))
    return [solid.painted(any_material(rng, 0.4), low=0.99 * size[2]) if rng.random() < 0.3 else solid]


def pouch(rng: Generator) -> list[Solid]:
    length = log_uniform(rng, 0.08, 0.22)
    size = length * np.array([1, rng.uniform(0.4, 0.85), rng.uniform(0.15, 0.4)])
    return [ellipsoid(size, any_material(rng, 0.75), rng.uniform(0.3, 0.9), rng.uniform(0.2, 0.6))]


def can(rng: Generator) -> list[Solid]:
    """A can, a tin, a tub or a jar, with a lid of its own material."""
    width = log_uniform(rng, 0.045, 0.12)
    is_round = rng.random() < 0.75
    height = width * rng.uniform(0.35, 2.1)
    size = width, width if is_round else width * rng.uniform(0.5, 0.9), height
    foot = 1.0 if rng.random() < 0.8 else rng.uniform(0.75, 0.95)
    lid = rng.choice([0.03, rng.uniform(0.05, 0.25), 0.5], p=[0.55, 0.37, 0.08])
    brim = rng.uniform(0.97, 1.06) if lid < 0.5 else 1.0
    profile = [(foot, 0), (1, 0.99 - lid), (brim, 1 - lid), (brim, 1), (0.9, 1), (0.88, 1 - 0.003 / height)]
    solid = loft(profile, size, any_material(rng, 0.6), ROUND if is_round else rng.uniform(0.3, 0.6))
    if rng.random() < 0.25:
        return [solid]
    return [solid.painted(metal(rng) if rng.random() < 0.5 else plain(rng), low=(0.99 - lid) * height)]


def bottle(rng: Generator) -> list[Solid]:
    height = log_uniform(rng, 0.1, 0.28)
    width = height * rng.uniform(0.25, 0.52)
    shoulder = rng.uniform(0.5, 0.75)
    waist = rng.uniform(0.82, 1.03)
    neck = rng.uniform(0.22, 0.5)
    profile = [(0.88, 0), (1, 0.04), (1, 0.15), (waist, 0.65 * shoulder), (1, shoulder)]
    profile += [(rng.uniform(0.55, 0.9), (shoulder + 0.87) / 2), (neck, 0.87)]
    material = any_material(rng)
    flatness = 1.0 if rng.random() < 0.5 else rng.uniform(0.5, 0.8)
    body = loft(profile, (width, width * flatness, height), material, ROUND if flatness == 1 else rng.uniform(0.6, 1))
    if rng.random() < 0.75:
        body = body.painted(printed(rng), 0.15 * height, rng.choice([0.65, 1]) * shoulder * height)
    cap_material = material if rng.random() < 0.35 else plain(rng)
    cap_profile = [(1, 0), (1, 0.6), (rng.choice([1, 0.4]), 0.65), (rng.choice([1, 0.3]), 1)]
    cap = loft(cap_profile, (1.1 * neck * width, 1.1 * neck * width, 0.15 * height), cap_material)
    parts = [body, cap.moved((0, 0, 0.85 * height))]
    if rng.random() < 0.2:
        nozzle = box((0.8 * width, 0.3 * width, 0.12 * height), cap_material, 0.4)
        parts.append(nozzle.moved((0.2 * width, 0, 0.96 * height)))
    return parts


def _vessel(rng: Generator, size: tuple[float, float, float], foot: float, rounding: float = ROUND) -> Solid:
    """An open container whose bottom is `foot` times as wide as its rim."""
    wall = rng.uniform(0.003, 0.006)
    thickness = 2 * wall / min(size[:2])
    floor = min(0.4, wall / size[2])
    bulge = rng.uniform(1, 2.6)
    outside = [(1 - (1 - foot) * (1 - level) ** bulge, level) for level in (0, 0.2, 0.45, 0.75, 1)]
    inside = [(width - thickness, floor + level * (1 - floor)) for width, level in reversed(outside)]
    return loft(outside + inside, size, any_material(rng, 0.12), rounding)


def cup(rng: Generator) -> list[Solid]:
    """A beaker; with a handle, a mug or a pitcher."""
    width = log_uniform(rng, 0.05, 0.125)
    height = width * rng.uniform(0.75, 1.6)
    parts = [_vessel(rng, (width, width, height), rng.uniform(0.65, 1))]
    if rng.random() < 0.45:
        handle = tube(arc(0.3 * height, -1.75, 1.75), rng.uniform(0.007, 0.014), parts[0].materials[0])
        parts.append(handle.rotated(STAND_UP).moved((0.5 * width, 0, 0.55 * height)))
    return parts


def dish(rng: Generator) -> list[Solid]:
    """A bowl, a plate, a tray or a pan."""
    width = log_uniform(rng, 0.1, 0.24)
    height = width * rng.uniform(0.1, 0.5)
    if rng.random() < 0.2:
        return [_vessel(rng, (width, width * rng.uniform(0.6, 1), height), rng.uniform(0.85, 1), rng.uniform(0.1, 0.4))]
    parts = [_vessel(rng, (width, width, height), rng.uniform(0.35, 0.7))]
    if rng.random() < 0.12:
        handle = box((0.7 * width, 0.022, 0.012), plain(rng), 0.5)
        parts.append(handle.moved((0.82 * width, 0, max(0, height - 0.014))))
    return parts


def ball(rng: Generator) -> list[Solid]:
    """A ball or a fruit."""
    diameter = log_uniform(rng, 0.035, 0.105)
    if rng.random() < 0.55:
        return [ellipsoid(np.full(3, diameter), any_material(rng, 0.15))]
    size = diameter * np.array([1, rng.uniform(0.9, 1), rng.uniform(0.8, 1.45)])
    taper = rng.uniform(0, 0.4)
    latitudes = np.linspace(-np.pi / 2, np.pi / 2, 11)[1:-1]
    profile = [(np.cos(angle) * (1 - taper * np.sin(angle)), np.sin(angle) / 2) for angle in latitudes]
    return [loft(profile, size, plain(rng))]


def bent_rod(rng: Generator) -> list[Solid]:
    """A banana, a cucumber or a length of hose."""
    length = log_uniform(rng, 0.11, 0.25)
    bend = rng.uniform(0.2, 2)
    widths = log_uniform(rng, 0.014, 0.045) * np.sin(np.linspace(0.15, np.pi - 0.15, 11)) ** rng.uniform(0, 0.7)
    return [tube(arc(length / bend, 0, bend, 11), widths, plain(rng))]


def ring(rng: Generator) -> list[Solid]:
    """A roll of tape."""
    diameter = log_uniform(rng, 0.05, 0.12)
    path = arc(diameter / 2, 0, 2 * np.pi + 0.1, 18)
    return [tube(path, diameter * rng.uniform(0.12, 0.35), plain(rng), diameter * rng.uniform(0.15, 0.5))]


def pen(rng: Generator) -> list[Solid]:
    length, width = log_uniform(rng, 0.08, 0.17), log_uniform(rng, 0.009, 0.024)
    cap = cylinder(width * rng.uniform(0.8, 1.2), 0.3 * length, plain(rng))
    return [cylinder(width, 0.75 * length, any_material(rng, 0.4)), cap.moved((0, 0, 0.7 * length))]


def screwdriver(rng: Generator) -> list[Solid]:
    length, width = rng.uniform(0.07, 0.12), rng.uniform(0.018, 0.036)
    profile = [(0.6, 0), (1, 0.12), (1, 0.55), (0.7, 0.8), (0.85, 0.92), (0.5, 1)]
    handle = loft(profile, (width, width, length), plain(rng))
    if rng.random() < 0.5:
        handle = handle.painted(plain(rng), 0.12 * length, 0.55 * length)
    return [handle, cylinder(rng.uniform(0.005, 0.009), length * rng.uniform(1.6, 2.2), metal(rng))]


def bolt(rng: Generator) -> list[Solid]:
    """A bolt, a peg or a chess piece."""
    width = log_uniform(rng, 0.009, 0.022)
    material = metal(rng) if rng.random() < 0.6 else plain(rng)
    head = cylinder(width * rng.uniform(1.4, 2), 0.8 * width, material)
    return [head, cylinder(width, width * rng.uniform(2.5, 6), material)]


def hammer(rng: Generator) -> list[Solid]:
    """A hammer, a mallet or a brush."""
    length = log_uniform(rng, 0.17, 0.34)
    path = np.stack([np.linspace(0, length, 5), np.zeros(5)], 1)
    handle = tube(path, length * rng.uniform(0.06, 0.11, 5), plain(rng))
    if rng.random() < 0.4:
        handle = handle.painted(plain(rng), high=0.5 * length, axis=0)
    radius = length * rng.uniform(0.25, 1)
    span = length * rng.uniform(0.14, 0.22)
    widths = length * rng.uniform(0.08, 0.13) * np.array([1, rng.uniform(0.6, 1), 1, 0.9, rng.uniform(0.3, 1)])
    head = tube(arc(radius, -span / radius, span / radius, 5), widths, metal(rng) if rng.random() < 0.7 else plain(rng))
    return [handle, head.moved((length - radius, 0, 0))]


def pliers(rng: Generator) -> list[Solid]:
    """Two crossed levers: pliers, a clamp or scissors."""
    length = log_uniform(rng, 0.09, 0.21)
    spread = rng.uniform(0.12, 0.38)
    pivot = rng.uniform(0.5, 0.68)
    thickness, width = length * rng.uniform(0.05, 0.18), length * rng.uniform(0.07, 0.15)
    grip = plain(rng)
    jaw = grip if rng.random() < 0.4 else any_material(rng, 0)
    along = length * np.array([0, 0.5 * pivot, pivot, (1 + pivot) / 2, 0.92, 1])
    across = length * np.array(
        [spread, rng.uniform(0.45, 0.9) * spread, 0.02, *rng.uniform(0.02, 0.14) * np.ones(2), 0.02]
    )
    tip = along[rng.integers(2, 5)]
    has_loops = rng.random() < 0.3
    parts = [ellipsoid((2.2 * width, 2.2 * width, thickness), grip).moved((pivot * length, 0, 0))]
    for side in (1, -1):
        lever = tube(np.stack([along, side * across], 1), width * np.array([0.8, 1, 1.2, 1, 0.8, 0.6]), grip, thickness)
        parts.append(lever.painted(jaw, low=tip, axis=0))
        if has_loops:
            loop = tube(arc(0.11 * length, 0, 2 * np.pi + 0.1, 12), 0.6 * width, grip, thickness)
            parts.append(loop.moved((-0.08 * length, side * across[0], 0)))
    return parts


def utensil(rng: Generator) -> list[Solid]:
    """A spoon, a knife, a spatula or a spanner."""
    length = log_uniform(rng, 0.13, 0.3)
    thickness = rng.uniform(0.005, 0.014)
    material = any_material(rng, 0)
    handle = box((0.72 * length, length * rng.uniform(0.06, 0.12), thickness), material, 0.5)
    size = length * rng.uniform(0.2, 0.45), length * rng.uniform(0.1, 0.28), thickness * rng.uniform(0.7, 1.3)
    head = box(size, material if rng.random() < 0.5 else metal(rng), rng.uniform(0.2, 1))
    return [handle, head.moved((0.33 * length + 0.4 * size[0], 0, 0))]


def power_tool(rng: Generator) -> list[Solid]:
    """A barrel on a grip: a drill, a glue gun or a hair dryer."""
    length = log_uniform(rng, 0.1, 0.2)
    width, height = length * rng.uniform(0.24, 0.36), length * rng.uniform(0.55, 0.9)
    shell = any_material(rng, 0.15)
    trim = plain(rng)
    nose = rng.uniform(0.3, 0.75)
    profile = [(0.7, 0), (1, 0.08), (1, 0.4), (0.95, 0.62), (nose, 0.72), (nose, 0.9), (0.6 * nose, 1)]
    barrel = loft(profile, (width, width, length), shell, rng.uniform(0.6, 1))
    barrel = barrel.painted(trim, low=rng.choice([0.7, 0.9, 2]) * length)
    grip = box((0.85 * width, 0.65 * width, height), shell if rng.random() < 0.55 else trim, 0.8)
    parts = [
        barrel.rotated(Z_TO_X).moved((-rng.uniform(0.1, 0.35) * length, 0, height)),
        grip.rotated(rotation_about(1, rng.uniform(0, 0.25))),
    ]
    if rng.random() < 0.6:
        battery = box(
            (rng.uniform(1.4, 2) * width, 1.15 * width, 0.65 * width), shell if rng.random() < 0.5 else trim, 0.3
        )
        parts.append(battery.moved((0.25 * width, 0, -0.3 * width)))
    return parts


def brick(rng: Generator) -> list[Solid]:
    """A toy brick with studs, straight or stepped."""
    pitch = rng.uniform(0.014, 0.034)
    material = plain(rng)
    columns, rows = rng.integers(2, 5), rng.integers(1, 3)
    height = pitch * rng.uniform(0.8, 1.6)
    parts = [box((columns * pitch, rows * pitch, height), material)]
    stud = cylinder(0.62 * pitch, height + 0.35 * pitch, material)
    for column, row in np.ndindex(columns, rows):
        parts.append(stud.moved((pitch * (column - (columns - 1) / 2), pitch * (row - (rows - 1) / 2), 0)))
    if rng.random() < 0.4:
        step = box((pitch, rows * pitch, 2 * height), material)
        parts.append(step.moved((pitch * (columns - 1) / 2, 0, 0)))
    return parts


def turned(rng: Generator) -> list[Solid]:
    """A cone, a pyramid, a cylinder or a vase."""
    width = log_uniform(rng, 0.04, 0.12)
    outlines: list[list[float]] = [[1, 1], [1, 0.05], [1, rng.uniform(0.3, 0.9)], rng.uniform(0.4, 1, 5).tolist()]
    widths = outlines[rng.integers(4)]
    profile = list(zip(widths, np.linspace(0, 1, len(widths)), strict=True))
    size = width, width, width * rng.uniform(0.7, 1.8)
    return [loft(profile, size, any_material(rng), ROUND if rng.random() < 0.8 else SHARP)]


def teapot(rng: Generator) -> list[Solid]:
    width = log_uniform(rng, 0.07, 0.15)
    material = any_material(rng)
    height = width * rng.uniform(0.6, 1)
    spout = tube(width * np.array([[0.3, -0.1], [0.6, 0], [0.75, 0.3]]), width * np.array([0.25, 0.16, 0.1]), material)
    handle = tube(arc(0.25 * width, 1.2, 5.1), 0.09 * width, material).moved((-0.5 * width, 0, 0))
    knob = ellipsoid(np.full(3, 0.18 * width), material).moved((0, 0, 0.52 * height))
    return [ellipsoid((width, width, height), material, 0.7), spout.rotated(STAND_UP), handle.rotated(STAND_UP), knob]


def _scheme(rng: Generator, uniform_share: float) -> Callable[[], Material]:
    """Draws the materials of a toy's parts: all the same, or from a set of three or four."""
    materials = [any_material(rng, 0.08) for _ in range(1 if rng.random() < uniform_share else rng.integers(3, 5))]
    return lambda: materials[rng.integers(len(materials))]


def animal(rng: Generator) -> list[Solid]:
    length = log_uniform(rng, 0.06, 0.17)
    material = _scheme(rng, 0.7)
    width, height = length * rng.uniform(0.3, 0.7, 2)
    head_size = length * rng.uniform(0.25, 0.55)
    head_centre = np.array([0.45 * length, 0, rng.uniform(0.1, 0.5) * height + 0.3 * head_size])
    snout = ellipsoid(head_size * np.array([0.9, 0.45, 0.35]), material())
    tail = ellipsoid(length * np.array([0.45, rng.uniform(0.1, 0.4), 0.12]), material())
    parts = [
        ellipsoid((length, width, height), material(), rng.uniform(0.6, 1.2)),
        ellipsoid(np.full(3, head_size), material()).moved(head_centre),
        snout.moved(head_centre + np.array([0.45 * head_size, 0, 0])),
        tail.rotated(rotation_about(1, rng.uniform(-0.3, 1))).moved((-0.5 * length, 0, 0.1 * height)),
    ]
    if rng.random() < 0.55:
        leg_length = 0.5 * height + length * rng.uniform(0.1, 0.35)
        leg = cylinder(length * rng.uniform(0.1, 0.18), leg_length, material())
        parts += [leg.moved((x * length, y * width, -leg_length)) for x in (-0.27, 0.27) for y in (-0.25, 0.25)]
    return parts


def vehicle(rng: Generator) -> list[Solid]:
    """A car or a lorry, or an aircraft with one or two wings."""
    flies = rng.random() < 0.55
    length = log_uniform(rng, 0.14 if flies else 0.08, 0.3)
    material = _scheme(rng, 0.15)
    width = length * (rng.uniform(0.17, 0.32) if flies else rng.uniform(0.3, 0.5))
    height = length * rng.uniform(0.18, 0.32)
    profile = [(rng.uniform(0.25, 0.5) if flies else 1, 0), (1, 0.55), (1, 0.9), (0.7, 1)]
    body = loft(profile, (height, width, length), material(), rng.uniform(0.6, 1) if flies else rng.uniform(0.1, 0.6))
    parts = [body.painted(material(), low=0.55 * length).rotated(Z_TO_X).moved((-length / 2, 0, 0))]
    diameter = length * rng.uniform(0.15, 0.28)
    track = width * (rng.uniform(0.55, 1) if flies else 0.5)
    wheel = cylinder(diameter, 0.4 * diameter, plain(rng)).moved((0, 0, -0.2 * diameter)).rotated(Z_TO_Y)
    drop = height / 2 + (0.4 * diameter if flies else 0)
    for x in [0.25] if flies else [-0.3, 0.3]:
        parts += [wheel.moved((x * length, side * track, -drop)) for side in (-1, 1)]
        parts.append(box((0.25 * diameter, 2 * track, drop), material()).moved((x * length, 0, -drop)))
    if not flies:
        cabin = box((length * rng.uniform(0.25, 0.6), 0.9 * width, height * rng.uniform(0.9, 1.5)), material(), 0.3)
        return [*parts, cabin.moved((length * rng.uniform(-0.2, 0.2), 0, 0))]

    chord, span = length * rng.uniform(0.2, 0.36), length * rng.uniform(0.8, 1.15)
    wing = box((chord, span, length * rng.uniform(0.025, 0.06)), material(), rng.uniform(0.2, 0.7))
    parts.append(wing.moved((0.15 * length, 0, -height * rng.uniform(0.1, 0.5))))
    if rng.random() < 0.5:
        rise = height * rng.uniform(0.7, 1.2)
        strut = box((0.4 * chord, 0.04 * length, rise + 0.3 * height), material())
        parts.append(wing.moved((0.15 * length, 0, rise)))
        parts += [strut.moved((0.15 * length, side * 0.27 * span, -0.25 * height)) for side in (-1, 1)]
    tail = material()
    parts.append(box((0.55 * chord, 0.4 * span, 0.03 * length), tail, 0.6).moved((-0.43 * length, 0, 0)))
    parts.append(box((0.55 * chord, 0.03 * length, 0.22 * length), tail, 0.6).moved((-0.43 * length, 0, 0)))
    blade = ellipsoid((0.04 * length, 0.08 * length, 0.45 * length), material())
    for angle in rng.uniform(0, np.pi) + np.arange(rng.integers(3)) * np.pi / 2:
        parts.append(blade.rotated(rotation_about(0, angle)).moved((0.5 * length, 0, 0)))
    return parts


def gadget(rng: Generator) -> list[Solid]:
    """A body with smaller parts sunk into it, mostly in mirrored pairs: whatever the other kinds leave out."""
    material = _scheme(rng, 0.45)

    def lump(size: np.ndarray) -> Solid:
        if rng.random() < 0.3:
            return ellipsoid(size, material(), rng.uniform(0.4, 1))
        return box(size, material(), rng.choice([SHARP, 0.4, ROUND])).moved((0, 0, -size[2] / 2))

    body_size = log_uniform(rng, 0.06, 0.17) * rng.uniform(0.35, 1.1, 3)
    parts = [lump(body_size)]
    for _ in range(rng.integers(1, 5)):
        size = body_size.mean() * rng.permutation(
            [rng.uniform(0.1, 0.3), rng.uniform(0.15, 0.7), rng.uniform(0.4, 1.5)]
        )
        part = lump(size)
        place = body_size * 0.42 * np.eye(3)[size.argmax()] * rng.choice([-1, 1]) + body_size * rng.uniform(
            -0.2, 0.2, 3
        )
        parts.append(part.moved(place))
        if rng.random() < 0.5:
            parts.append(part.moved(place * (1, -1, 1)))
    return parts


@dataclass(frozen=True)
class Kind:
    make: Callable[[Generator], list[Solid]]
    frequency: float
    upright: float
    """The chance that it stands as it was made, and not on whichever side it would fall on."""


KINDS = (
    Kind(packet, 10, 0.55),
    Kind(block, 8, 0.8),
    Kind(slab, 6, 1.0),
    Kind(pouch, 2, 1.0),
    Kind(can, 12, 0.8),
    Kind(bottle, 7, 0.65),
    Kind(cup, 7, 0.85),
    Kind(dish, 5, 0.93),
    Kind(ball, 13, 0.3),
    Kind(bent_rod, 3, 1.0),
    Kind(ring, 1, 1.0),
    Kind(pen, 2, 0.1),
    Kind(screwdriver, 2.5, 0.0),
    Kind(bolt, 2.5, 0.5),
    Kind(hammer, 2.5, 1.0),
    Kind(pliers, 3, 1.0),
    Kind(utensil, 2, 1.0),
    Kind(power_tool, 4, 0.2),
    Kind(brick, 2.5, 0.6),
    Kind(turned, 3, 0.8),
    Kind(teapot, 1, 1.0),
    Kind(animal, 2.5, 0.8),
    Kind(vehicle, 4, 0.9),
    Kind(gadget, 4, 0.3),
)
