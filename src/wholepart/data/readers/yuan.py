"""The HDF5 files of GMIOO's authors: a group for each split."""

from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from wholepart.data.layout import Computed, Field
from wholepart.data.scene_file import open_hdf5
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError

GROUPS = {
    "train": ("train", "training"),
    "val": ("valid", "val", "validation"),
    "test": ("test", "testing", "test_1"),
    "general": ("general", "generalization", "test_2"),
}
IMAGES = [f"{group}/image" for groups in GROUPS.values() for group in groups]


def read_yuan(path: Path, split: str) -> SceneSet:
    present = [name.partition("/")[0] for name in open_hdf5(path, IMAGES)[0]]
    wanted = next((groups for groups in GROUPS.values() if split in groups), ())
    group = next((group for group in present if group in wanted), None)
    if group is None:
        raise InputError(f"{path} has no split {split!r}; name one of its own, as in {path}:{present[0]}")
    return SceneSet(f"{path}:{group}", partial(_open_fields, path.absolute(), group), "HDF5 of GMIOO's authors")


def _open_fields(path: Path, group: str) -> dict[str, Field]:
    """Their layers run from front to back, with the background last; it is also their last label."""
    found = open_hdf5(path, [f"{group}/{name}" for name in ("image", "segment", "layers", "masks")])[0]
    arrays = {name.partition("/")[2]: array for name, array in found.items()}
    image, layers = arrays["image"], arrays.get("layers", arrays.get("masks"))
    expected = {"image": image.ndim, "segment": image.ndim - 1, "layers": image.ndim + 1, "masks": image.ndim + 1}
    for name, array in arrays.items():
        if (
            array.ndim != expected[name]
            or image.ndim not in (4, 5)
            or array.dtype != np.uint8
            or len(array) != len(image)
        ):
            raise InputError(f"{path}: '{group}/{name}' is {array.dtype} {array.shape}, unlike in the authors' files")
    single = image.ndim == 4
    shape = (len(image), *(1,) * single, *image.shape[1:-1])

    @lru_cache(512)
    def stored(name: str, scene: int) -> np.ndarray:
        array = (layers if name == "layers" and layers is not None else arrays[name])[scene]
        return array[None] if single else array

    def colours(array: np.ndarray) -> np.ndarray:
        return array.repeat(3, -1) if array.shape[-1] == 1 else array

    fields: dict[str, Field] = {"image": Computed((*shape, 3), lambda i: colours(stored("image", i)))}
    if "segment" in arrays:
        segment = arrays["segment"]
        blocks = (int(segment[start : start + 1024].max()) for start in range(0, len(segment), 1024))
        back = max(blocks, default=0) if layers is None else layers.shape[-4] - 1
        fields["label"] = Computed(shape, lambda i: (stored("segment", i) + 1) * (stored("segment", i) != back))
    if layers is not None:
        objects = (*shape[:2], layers.shape[-4] - 1, *shape[2:])
        fields["amodal"] = Computed(objects, lambda i: stored("layers", i)[:, :-1, ..., -1])
        fields["count"] = Computed(
            shape[:1], lambda i: np.array(stored("layers", i)[:, :-1, ..., -1].any((0, 2, 3)).sum(), np.uint8)
        )
    if "layers" in arrays:
        fields["appearance"] = Computed((*objects, 3), lambda i: colours(stored("layers", i)[:, :-1, ..., :-1]))
        fields["background"] = Computed((*shape, 3), lambda i: colours(stored("layers", i)[:, -1, ..., :-1]))
        if single:
            fields["order"] = np.broadcast_to(np.arange(objects[2], dtype=np.uint8), objects[:3])
    return fields
