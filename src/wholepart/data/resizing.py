"""The fields of a set at another image size."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial

import numpy as np
from PIL import Image

from wholepart.data.layout import INTENSITIES, LAYOUT, Field, PerView

CACHE_BYTES = 1 << 27  # of resized images, so that training decodes a large picture once


def resized_fields(
    fields: Mapping[str, Field], read: Callable[[str, int, int], np.ndarray], size: tuple[int, int]
) -> dict[str, Field]:
    """Cropped about the middle to the aspect ratio of `size`, and scaled to it. `read` gives one view of a field."""
    (height, width), resized = fields["image"].shape[2:4], dict(fields)
    scale = max(size[0] / height, size[1] / width)
    left, top = max(0, (width - size[1] / scale) / 2), max(0, (height - size[0] / scale) / 2)
    smooth = Image.Resampling.BOX if scale < 1 else Image.Resampling.BICUBIC

    def view_of(name: str, scene: int, view: int) -> np.ndarray:
        array, method = read(name, scene, view), smooth if name in INTENSITIES else Image.Resampling.NEAREST
        layered, box = "K" in LAYOUT[name][1], (left, top, width - left, height - top)
        planes = [Image.fromarray(plane).resize(size[::-1], method, box) for plane in (array if layered else [array])]
        return np.array(planes, array.dtype).reshape(resized[name].shape[2:])

    for name, field in fields.items():
        kind, axes = LAYOUT[name]
        if "H" in axes:
            shape = (*field.shape[: axes.index("H")], *size, *field.shape[axes.index("W") + 1 :])
            kept = CACHE_BYTES // (3 * size[0] * size[1] + 300) if name == "image" else 0
            resized[name] = PerView(shape, lru_cache(kept)(partial(view_of, name)), np.dtype(kind))
    if "intrinsics" in fields:
        resized["intrinsics"] = ((fields["intrinsics"][()] - np.array([0, 0, left, top])) * scale).astype(np.float32)
    return resized
