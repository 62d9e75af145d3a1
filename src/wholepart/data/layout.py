"""The fields of a scene file: their types and shapes, and the check of a set of arrays against them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from wholepart.data.window import Window
from wholepart.errors import InputError

FORMAT = 1
BYTES = np.dtype(np.uint8)
MAX_VIEW_VALUES = 1 << 29  # in one picture or mask: a picture of 178 megapixels
MAX_SCENE_VALUES = 1 << 30  # of one field of one scene, in memory at once: 170 views of 1920x1080
MAX_SCENES = 20_000_000
MAX_VIEWS = 100_000
MAX_AXES = {"K": (255, "objects"), "D": (1024, "numbers in a viewpoint vector")}

# A letter is a size that all fields must agree on.
LAYOUT: dict[str, tuple[type, str]] = {
    "image": (np.uint8, "SVHW3"),
    "pose": (np.float32, "SV44"),
    "intrinsics": (np.float32, "SV4"),
    "viewpoint": (np.float32, "SVD"),
    "valid": (np.bool_, "SV"),
    "observed": (np.bool_, "SV"),
    "ignore": (np.bool_, "SVHW"),
    "label": (np.uint8, "SVHW"),
    "amodal": (np.uint8, "SVKHW"),
    "appearance": (np.uint8, "SVKHW3"),
    "background": (np.uint8, "SVHW3"),
    "owner": (np.uint8, "SVHW"),
    "depth": (np.float32, "SVHW"),
    "count": (np.uint8, "S"),
    "position": (np.float32, "SK3"),
    "presence": (np.float32, "SK"),
    "view_presence": (np.float32, "SVK"),
    "order": (np.uint8, "SVK"),
    "uncertainty": (np.float32, "SVHW"),
    "fit_error": (np.float32, "S"),
    "misfit": (np.bool_, "S"),
    "slots_full": (np.bool_, "S"),
    "latent": (np.float32, "SKZ"),
    "global_latent": (np.float32, "SG"),
}
INTENSITIES = ("image", "amodal", "appearance", "background")  # 255 stands for 1
PROBABILITIES = ("presence", "view_presence")
CAMERA_FIELDS = ("pose", "intrinsics", "viewpoint", "valid")
WORLD_FIELDS = ("pose", "position")  # float64 where they lie too far from the origin for float32


class Field(Protocol):
    """An array that may be read one scene at a time, such as an HDF5 dataset."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, scene: Any, /) -> Any: ...


@dataclass
class Computed:
    """A field whose scenes are made when they are read."""

    shape: tuple[int, ...]
    make: Callable[[int], np.ndarray]
    dtype: np.dtype = BYTES

    def __getitem__(self, where: int | tuple[int, int]) -> np.ndarray:
        if isinstance(where, tuple):
            return self[where[0]][where[1]]
        return _of_shape(self.make(where), self.shape[1:], f"scene {where}")


@dataclass
class PerView:
    """A field whose views are made one by one when they are read."""

    shape: tuple[int, ...]
    make: Callable[[int, int], np.ndarray]
    dtype: np.dtype = BYTES
    make_in_window: Callable[[Window, int, int], np.ndarray] | None = None
    """Makes a cropped and scaled view directly, where that is quicker or more exact than resizing the whole."""

    def __getitem__(self, where: int | tuple[int, int]) -> np.ndarray:
        if isinstance(where, tuple):
            return _of_shape(self.make(*where), self.shape[2:], f"scene {where[0]}, view {where[1]}")
        return np.stack([self[where, view] for view in range(self.shape[1])])


def _of_shape(array: np.ndarray, shape: tuple[int, ...], place: str) -> np.ndarray:
    if array.shape != shape:
        raise InputError(f"{place} has an array of shape {array.shape}, where the others have {shape}")
    return array


def has_views(name: str) -> bool:
    return LAYOUT[name][1].startswith("SV")


def check_layout(fields: Mapping[str, Field], origin: str) -> None:
    """Checks types and shapes without reading any values."""
    if "image" not in fields:
        raise InputError(f"{origin} has no 'image' field, so it is not a scene file")
    sizes: dict[str, int] = {}
    for name, (kind, axes) in LAYOUT.items():
        if name not in fields:
            continue
        shape = fields[name].shape or ()
        expected = [int(axis) if axis.isdigit() else sizes.get(axis, axis) for axis in axes]
        if len(shape) != len(axes) or any(isinstance(a, int) and a != b for a, b in zip(expected, shape, strict=True)):
            raise InputError(f"{origin}: '{name}' has shape {shape}; expected ({', '.join(map(str, expected))})")
        if not _can_hold(name, fields[name].dtype):
            values = ", 0 to 255" if name in INTENSITIES else ""
            raise InputError(f"{origin}: '{name}' has type {fields[name].dtype}; expected {np.dtype(kind)}{values}")
        sizes.update(zip(axes, shape, strict=True))
        _check_limits(name, shape, sizes, origin)
    if not math.prod(fields["image"].shape):
        raise InputError(f"{origin} is empty: 'image' has shape {fields['image'].shape}")


def conform(name: str, array: np.ndarray, origin: str, *, keep_float64: bool = False) -> np.ndarray:
    """Values of a field that passed `check_layout`, in the field's own type."""
    if name in INTENSITIES and array.dtype == np.bool_:
        return array * np.uint8(255)
    kind = stored_type(name, array.dtype) if keep_float64 else LAYOUT[name][0]
    if kind is np.uint8 and array.dtype != kind and array.size and not 0 <= array.min() <= array.max() <= 255:
        raise InputError(f"{origin}: '{name}' has values outside 0 to 255")
    if name in PROBABILITIES and not 0 <= array.min(initial=0) <= array.max(initial=0) <= 1 + 1e-5:
        raise InputError(f"{origin}: '{name}' is NaN or outside [0, 1]; store probabilities, with 0 for no object")
    return array.astype(kind, copy=False)


def stored_type(name: str, given: np.dtype) -> type:
    """The type in which a field is written: its own, unless it holds places in the world with more precision."""
    return np.float64 if name in WORLD_FIELDS and given.itemsize >= 8 else LAYOUT[name][0]


def _check_limits(name: str, shape: tuple[int, ...], sizes: Mapping[str, int], origin: str) -> None:
    for axis, (most, what) in MAX_AXES.items():
        if sizes.get(axis, 0) > most:
            raise InputError(f"{origin}: '{name}' has shape {shape}, past the limit of {most} {what}")
    view_values = math.prod(size for axis, size in zip(LAYOUT[name][1], shape, strict=True) if axis not in "SVK")
    if sizes["S"] > MAX_SCENES or sizes["V"] > MAX_VIEWS or view_values > MAX_VIEW_VALUES:
        raise InputError(
            f"{origin}: '{name}' has shape {shape}, past the limit of {MAX_SCENES:,} scenes of "
            f"{MAX_VIEWS:,} views of {MAX_VIEW_VALUES:,} values; shrink the images or split the file"
        )


def _can_hold(name: str, dtype: np.dtype) -> bool:
    if name == "amodal" or name in PROBABILITIES:
        return dtype.kind in "biuf"
    if name in INTENSITIES:  # any other type would leave the scale in doubt
        return dtype == np.uint8
    return dtype.kind in ("fiu" if LAYOUT[name][0] is np.float32 else "biu")
