"""Procedural patterns, free of colour: labels, wood, tiles, speckle and printed marks.

A pattern has four channels. The first three say how much of a material's three inks covers its base colour, and the
fourth darkens or brightens the result. Patterns tile, and each is drawn once, when it is first used.
"""

import string
from collections.abc import Callable
from functools import cache

import numpy as np
import scipy
from jaxtyping import Float, Int, UInt8
from numpy import ndarray
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageFont

SIDE = 256  # in texels
VARIANTS = 160  # of each kind
INKS = ((255, 0, 0), (0, 255, 0), (0, 0, 255), (0, 0, 0))  # The last one is the base colour.

Pattern = Float[ndarray, "side side 4"]


def _noise(rng: Generator, finest: float, slope: float = 1.0, stretch: float = 1.0) -> Float[ndarray, "side side"]:
    """Tiling noise of unit variance. Its amplitude falls as frequency ** -slope, down to `finest` texels."""
    frequency = np.hypot(scipy.fft.fftfreq(SIDE)[:, None], stretch * scipy.fft.rfftfreq(SIDE)).astype(np.float32)
    amplitude = (frequency + 2 / SIDE) ** -slope * np.exp(-np.square(frequency * finest))
    amplitude[0, 0] = 0
    real, imaginary = rng.standard_normal((2, *frequency.shape), np.float32)
    noise = scipy.fft.irfft2(amplitude * (real + 1j * imaginary))
    return noise / noise.std()


def _mottled(rng: Generator, stretch: float = 1.0) -> Pattern:
    """Stone, cloth, carpet or paper."""
    pattern = np.zeros((SIDE, SIDE, 4), np.float32)
    pattern[..., 0] = rng.uniform(0, 0.5) + 0.3 * rng.random() ** 2 * _noise(rng, 8, rng.uniform(1, 2), stretch)
    pattern[..., 3] = 0.015 * 11 ** rng.random() * _noise(rng, rng.uniform(1.5, 5), rng.uniform(0, 1.3), stretch)
    return pattern


def _wood(rng: Generator) -> Pattern:
    pattern = _mottled(rng, stretch=rng.uniform(5, 20))
    rings = np.sin(rng.uniform(3, 12) * _noise(rng, 20, 2, stretch=6))
    pattern[..., 3] += rng.uniform(0, 0.12) * rings
    return pattern


def _tiles(rng: Generator) -> Pattern:
    """Tiles, bricks, planks, checks or stripes, with or without joints."""
    pattern = _wood(rng) if rng.random() < 0.5 else _mottled(rng)
    height = int(rng.choice([8, 16, 32, 64, 128]))
    width = min(SIDE, height * int(rng.choice([1, 1, 2, 4, 32])))
    y, x = np.indices((SIDE, SIDE))
    x = (x + y // height * rng.choice([0, width // 2])) % SIDE
    row, column = y // height, x // width
    pattern[..., 3] += rng.normal(0, rng.uniform(0, 0.18), (SIDE, SIDE))[row, column]
    if rng.random() < 0.3:
        pattern[..., 2] = (row + column) % 2 * rng.uniform(0.2, 1)
    joint = rng.integers(0, 3)
    pattern[..., 1] = ((y % height < joint) | (x % width < joint)) * rng.uniform(0.3, 1)
    return pattern


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _print_mark(draw: ImageDraw.ImageDraw, rng: Generator, largest: int) -> None:
    """A panel, an oval, a word, small print, a stroke or a fiducial tag, at a random place."""
    x, y = rng.integers(-10, SIDE - 10, 2).tolist()
    width, height = rng.integers(largest // 5, largest, 2).tolist()
    ink = INKS[rng.integers(len(INKS))]
    word = "".join(rng.choice(list(string.ascii_letters), rng.integers(3, 9)))
    match rng.integers(7):
        case 0:
            draw.rectangle((x, y, x + width, y + height), ink)
        case 1:
            draw.ellipse((x, y, x + width, y + height), ink, INKS[rng.integers(len(INKS))], int(rng.integers(3)))
        case 2 | 3:
            draw.text((x, y), word, ink, _font(max(8, height // 2)), stroke_width=int(rng.integers(2)))
        case 4:
            draw.rectangle((x, y, x + width, y + height), ink)
            for line in range(y + 2, y + height - 1, 4):
                draw.line((x + 2, line, x + rng.uniform(0.4, 0.95) * width, line), INKS[1], 2)
        case 5:
            draw.line((x, y, x + width, y + int(rng.integers(-height, height))), ink, int(rng.integers(1, 6)))
        case _:
            _print_tag(draw, rng, x, y, max(2, min(width, height) // 7))


def _print_tag(draw: ImageDraw.ImageDraw, rng: Generator, x: int, y: int, cell: int) -> None:
    draw.rectangle((x, y, x + 7 * cell, y + 7 * cell), INKS[1])
    for column, row in (np.argwhere(rng.random((5, 5)) < 0.5) + 1).tolist():
        left, top = x + column * cell, y + row * cell
        draw.rectangle((left, top, left + cell - 1, top + cell - 1), INKS[-1])


def _label(rng: Generator) -> Pattern:
    """Packaging: bands, panels, lettering and blotches like those of a photograph."""
    picture = Image.new("RGB", (SIDE, SIDE))
    draw = ImageDraw.Draw(picture)
    for top in rng.integers(0, SIDE, rng.integers(0, 5)).tolist():
        draw.rectangle((0, top, SIDE, top + rng.integers(4, 70)), INKS[rng.integers(3)])
    for _ in range(rng.integers(8, 50)):
        _print_mark(draw, rng, 75)
    inks = np.asarray(picture.filter(ImageFilter.GaussianBlur(0.9))) / 255
    photograph = _noise(rng, 40, 2) > rng.uniform(0.6, 2)
    inks[..., 2] = np.where(photograph, 0.6 + 0.5 * _noise(rng, 7), inks[..., 2])
    return np.dstack([inks, photograph * 0.2 * _noise(rng, 5)])


def _marked(rng: Generator) -> Pattern:
    """A surface with flat things printed or taped on it, which are not objects."""
    picture = Image.new("RGB", (SIDE, SIDE))
    draw = ImageDraw.Draw(picture)
    for _ in range(rng.integers(2, 16)):
        _print_mark(draw, rng, 40)
    if rng.random() < 0.6:
        cell = int(rng.integers(2, 5))
        for top in rng.integers(0, SIDE - 7 * cell, 2).tolist():
            for left in range(0, SIDE - 7 * cell, 10 * cell):
                _print_tag(draw, rng, left, top, cell)
    return np.dstack([np.asarray(picture) / 255, rng.uniform(0, 0.05) * _noise(rng, 3)])


def _squares(rng: Generator) -> Pattern:
    """Squares or spots of several colours."""
    cell = int(rng.choice([8, 16, 32]))
    y, x = np.indices((SIDE, SIDE))
    inks = np.eye(4)[rng.integers(0, 4, (SIDE, SIDE))[y // cell, x // cell]]
    across = np.abs(np.stack([x, y]) % cell - (cell - 1) / 2) / cell
    inside = np.linalg.norm(across, rng.choice([2, np.inf]), axis=0) < rng.uniform(0.3, 0.5)
    return inks * inside[..., None] * (1, 1, 1, 0)


KINDS: dict[str, Callable[[Generator], Pattern]] = {
    "mottled": _mottled,
    "wood": _wood,
    "tiles": _tiles,
    "label": _label,
    "marked": _marked,
    "squares": _squares,
}


@cache
def _bank() -> UInt8[ndarray, "patterns side side 4"]:
    """Room for every pattern. Pages of memory are only taken as patterns are drawn into them."""
    return np.zeros((len(KINDS) * VARIANTS, SIDE, SIDE, 4), np.uint8)


@cache
def pattern_number(kind: str, variant: int) -> int:
    """The number under which `look_up` finds this pattern."""
    number = list(KINDS).index(kind) * VARIANTS + variant
    pattern = KINDS[kind](np.random.default_rng(number))
    pattern[..., 3] = 0.5 * (1 + pattern[..., 3])
    _bank()[number] = 255 * pattern.clip(0, 1)
    return number


def look_up(numbers: Int[ndarray, " P"], texels: Float[ndarray, "P 2"]) -> Float[ndarray, "4 P"]:
    """Bilinear samples: the three inks' cover in [0, 1], and a factor on the brightness that is about 1."""
    packed = _bank().view(np.uint32).ravel()
    whole = np.floor(texels.T)
    right, down = texels.T - whole
    x, y = whole.astype(np.int64)

    def texel(column: ndarray, row: ndarray) -> ndarray:
        found = packed[(numbers * SIDE + (row & SIDE - 1)) * SIDE + (column & SIDE - 1)]
        return np.ascontiguousarray(found.view(np.uint8).reshape(-1, 4).T, np.float32)

    top = texel(x, y) * (1 - right) + texel(x + 1, y) * right
    bottom = texel(x, y + 1) * (1 - right) + texel(x + 1, y + 1) * right
    return (top * (1 - down) + bottom * down) * np.array([[1], [1], [1], [2]], np.float32) / 255
