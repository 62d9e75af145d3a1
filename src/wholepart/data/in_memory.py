"""What a program holds already, as a `SceneSet`: arrays under the scene file's names, or any Dataset of `Views`."""

import math
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wholepart.data.layout import BYTES, INTENSITIES, LAYOUT, Computed, Field
from wholepart.data.opacities import with_byte_opacities
from wholepart.data.scene_set import BATCH_PIXELS, SceneSet
from wholepart.errors import InputError
from wholepart.tensors import as_tensor
from wholepart.views import Views


def read_arrays(arrays: Mapping[str, Any], name: str = "the arrays") -> SceneSet:
    """Takes NumPy arrays, tensors and open HDF5 arrays. Colours may also be floats from 0 to 1."""
    fields = {key: _as_field(key, arrays[key], name) for key in LAYOUT if arrays.get(key) is not None}
    return SceneSet(name, partial(with_byte_opacities, fields, name), "arrays")


def read_dataset(dataset: Any) -> SceneSet:
    """Takes a batch of `Views`, or anything with a length that an index turns into the `Views` of one scene."""
    scenes = dataset.batched() if isinstance(dataset, Views) else dataset
    if not len(scenes):
        raise InputError("the data has no scenes")
    first = scene_of(scenes, 0)
    view_shapes: dict[str, tuple[int, ...]] = {}
    views = 0
    for row in range(len(scenes)):
        scene = scene_of(scenes, row)
        check_same_layout(first, scene, row)
        view_shapes |= {name: tuple(tensor.shape[1:]) for name, tensor in scene.fields().items()}
        views = max(views, scene.num_views)
    shapes = {name: (len(scenes), views, *shape) for name, shape in view_shapes.items()}
    return SceneSet(f"the {type(dataset).__name__}", partial(_dataset_fields, scenes, shapes), "a Dataset")


def scene_of(scenes: Any, row: int) -> Views:
    scene = scenes[row]
    if not isinstance(scene, Views) or scene.batch_size is not None:
        raise InputError(f"item {row} of the data is {scene!r:.80}; expected the Views of one scene")
    return scene


def check_same_layout(first: Views, scene: Views, row: int) -> None:
    if scene.layout != first.layout:
        raise InputError(
            f"scenes must share an image size and fields, but a view of scene 0 has {first.layout} "
            f"and one of scene {row} has {scene.layout}"
        )


def _dataset_fields(scenes: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Field]:
    # A whole batch is kept, so that all the fields of a scene come from one look-up even if the Dataset is random.
    @lru_cache(max(1, BATCH_PIXELS // math.prod(shapes["image"][1:4])))
    def padded(row: int) -> dict[str, np.ndarray]:
        arrays = {name: np.zeros(shape[1:], kinds[name]) for name, shape in shapes.items()}
        for name, tensor in scene_of(scenes, row).fields().items():
            arrays[name][: len(tensor)] = _as_field(name, tensor, f"scene {row}")
        return arrays

    def field(name: str, row: int) -> np.ndarray:
        return padded(row)[name]

    kinds: dict[str, np.dtype] = {name: np.dtype(LAYOUT[name][0]) for name in shapes}
    fields: dict[str, Field] = {name: Computed(shapes[name], partial(field, name), kinds[name]) for name in shapes}
    if "pose" in shapes:  # A set keeps far poses exact only if it can look at them all.
        kinds["pose"] = np.dtype(np.float64)
        fields["pose"] = np.stack([padded(row)["pose"] for row in range(len(scenes))])
        fields["valid"] = np.stack([padded(row)["valid"] for row in range(len(scenes))])
    return fields


def _as_field(name: str, array: Any, origin: str) -> Any:
    if isinstance(array, Tensor) or not hasattr(array, "dtype"):
        tensor = as_tensor(name, array).detach().cpu()
        array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    if name in INTENSITIES and name != "amodal" and array.dtype.kind == "f":
        colours = np.asarray(array)
        if not -1e-3 <= colours.min(initial=0) <= colours.max(initial=0) <= 1 + 1e-3:
            raise InputError(f"{origin}: '{name}' is NaN or outside [0, 1]; pass uint8, or divide by 255")
        return (255 * colours).round().astype(BYTES)
    return array
