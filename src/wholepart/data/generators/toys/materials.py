"""What toys, tables and rooms are made of: a pattern, its four colours in sRGB, and a finish."""

import colorsys
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from numpy import ndarray
from numpy.random import Generator

from wholepart.data.generators.toys.patterns import SIDE, VARIANTS, pattern_number

Colour = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Material:
    pattern: int
    palette: Float[ndarray, "4 3"]
    """The base colour, then the pattern's three inks."""
    to_texels: Float[ndarray, "3 2"]
    """The affine map from texture coordinates (u, v, 1) to the pattern's texels."""
    gloss: float
    """The strength of highlights."""
    mirror: float
    """The share of the colour that is a sharp reflection."""


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def any_colour(rng: Generator) -> Colour:
    """White, black and grey are as common as they are among goods; the rest are mostly vivid, and often warm."""
    kind = rng.random()
    hue = rng.random() if rng.random() < 0.65 else rng.uniform(-0.03, 0.17) % 1
    if kind < 0.14:
        return colorsys.hsv_to_rgb(hue, rng.uniform(0, 0.12), rng.uniform(0.75, 0.97))
    if kind < 0.32:
        return colorsys.hsv_to_rgb(hue, rng.uniform(0, 0.2), log_uniform(rng, 0.07, 0.7))
    return colorsys.hsv_to_rgb(hue, rng.beta(2.2, 1), 0.15 + 0.8 * rng.beta(2.2, 1.2))


def _material(
    rng: Generator, kind: str, palette: list[Colour] | ndarray, texel: float, gloss: float, mirror: float = 0.0
) -> Material:
    """`texel` is the length of one of the pattern's texels, in metres."""
    to_texels = np.vstack([np.eye(2)[rng.permutation(2)] / texel, rng.uniform(0, SIDE, 2)])
    pattern = pattern_number(kind, int(rng.integers(VARIANTS)))
    return Material(pattern, np.array(palette, np.float32), to_texels.astype(np.float32), gloss, mirror)


def plain(rng: Generator) -> Material:
    """Plastic, paint, rubber or peel: one colour, which varies a little."""
    base = np.array(any_colour(rng))
    blush = base + rng.choice([0, 0.15, 0.5]) * (any_colour(rng) - base)
    # A texel of a metre leaves no trace of the pattern.
    texel = 1.0 if rng.random() < 0.55 else log_uniform(rng, 0.001, 0.006)
    kind = "wood" if rng.random() < 0.25 else "mottled"
    return _material(rng, kind, np.array([base, blush, base, base]), texel, rng.random() ** 2)


def metal(rng: Generator) -> Material:
    colour = np.full(3, rng.uniform(0.3, 0.85)) if rng.random() < 0.75 else np.array(any_colour(rng))
    mirror = rng.choice([0, rng.uniform(0.2, 0.9)])
    return _material(rng, "mottled", np.tile(colour, (4, 1)), 0.01, rng.uniform(0.5, 1.5), mirror)


def printed(rng: Generator) -> Material:
    """Packaging."""
    palette = [any_colour(rng) for _ in range(4)]
    if rng.random() < 0.6:
        palette[rng.integers(4)] = (0.9, 0.9, 0.88)
    kind = rng.choice(["label", "squares", "tiles"], p=[0.86, 0.09, 0.05])
    return _material(rng, str(kind), palette, log_uniform(rng, 0.0008, 0.0028), 0.6 * rng.random() ** 2)


def any_material(rng: Generator, printed_share: float = 0.15) -> Material:
    if rng.random() < printed_share:
        return printed(rng)
    return metal(rng) if rng.random() < 0.12 else plain(rng)


def furnishing(rng: Generator, texel_range: tuple[float, float]) -> Material:
    """The surface of a table, a floor or a wall."""
    hue = rng.uniform(0.03, 0.13) if rng.random() < 0.45 else rng.random()
    base = np.array(colorsys.hsv_to_rgb(hue, 0.8 * rng.beta(1, 2), 0.12 + 0.82 * rng.beta(2.4, 1.2)))
    if rng.random() < 0.12:  # A laboratory's bench, on which white and metal things hardly show.
        base = np.full(3, rng.uniform(0.7, 0.92))
    kind = str(rng.choice(["mottled", "wood", "tiles", "marked", "label"], p=[0.39, 0.2, 0.22, 0.16, 0.03]))
    inks = np.array([any_colour(rng) for _ in range(3)])
    if kind == "marked":
        inks[1] = 0.08 if base.mean() > 0.4 else 0.9
    else:
        inks = base + rng.uniform(0, 1, (3, 1)) ** 2 * (inks - base)
    texel = log_uniform(rng, *texel_range)
    if kind == "mottled" and rng.random() < 0.35:
        texel = 10.0
    mirror = rng.uniform(0.03, 0.2) * (rng.random() < 0.12)
    return _material(rng, kind, np.vstack([base, inks]), texel, 0.4 * rng.random() ** 3, mirror)
