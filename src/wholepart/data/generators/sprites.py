"""GMIOO's ten sets. Layouts are sampled at once; a scene is painted when it is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from wholepart.data.generators.mnist import digits
from wholepart.data.layout import MAX_SCENES, Computed, Field
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError

COLOURINGS = ("gray", "rgb1", "rgb2", "rgb3", "rgb4")
TEN = tuple(f"{colouring}-{family}" for colouring in COLOURINGS for family in ("shapes", "mnist"))
NAMES = (*TEN, *(f"{name}-separate" for name in TEN))
SPLITS = {"train": (50_000, (2, 3)), "val": (10_000, (2, 3)), "test": (10_000, (2, 3)), "four": (10_000, (4,))}
SIDE = 48
TRIES = 10
MAX_OBJECTS = 32
MAX_SEPARATE = 4
CORNERS = np.array(list(product((0, 255), repeat=3)), np.uint8)


def read_sprites(
    name: str, split: str, *, scenes: int | None = None, objects: Sequence[int] | None = None, seed: int = 0
) -> SceneSet:
    """One of `NAMES`. `scenes` and `objects`, the counts to choose from, are by default those of the split."""
    scenes = SPLITS[split][0] if scenes is None else scenes
    objects = SPLITS[split][1] if objects is None else objects
    most = MAX_SEPARATE if name.endswith("-separate") else MAX_OBJECTS
    if not objects or not all(1 <= count <= most for count in objects):
        raise InputError(f"a scene of {name} holds 1 to {most} objects, not {list(objects)}")
    if not 1 <= scenes <= MAX_SCENES or seed < 0:
        raise InputError(f"scenes must be 1 to {MAX_SCENES:,} and the seed at least 0, not {scenes} and {seed}")
    return SceneSet(f"{name}:{split}", partial(_open_fields, name, split, scenes, objects, seed))


def shapes() -> list[np.ndarray]:
    """A square frame, and a hollow triangle both ways up."""
    frame = np.full((14, 14), 255, np.uint8)
    triangle = np.zeros((12, 22), np.uint8)
    frame[4:10, 4:10] = 0
    for row in range(12):
        triangle[row, max(10 - row, 0) : 12 + row] = 255
    for row in range(5, 9):
        triangle[row, 15 - row : 7 + row] = 0
    return [frame, triangle, triangle[::-1]]


@dataclass
class Painter:
    """S scenes of up to K sprites, of which the last is in front."""

    sprites: list[np.ndarray]
    count: np.ndarray
    sprite: np.ndarray
    """(S, K)."""
    corner: np.ndarray
    """(S, K, 2): top and left."""
    colour: np.ndarray
    """(S, K, 3)."""
    back: np.ndarray
    """(S, 3)."""
    one_colour: bool

    def amodal(self, scene: int) -> np.ndarray:
        masks = np.zeros((self.sprite.shape[1], SIDE, SIDE), np.uint8)
        for k, (top, left) in enumerate(self.corner[scene, : self.count[scene]].tolist()):
            sprite = self.sprites[self.sprite[scene, k]]
            masks[k, top : top + sprite.shape[0], left : left + sprite.shape[1]] = sprite
        return masks

    def image(self, scene: int) -> np.ndarray:
        masks = self.amodal(scene)[: self.count[scene]]
        image = self.back[scene, :, None, None].astype(np.uint16)
        for alpha, colour in zip([masks.max(0)] if self.one_colour else masks, self.colour[scene], strict=False):
            image = (alpha * colour[:, None, None].astype(np.uint16) + (255 - alpha) * image + 127) // 255
        return image.astype(np.uint8).transpose(1, 2, 0)

    def label(self, scene: int) -> np.ndarray:
        covers = self.amodal(scene) > 127
        return (covers * np.arange(1, len(covers) + 1, dtype=np.uint8)[:, None, None]).max(0)


def _open_fields(name: str, split: str, scenes: int, objects: Sequence[int], seed: int) -> dict[str, Field]:
    colouring, family, *separate = name.split("-")
    sprites = shapes()
    if family == "mnist":
        sprites = [d[d.any(1)][:, d.any(0)] for d in digits(training=split in ("train", "val"))]
    rng = np.random.default_rng([seed, list(SPLITS).index(split)])  # The colourings share their layouts.
    most = max(objects)
    count = rng.choice(np.array(objects, np.uint8), scenes)
    place = _place_apart if separate else _place
    sprite, corner = place(np.array([sprite.shape for sprite in sprites]), count, most, rng)

    one_colour = colouring not in ("rgb1", "rgb3")
    back = rng.integers(8 if colouring in ("rgb3", "rgb4") else 1, size=scenes)
    step = rng.integers(7 if colouring == "gray" else 1, 8, (scenes, 1 if one_colour else most))
    colour = np.broadcast_to(CORNERS[(back[:, None] + step) % 8], (scenes, most, 3))
    painter = Painter(sprites, count, sprite, corner, colour, CORNERS[back], one_colour)
    slots = np.arange(most)

    def painted(paint: Callable[[int], np.ndarray]) -> Computed:
        return Computed((scenes, 1, *paint(0).shape), lambda scene: paint(scene)[None])

    return {
        "image": painted(painter.image),
        "label": painted(painter.label),
        "amodal": painted(painter.amodal),
        "appearance": np.broadcast_to(colour[:, None, :, None, None], (scenes, 1, most, SIDE, SIDE, 3)),
        "background": np.broadcast_to(painter.back[:, None, None, None], (scenes, 1, SIDE, SIDE, 3)),
        "count": count,
        "order": np.where(slots < count[:, None], count[:, None] - 1 - slots, slots).astype(np.uint8)[:, None],
    }


def _place(sizes: np.ndarray, count: np.ndarray, most: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    sprite = rng.integers(len(sizes), size=(len(count), most))
    return sprite, rng.integers(SIDE + 1 - sizes[sprite])


def _place_apart(
    sizes: np.ndarray, count: np.ndarray, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """With disjoint boxes. A scene starts again, with new sprites, when one of them has had its `TRIES`."""
    sprite, corner = _place(sizes, count, most, rng)
    unsettled = np.arange(len(count))
    while len(unsettled):
        sprite[unsettled], corner[unsettled] = _place(sizes, unsettled, most, rng)
        rows = unsettled
        failed = []
        for k in range(1, most):
            rows = rows[count[rows] > k]
            size = sizes[sprite[rows, : k + 1]][:, None]
            earlier = corner[rows, None, :k]
            tries = rng.integers(SIDE + 1 - size[:, :, k:], size=(len(rows), TRIES, 1, 2))
            free = ((tries >= earlier + size[:, :, :k]) | (earlier >= tries + size[:, :, k:])).any(3).all(2)
            corner[rows, k] = tries[np.arange(len(rows)), free.argmax(1), 0]
            failed.append(rows[~free.any(1)])
            rows = rows[free.any(1)]
        unsettled = np.concatenate([unsettled[:0], *failed])
    return sprite, corner
