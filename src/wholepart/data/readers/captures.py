"""What every layout of picture files is read into: shots, which are photos with what is known of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, UInt8
from numpy import ndarray

from wholepart.data.readers.layers import DepthFile, ObjectMasks, read_labels, read_mask
from wholepart.data.readers.lenses import Lens
from wholepart.data.readers.photo import Photo
from wholepart.data.readers.warping import Warp
from wholepart.data.window import Size, Window


@dataclass(frozen=True, slots=True)
class Shot:
    """The methods that read take a window on the photo, once it is turned and undistorted."""

    photo: Photo
    lens: Lens | None = None
    pose: Float[ndarray, "4 4"] | None = None
    """Camera to world, with OpenGL axes, in float64."""
    depth: DepthFile | None = None
    usable_mask: str | None = None
    """A picture that is black at the pixels to ignore."""
    labels: str | ObjectMasks | None = None
    complete_masks: ObjectMasks | None = None

    def paths(self) -> Iterator[str]:
        yield self.photo.path
        if self.depth is not None:
            yield self.depth.path
        for masks in (self.usable_mask, self.labels, self.complete_masks):
            if masks is not None:
                yield from [masks] if isinstance(masks, str) else masks.paths()

    def placed_in(self, size: Size) -> Window:
        """The view of `size` that holds the whole photo, as large as fits and in the middle."""
        height, width = self.photo.size
        if (height, width) == size:
            return Window.whole(size)
        scale = min(size[0] / height, size[1] / width)
        inner_height = max(1, round(height * scale))
        inner_width = max(1, round(width * scale))
        left = -((size[1] - inner_width) // 2)
        top = -((size[0] - inner_height) // 2)
        scaled_photo = Window((0, 0, width, height), (inner_height, inner_width))
        return scaled_photo.then(Window((left, top, left + size[1], top + size[0]), size))

    def warp(self, window: Window) -> Warp:
        return Warp(self.photo.size, self.lens, window)

    def read_image(self, window: Window) -> UInt8[ndarray, "H W 3"]:
        return self.warp(window).colours(self.photo.read)

    def read_depth(self, window: Window) -> Float[ndarray, "H W"]:
        if self.depth is None:
            return np.zeros(window.size, np.float32)
        return self._in_view(self.depth.read(), self.depth.path, window)

    def read_ignore(self, window: Window) -> Bool[ndarray, "H W"]:
        if self.usable_mask is None:
            return self.warp(window).ignored(None)
        return self.warp(window).ignored(self.photo.aligned(~read_mask(self.usable_mask), self.usable_mask))

    def read_label(self, window: Window) -> UInt8[ndarray, "H W"]:
        if isinstance(self.labels, str):
            return self._in_view(read_labels(self.labels), self.labels, window)
        label = np.zeros(window.size, np.uint8)
        for number, mask in self._object_masks(self.labels, window):
            label[mask] = number
        return label

    def read_amodal(self, window: Window, objects: int) -> UInt8[ndarray, "K H W"]:
        amodal = np.zeros((objects, *window.size), np.uint8)
        for number, mask in self._object_masks(self.complete_masks, window):
            amodal[number - 1, mask] = 255
        return amodal

    def _object_masks(self, masks: ObjectMasks | None, window: Window) -> Iterator[tuple[int, Bool[ndarray, "H W"]]]:
        if masks is not None:
            for label, path in zip(masks.labels, masks.paths(), strict=True):
                yield label, self._in_view(read_mask(path), path, window)

    def _in_view(self, stored: ndarray, path: str, window: Window) -> ndarray:
        return self.warp(window).values(self.photo.aligned(stored, path))


@dataclass(slots=True)
class Capture:
    """The shots of one scene."""

    name: str
    origin: str
    """The file or folder that a message about it names."""
    shots: list[Shot]
    files: Sequence[Path] = ()
    """Those that describe the shots."""
    missing: Sequence[str] = ()
    """The photos that they list, but that were not found."""
    metres_per_unit: float | None = None
    has_sure_depth_unit: bool = True
    """False where users often mistake the unit, so that it is worth checking against the poses."""
    count: int | None = None
    position: Float[ndarray, "K 3"] | None = None
    rgbd: dict[str, Any] | None = None
    """As `SceneSet.rgbd` gives it."""

    @property
    def has_cameras(self) -> bool:
        return any(shot.pose is not None for shot in self.shots) or bool(self.missing)

    def paths(self) -> Iterator[str]:
        yield from (str(file.absolute()) for file in self.files)
        for shot in self.shots:
            yield from shot.paths()
