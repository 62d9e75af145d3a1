"""The named set ``household``: three realistic captures that ship in the package, in metres and with z up.

Each field is a sheet with one scene a row and one view a column.
"""

import json
from functools import cache

import numpy as np
from PIL import Image

from wholepart.data.bundled import HOME, VIEWS, unpacked_masks
from wholepart.data.layout import Computed, Field
from wholepart.data.provenance import Provenance
from wholepart.data.scene_set import SceneSet

NAMES = ("household",)
SPLITS = ("test",)
FOLDER = HOME / "household"
HEIGHT = 192
WIDTH = 256
METRES_PER_DEPTH_STEP = 0.001


def read_household(name: str, split: str) -> SceneSet:
    return SceneSet(f"{name}:{split}", _open_fields, provenance=Provenance((), 1.0))


@cache
def _sheet(file: str) -> np.ndarray:
    with Image.open(FOLDER / file) as picture:
        pixels = np.asarray(picture)
    return pixels.reshape(-1, HEIGHT, VIEWS, WIDTH, *pixels.shape[2:]).swapaxes(1, 2)


def _open_fields() -> dict[str, Field]:
    scenes = json.loads((FOLDER / "scenes.json").read_bytes())
    count = np.array([len(scene["position"]) for scene in scenes], np.uint8)
    most = int(count.max())
    position = np.full((len(scenes), most, 3), np.nan, np.float32)
    for row, scene in zip(position, scenes, strict=True):
        row[: len(scene["position"])] = scene["position"]
    views = len(scenes), VIEWS
    return {
        "image": Computed((*views, HEIGHT, WIDTH, 3), lambda scene: _sheet("image.avif")[scene]),
        "pose": np.array([scene["pose"] for scene in scenes], np.float32),
        "intrinsics": np.array([[scene["intrinsics"]] * VIEWS for scene in scenes], np.float32),
        "depth": Computed(
            (*views, HEIGHT, WIDTH),
            lambda scene: _sheet("depth.png")[scene] * np.float32(METRES_PER_DEPTH_STEP),
            np.dtype(np.float32),
        ),
        "label": Computed((*views, HEIGHT, WIDTH), lambda scene: _sheet("label.png")[scene]),
        "amodal": Computed(
            (*views, most, HEIGHT, WIDTH), lambda scene: unpacked_masks(_sheet("amodal.png")[scene], most)
        ),
        "count": count,
        "position": position,
    }
