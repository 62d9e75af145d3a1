"""The fields of a set at another image size."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial

import numpy as np
from PIL import Image

from wholepart.data.layout import INTENSITIES, LAYOUT, Computed, Field, PerView
from wholepart.data.window import Window

CACHE_BYTES = 1 << 27  # of resized images, so that training decodes a large picture once
CACHE_ENTRY_BYTES = 300  # what Python spends on each of them, beside its pixels

ReadView = Callable[[str, int, int], np.ndarray]


def resized_fields(fields: Mapping[str, Field], read: ReadView, window: Window) -> dict[str, Field]:
    """The fields as seen through `window`. `read` gives one view of a field, by its name, scene and view."""
    resized = dict(fields)
    for name, field in fields.items():
        if "H" in LAYOUT[name][1]:
            resized[name] = _resized_field(name, field, read, window)
    if "intrinsics" in fields:
        intrinsics = fields["intrinsics"]
        resized["intrinsics"] = Computed(
            intrinsics.shape, lambda scene: window.intrinsics(intrinsics[scene]), np.dtype(np.float32)
        )
    return resized


def smooth_filter(scale: float) -> Image.Resampling:
    """Shrinking averages each pixel's area, as a coarser sensor would."""
    return Image.Resampling.BOX if scale < 1 else Image.Resampling.BICUBIC


def _resized_field(name: str, field: Field, read: ReadView, window: Window) -> PerView:
    kind, axes = LAYOUT[name]
    shape = (*field.shape[: axes.index("H")], *window.size, *field.shape[axes.index("W") + 1 :])
    direct = field.make_in_window if isinstance(field, PerView) else None

    def from_whole_view(scene: int, view: int) -> np.ndarray:
        array = read(name, scene, view)
        planes = array if "K" in axes else [array]
        return np.array([_resized_plane(name, plane, window) for plane in planes], kind).reshape(shape[2:])

    def in_inner_window(inner: Window, scene: int, view: int) -> np.ndarray:
        assert direct is not None
        return direct(window.then(inner), scene, view)

    is_direct = direct is not None and min(window.scale) <= 1  # Enlarging must not bring back detail that was dropped.
    make = partial(direct, window) if direct is not None and is_direct else from_whole_view
    kept = CACHE_BYTES // (3 * window.size[0] * window.size[1] + CACHE_ENTRY_BYTES) if name == "image" else 0
    return PerView(shape, lru_cache(kept)(make), np.dtype(kind), in_inner_window if is_direct else None)


def _resized_plane(name: str, plane: np.ndarray, window: Window) -> np.ndarray:
    """Colours are averaged, labels and depths never are, and a pixel is ignored if any part of it is."""
    if name == "ignore":
        share = Image.fromarray(plane * np.uint8(255)).resize(window.size[::-1], Image.Resampling.BOX, window.box)
        return np.asarray(share) > 0
    method = smooth_filter(max(window.scale)) if name in INTENSITIES else Image.Resampling.NEAREST
    return np.asarray(Image.fromarray(plane).resize(window.size[::-1], method, window.box))
