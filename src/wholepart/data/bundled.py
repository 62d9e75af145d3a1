"""The sets that ship in the package. They are packed as picture sheets with one scene a row and one view a column."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from wholepart.cameras import viewpoints
from wholepart.data.layout import Field
from wholepart.data.scene_set import SceneSet

HOME = Path(__file__).parent / "sets"
NAMES = ("clevr-mv", "clevr-aug")
SPLITS = ("train", "test")
SHEET_SCENES = 100
VIEWS = 10
SIDE = 64


class Sheets:
    """A field stored as sheets, each decoded when one of its scenes is first read."""

    dtype = np.dtype(np.uint8)

    def __init__(
        self, paths: list[Path], tail: tuple[int, ...], unpack: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> None:
        self.paths = paths
        self.unpack = unpack
        self.shape = (SHEET_SCENES * len(paths), VIEWS, *tail)
        self.decoded: dict[int, np.ndarray] = {}

    def __getitem__(self, scene: int) -> np.ndarray:
        sheet, row = divmod(scene, SHEET_SCENES)
        if sheet not in self.decoded:
            with Image.open(self.paths[sheet]) as picture:
                pixels = np.asarray(picture)
            tiles = pixels.reshape(SHEET_SCENES, SIDE, VIEWS, SIDE, *pixels.shape[2:])
            self.decoded[sheet] = np.ascontiguousarray(tiles.swapaxes(1, 2))
        return self.unpack(self.decoded[sheet][row])


def unpacked_masks(bits: np.ndarray, count: int) -> np.ndarray:
    """Complete masks (V, K, H, W) from bytes (V, H, W) whose bit k is object k's."""
    return (bits[:, None] >> np.arange(count, dtype=np.uint8)[:, None, None] & 1) * np.uint8(255)


def read_bundled(name: str, split: str) -> SceneSet:
    return SceneSet(f"{name}:{split}", partial(_open_fields, HOME / name / split))


def _open_fields(folder: Path) -> dict[str, Field]:
    facts = json.loads((folder / "scenes.json").read_bytes())
    pose = np.load(folder / "pose.npy")[0]
    image = Sheets(sorted(folder.glob("*-image.avif")), (SIDE, SIDE, 3))
    shared = {
        "pose": pose,
        "intrinsics": np.tile(facts["intrinsics"], (VIEWS, 1)),
        "viewpoint": viewpoints(torch.from_numpy(pose), "ring").numpy(),
    }
    fields: dict[str, Field] = {"image": image}
    for name, array in shared.items():
        fields[name] = np.broadcast_to(array.astype(np.float32), (image.shape[0], *array.shape))
    if "count" in facts:
        fields["count"] = np.array(facts["count"], np.uint8)
    if "objects" in facts:
        count = np.array([len(objects) for objects in facts["objects"]], np.uint8)
        position = np.full((len(count), count.max(), 3), np.nan, np.float32)
        for row, objects in zip(position, facts["objects"], strict=True):
            row[: len(objects)] = [(thing["x"], thing["y"], 0) for thing in objects]
        most = int(count.max())
        fields |= {
            "label": Sheets(sorted(folder.glob("*-label.png")), (SIDE, SIDE)),
            "amodal": Sheets(
                sorted(folder.glob("*-amodal.png")),
                (most, SIDE, SIDE),
                partial(unpacked_masks, count=most),
            ),
            "count": count,
            "position": position,
        }
    return fields
