"""What a simulated set is to hold. Importing this needs neither MuJoCo nor PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wholepart.data.layout import MAX_SCENES
from wholepart.errors import InputError

SPLITS = {"train": 1000, "test": 200, "val": 200}  # A split's place in this order seeds its scenes.
SMALL = "tabletop-small"
SMALL_TRAINING_SCENES = 5000  # The published networks know no geometry, so they would learn fewer by heart.
CHOICES = {
    "name": ("jaco", "tabletop", SMALL),
    "shapes": ("cube", "sphere", "cylinder", "capsule", "ellipsoid"),
    "textures": ("plain", "checker", "stripes", "dots"),
    "cameras": ("ring", "free"),
}
MAX_OBJECTS = 32
MAX_VIEWS = 1000
MAX_SIDE = 2048
MAX_PIXELS = 1 << 25


@dataclass(frozen=True)
class Recipe:
    name: str
    split: str
    scenes: int
    seed: int = 0
    views: int = 10
    size: Sequence[int] = (64, 64)
    """(height, width)."""
    objects: Sequence[int] = (3, 4, 5, 6)
    """The counts to choose from. This and the rest are for the tabletops alone."""
    shapes: Sequence[str] = ("cube", "sphere", "cylinder")
    textures: Sequence[str] = ("plain",)
    cameras: str = "ring"

    def __post_init__(self) -> None:
        for name, known in CHOICES.items():
            given = getattr(self, name)
            if not given or not {*([given] if isinstance(given, str) else given)} <= set(known):
                raise InputError(f"choose the {name} from {', '.join(known)}, not {given}")
        check_sizes(self.scenes, self.views, self.size, self.seed)
        _check_range("objects", self.objects, MAX_OBJECTS)

    @staticmethod
    def of(name: str, split: str, scenes: int | None = None, seed: int = 0, **choices: Any) -> "Recipe":
        """That of a named set, with some of its choices changed."""
        if scenes is None:
            scenes = SMALL_TRAINING_SCENES if (name, split) == (SMALL, "train") else SPLITS[split]
        if name == SMALL:
            choices = {"size": (32, 32), "objects": (2, 3), "shapes": CHOICES["shapes"]} | choices
        return Recipe(name, split, scenes, seed, **choices)

    @property
    def record(self) -> np.dtype:
        """One scene's fields."""
        views = self.views
        most = 2 if self.name == "jaco" else max(self.objects)
        return np.dtype(
            [
                ("image", "u1", (views, *self.size, 3)),
                ("pose", "f4", (views, 4, 4)),
                ("intrinsics", "f4", (views, 4)),
                ("label", "u1", (views, *self.size)),
                ("amodal", "u1", (views, most, *self.size)),
                ("count", "u1"),
                ("position", "f4", (most, 3)),
            ]
        )


def check_sizes(scenes: int, views: int, size: Sequence[int], seed: int) -> None:
    """Refuses a generated set that is empty or past a limit."""
    _check_range("scenes", scenes, MAX_SCENES)
    _check_range("views", views, MAX_VIEWS)
    _check_range("size", size, MAX_SIDE)
    if views * size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"a scene's views may have {MAX_PIXELS:,} pixels in all; take fewer or smaller views")
    if seed < 0:
        raise InputError(f"the seed must be at least 0, not {seed}")


def _check_range(name: str, values: int | Sequence[int], most: int) -> None:
    given = np.ravel(values)
    if not len(given) or not 1 <= given.min() <= given.max() <= most:
        raise InputError(f"{name} must lie between 1 and {most:,}, not {values}")
