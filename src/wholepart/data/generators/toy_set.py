"""The named set ``toys``. A scene follows from the split, the seed and its number, and is made when it is read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from wholepart.data.generators.recipe import SPLITS, check_sizes
from wholepart.data.generators.toys.arrangement import MAX_OBJECTS
from wholepart.data.generators.toys.plan import Plan
from wholepart.data.layout import LAYOUT, Computed, Field
from wholepart.data.provenance import Provenance
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError

if TYPE_CHECKING:
    from wholepart.data.generators.toys.scene import ToyScene

NAMES = ("toys",)


@dataclass(frozen=True)
class ToyRecipe:
    split: str
    scenes: int
    seed: int = 0
    views: int = 10
    size: tuple[int, int] = (192, 256)
    """(height, width)."""
    objects: Sequence[int] | None = None
    """The counts to choose from."""

    def __post_init__(self) -> None:
        check_sizes(self.scenes, self.views, self.size, self.seed)
        if self.objects is not None and not 0 <= min(self.objects, default=-1) <= max(self.objects) <= MAX_OBJECTS:
            raise InputError(f"objects must lie between 0 and {MAX_OBJECTS}, not {self.objects}")

    def generator(self, scene: int) -> Generator:
        return np.random.default_rng([self.seed, list(SPLITS).index(self.split), scene])

    def plan(self, rng: Generator) -> Plan:
        return Plan.draw(rng, self.views, self.objects)

    def scene(self, rng: Generator) -> "ToyScene":
        from wholepart.data.generators.toys.scene import ToyScene  # It needs Embree.

        return ToyScene(self.plan(rng), self.size, rng)


class ToySet(SceneSet):
    """It is also a `ProceduralSet`: training can draw any number of further scenes from it."""

    def __init__(self, recipe: ToyRecipe) -> None:
        if not find_spec("embreex"):
            raise InputError("toys are rendered with Embree; install the extra 'sim', or run: pip install embreex")
        self.recipe = recipe
        super().__init__(f"toys:{recipe.split}", partial(_open_fields, recipe), provenance=Provenance((), 1.0))

    def draw_scene(self, rng: Generator) -> "ToyScene":
        return self.recipe.scene(rng)


def read_toys(name: str, split: str) -> ToySet:
    return ToySet(ToyRecipe(split, SPLITS[split]))


def _open_fields(recipe: ToyRecipe) -> dict[str, Field]:
    plans = [recipe.plan(recipe.generator(scene)) for scene in range(recipe.scenes)]
    cameras = [plan.cameras(recipe.size) for plan in plans]
    most = max(1, *(plan.count for plan in plans))

    @lru_cache(2)
    def photographed(number: int) -> tuple["ToyScene", dict[str, np.ndarray]]:
        rng = recipe.generator(number)
        scene = recipe.scene(rng)
        photographs = scene.photograph(scene.cameras, rng)
        position = np.full((most, 3), np.nan, np.float32)
        position[: len(scene.boxes)] = scene.boxes.mean(1)
        return scene, {
            "image": (255 * photographs.image).round().byte().numpy(),
            "depth": photographs.sensed_depth.numpy(),
            "label": photographs.label.byte().numpy(),
            "position": position,
        }

    @lru_cache(1)
    def amodal(number: int) -> np.ndarray:
        scene = photographed(number)[0]
        masks = scene.amodal_masks(scene.cameras) * np.uint8(255)
        return np.pad(masks, ((0, 0), (0, most - masks.shape[1]), (0, 0), (0, 0)))

    def field(name: str, *shape: int) -> Computed:
        return Computed(
            (recipe.scenes, *shape), lambda number: photographed(number)[1][name], np.dtype(LAYOUT[name][0])
        )

    return {
        "image": field("image", recipe.views, *recipe.size, 3),
        "pose": np.stack([camera.pose.numpy() for camera in cameras]),
        "intrinsics": np.stack([camera.intrinsics.numpy() for camera in cameras]),
        "depth": field("depth", recipe.views, *recipe.size),
        "label": field("label", recipe.views, *recipe.size),
        "amodal": Computed((recipe.scenes, recipe.views, most, *recipe.size), amodal),
        "count": np.array([plan.count for plan in plans], np.uint8),
        "position": field("position", most, 3),
    }
