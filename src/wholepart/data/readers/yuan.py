"""The HDF5 files of GMIOO's authors: a group for each split, or in their first release, a split for each group."""

from functools import lru_cache, partial
from pathlib import Path

import h5py
import numpy as np
from numpy import ndarray

from wholepart.data.hdf5 import by_scene, check_written, open_arrays
from wholepart.data.layout import Computed, Field
from wholepart.data.provenance import Provenance
from wholepart.data.readers.files import colour_bytes
from wholepart.data.readers.splits import Split
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError

KIND = "HDF5 of GMIOO's authors"
GROUPS = {
    "train": ("train", "training"),
    "val": ("valid", "val", "validation"),
    "test": ("test", "testing", "test_1"),
    "general": ("general", "generalization", "test_2"),
}
FIRST_RELEASE_IMAGES = {f"Image/{group}": group for group in ("train", "valid", "test")}
IMAGES = {f"{group}/image": group for groups in GROUPS.values() for group in groups} | FIRST_RELEASE_IMAGES
EXTRA_AXES = {"image": 0, "segment": -1, "layers": 1, "masks": 1}  # beside those of the images
KEPT_SCENES = 512
SCAN_SCENES = 1024


def read_yuan(path: Path, split: Split) -> SceneSet:
    present = {IMAGES[name]: name for name in open_arrays(path, IMAGES)}
    spellings = next((groups for groups in GROUPS.values() if split.name in groups), ())
    group = next((group for group in present if group in spellings), None) or split.choose(present, path)
    if present[group] not in FIRST_RELEASE_IMAGES:
        return SceneSet(f"{path}:{group}", partial(_open_fields, path.absolute(), group), KIND, Provenance([path]))
    labels = path.with_name(path.name.replace("_data.", "_labels."))
    files = [path.absolute(), labels.absolute()] if labels != path and labels.is_file() else [path.absolute()]
    return SceneSet(f"{path}:{group}", partial(_first_release_fields, files, group), KIND, Provenance(files))


def _written(path: Path, names: list[str]) -> dict[str, h5py.Dataset]:
    arrays = open_arrays(path, names)
    for array in arrays.values():
        check_written(path, array)
    return arrays


def _colours(array: ndarray) -> ndarray:
    return array.repeat(3, -1) if array.shape[-1] == 1 else array


def _open_fields(path: Path, group: str) -> dict[str, Field]:
    """Their layers run from front to back, with the background last; it is also their last label."""
    found = _written(path, [f"{group}/{name}" for name in EXTRA_AXES])
    arrays = {name.partition("/")[2]: array for name, array in found.items()}
    image = arrays["image"]
    for name, array in arrays.items():
        has_axes = image.ndim in (4, 5) and array.ndim == image.ndim + EXTRA_AXES[name]
        if not has_axes or array.dtype != np.uint8 or len(array) != len(image):
            raise InputError(f"{path}: '{group}/{name}' is {array.dtype} {array.shape}, unlike in the authors' files")
    has_one_view = image.ndim == 4
    shape = (len(image), 1, *image.shape[1:-1]) if has_one_view else image.shape[:-1]
    quick = {name: by_scene(array) for name, array in arrays.items()}

    @lru_cache(KEPT_SCENES)
    def stored(name: str, scene: int) -> ndarray:
        return quick[name][scene][None] if has_one_view else quick[name][scene]

    fields: dict[str, Field] = {"image": Computed((*shape, 3), lambda scene: _colours(stored("image", scene)))}
    layered = next((name for name in ("layers", "masks") if name in arrays), None)
    if "segment" in arrays:
        background = arrays[layered].shape[-4] - 1 if layered else _largest(arrays["segment"])

        def label(scene: int) -> ndarray:
            segment = stored("segment", scene)
            return (segment + 1) * (segment != background)

        fields["label"] = Computed(shape, label)
    if layered is None:
        return fields

    def amodal(scene: int) -> ndarray:
        return stored(layered, scene)[:, :-1, ..., -1]

    objects = (*shape[:2], arrays[layered].shape[-4] - 1, *shape[2:])
    fields["amodal"] = Computed(objects, amodal)
    fields["count"] = Computed(shape[:1], lambda scene: np.array(amodal(scene).any((0, 2, 3)).sum(), np.uint8))
    if layered == "layers":
        fields["appearance"] = Computed((*objects, 3), lambda i: _colours(stored("layers", i)[:, :-1, ..., :-1]))
        fields["background"] = Computed((*shape, 3), lambda i: _colours(stored("layers", i)[:, -1, ..., :-1]))
        if has_one_view:
            fields["order"] = np.broadcast_to(np.arange(objects[2], dtype=np.uint8), objects[:3])
    return fields


def _largest(array: h5py.Dataset) -> int:
    step = array.chunks[0] if array.chunks else SCAN_SCENES
    return max((int(array[start : start + step].max()) for start in range(0, len(array), step)), default=0)


def _first_release_fields(files: list[Path], group: str) -> dict[str, Field]:
    """Images are floats (S, C, H, W). The labels, in a second file, are 0 also where objects overlap."""
    image = _written(files[0], [f"Image/{group}"])[f"Image/{group}"]
    if image.ndim != 4 or image.dtype.kind != "f":
        raise InputError(f"{files[0]}: 'Image/{group}' is {image.dtype} {image.shape}, unlike in the authors' files")
    shape = (len(image), 1, *image.shape[2:])
    images = by_scene(image)

    def colours(scene: int) -> ndarray:
        return _colours(colour_bytes(np.moveaxis(images[scene], 0, -1), 1, files[0]))[None]

    fields: dict[str, Field] = {"image": Computed((*shape, 3), colours)}
    if len(files) > 1 and (found := _written(files[1], [f"AMI/{group}"])):
        label = found[f"AMI/{group}"]
        if label.shape != (len(image), *shape[2:]):
            raise InputError(f"{files[1]}: 'AMI/{group}' has shape {label.shape}, unlike the images, {image.shape}")
        labels = by_scene(label)
        fields["label"] = Computed(shape, lambda scene: labels[scene][None].astype(np.uint8))
    return fields
