"""The files that go with a photo: its depth, its objects' masks, and the pixels to ignore."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy import ndarray

from wholepart.data.readers.files import SUFFIXES, opened, reading
from wholepart.data.readers.optics import along_axis
from wholepart.data.readers.photo import as_stored
from wholepart.errors import InputError

DEPTH_SUFFIXES = (*SUFFIXES, ".npy")
MILLIMETRE = 1e-3
NEAREST_MILLIMETRES = 50  # No sensor measures a whole scene this close, so smaller floats are metres.
BLENDERS_SKY = 1e9  # Blender writes 1e10 where a ray meets nothing.


@dataclass(frozen=True, slots=True)
class DepthFile:
    path: str
    scale: float | None = None
    """From a stored value to the poses' units. If None, values are millimetres or metres, and the poses in metres."""
    ray_focal: float | None = None
    """If distances are along each pixel's ray: the focal length, in widths of the image."""

    def read(self) -> Float[ndarray, "h w"]:
        """Along the camera's axis, and 0 where it is unknown."""
        stored = self._stored()
        depth = _known(stored) * np.float32(self._scale(stored))
        return depth if self.ray_focal is None else along_axis(depth, self.ray_focal)

    def applied_scale(self) -> float:
        return self._scale(self._stored())

    def _stored(self) -> ndarray:
        stored = load_values(self.path)
        if stored.ndim != 2 or stored.dtype.kind not in "fiu" or (stored.dtype == np.uint8 and self.scale is None):
            raise InputError(
                f"{self.path} holds {stored.dtype} of shape {stored.shape}, like a picture that shows depth in colours "
                "or greys; give the depths themselves, as one channel of 16 bits or of floats"
            )
        return stored

    def _scale(self, stored: ndarray) -> float:
        if self.scale is not None:
            return self.scale
        if stored.dtype.kind != "f":
            return MILLIMETRE
        known = _known(stored)
        return 1.0 if not known.any() or np.median(known[known != 0]) < NEAREST_MILLIMETRES else MILLIMETRE


@dataclass(frozen=True, slots=True)
class ObjectMasks:
    """One picture for each object in a view, named by a common start and the object's number in that view."""

    start: str
    labels: tuple[int, ...]
    """For each of those numbers, the object's label in the whole scene."""

    def paths(self) -> list[str]:
        return [f"{self.start}{number:06}.png" for number in range(len(self.labels))]


def load_values(path: str | Path, mode: str | None = None) -> ndarray:
    """A file's own numbers, in the order that it stores them. With `mode` RGB: its colours, whatever their opacity."""
    if os.fspath(path).lower().endswith(".npy"):
        with reading(path, "a NumPy array"):
            array = np.load(path, allow_pickle=False)
            return array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    with opened(path) as picture:
        stored = as_stored(picture)
        return np.asarray(stored.convert(mode) if mode else stored)


def read_mask(path: str) -> Bool[ndarray, "h w"]:
    """True where a picture is neither black nor transparent. It may hold 0 and 1, or 0 and 255."""
    with opened(path) as picture:
        is_lossy = picture.format == "JPEG"
        stored = as_stored(picture)
        if stored.mode in ("1", "L", "F") or stored.mode.startswith("I"):
            values = np.asarray(stored)
        else:
            channels = np.asarray(stored.convert("RGBA"))
            brightness = channels[..., :3].max(-1)
            opacity = channels[..., 3]
            is_cut_out = not opacity.all() and not brightness.any()  # Only its opacity says anything.
            values = opacity if is_cut_out else np.minimum(brightness, opacity)
    return values > (127 if is_lossy else 0)


def is_label_map(values: ndarray) -> bool:
    return values.ndim == 2 and values.dtype.kind in "biu" and 0 <= values.min() <= values.max() <= 255


def read_labels(path: str) -> UInt8[ndarray, "h w"]:
    labels = load_values(path)
    if not is_label_map(labels):
        raise InputError(f"{path} is no label picture, which has one channel with a number up to 255 for each object")
    return labels.astype(np.uint8)


def _known(stored: ndarray) -> Float[ndarray, "h w"]:
    """Sensors and renderers mark a missing depth by 0, NaN, infinity, or the largest value that they can write."""
    limit = np.iinfo(np.uint16).max if stored.dtype.kind == "u" and stored.itemsize == 2 else np.float32(BLENDERS_SKY)
    return np.where(np.abs(stored) < limit, stored, 0).astype(np.float32)
