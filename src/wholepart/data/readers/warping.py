"""The one mapping between a photo and the view that is made of it, for colours, depths and masks alike."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Shaped, UInt8
from numpy import ndarray
from PIL import Image

from wholepart.data.readers.lenses import Lens, Points
from wholepart.data.resizing import smooth_filter
from wholepart.data.window import Size, Window, bands, is_inside, nearest
from wholepart.images import read_maps

INVERSE_GRID = 256  # A lens is inverted at this many points a side, and interpolated between them.
EDGE_TOLERANCE = 1e-6  # In pixels.

ReadWindow = Callable[[Window, Image.Resampling], ndarray]


@dataclass(frozen=True)
class Warp:
    """A view shows a `window` of what a pinhole camera with the intrinsics of `lens` would have seen."""

    photo_size: Size
    lens: Lens | None
    window: Window

    def colours(self, read: ReadWindow) -> UInt8[ndarray, "H W C"]:
        """`read` gives a window of the photo. Where the photo shows nothing, its edge is extended."""
        if self._is_plain_crop:
            return read(self.window, smooth_filter(max(self.window.scale)))
        return self._resampled(read, Image.Resampling.LANCZOS)

    def values(self, of_photo: Shaped[ndarray, "h w"]) -> Shaped[ndarray, "H W"]:
        """A map of the photo, of any resolution. Values are never mixed, and are 0 where the photo shows nothing."""
        along_y, along_x = np.divide(of_photo.shape, self.photo_size)
        return np.concatenate([nearest(of_photo, x * along_x, y * along_y) for x, y in self._in_photo(self.window)])

    def ignored(self, of_photo: Bool[ndarray, "h w"] | None) -> Bool[ndarray, "H W"]:
        """The pixels that lie outside the photo, or take any of their colour from one that is marked."""
        is_outside = np.concatenate([~is_inside(x, y, self.photo_size) for x, y in self._in_photo(self.window)])
        if of_photo is None:
            return is_outside
        picture = Image.fromarray(of_photo * np.uint8(255))
        to_map = np.tile(np.divide(picture.size, self.photo_size[::-1]), 2)

        def read(window: Window, method: Image.Resampling) -> ndarray:
            if method != Image.Resampling.BOX:  # A filter that rings would mark pixels far from the mask.
                method = Image.Resampling.BILINEAR
            left, top, right, bottom = np.multiply(window.box, to_map).clip(0, picture.size * 2).tolist()
            part = picture.resize(window.size[::-1], method, (left, top, right, bottom))
            return np.asarray(part)[..., None]

        return is_outside | (self.colours(read)[..., 0] > 0)

    def has_padding(self) -> bool:
        """Whether any pixel lies outside the photo. If one does, so does one on the view's border."""
        height, width = self.window.size
        rows = np.arange(width)[None] + 0.5, np.array([[0.5], [height - 0.5]])
        columns = np.array([[0.5, width - 0.5]]), np.arange(height)[:, None] + 0.5
        borders = (self._distorted(*self.window.to_source(x, y)) for x, y in (rows, columns))
        return not all(is_inside(x, y, self.photo_size).all() for x, y in borders)

    def to_photo(self, of_view: Shaped[ndarray, "H W"]) -> Shaped[ndarray, "h w"]:
        """The reverse of `values`."""
        return np.concatenate([nearest(of_view, *self.window.from_source(x, y)) for x, y in self._in_pinhole_image()])

    @property
    def _is_plain_crop(self) -> bool:
        left, top, right, bottom = self.window.box
        overhang = max(-left, -top, right - self.photo_size[1], bottom - self.photo_size[0])
        return overhang < EDGE_TOLERANCE and (self.lens is None or self.lens.distortion is None)

    def _distorted(self, x: ndarray, y: ndarray) -> Points:
        if self.lens is None or self.lens.distortion is None:
            return x, y
        return self.lens.distorted(x.astype(np.float32), y.astype(np.float32))

    def _in_photo(self, window: Window) -> Iterator[Points]:
        """Where the pixels of a window lie in the photo, band by band."""
        return (self._distorted(*window.to_source(x, y)) for x, y in bands(window.size))

    def _in_pinhole_image(self) -> Iterator[Points]:
        """Where the photo's pixels lie once the distortion is undone, band by band."""
        if self.lens is None or self.lens.distortion is None:
            yield from bands(self.photo_size)
            return
        height, width = self.photo_size
        grid_x = np.linspace(0, width, min(INVERSE_GRID, width + 1))
        grid_y = np.linspace(0, height, min(INVERSE_GRID, height + 1))
        grid = np.stack(self.lens.undistorted(grid_x[None], grid_y[:, None])).astype(np.float32)
        grid_rows = _interpolated(grid, np.arange(width) + 0.5, grid_x[1], axis=2)  # (2, grid, W)
        for _, y in bands(self.photo_size):
            band = _interpolated(grid_rows, y[:, 0], grid_y[1], axis=1)
            yield band[0], band[1]

    def _resampled(self, read: ReadWindow, method: Image.Resampling) -> UInt8[ndarray, "H W C"]:
        """The photo is first scaled to about the view's resolution, so that sampling it neither aliases nor costs."""
        along_x, along_y = self.window.scale
        oversampling = 2 if max(along_x, along_y) <= 1 / 2 else 1
        height, width = self.photo_size
        scaled_size = max(1, round(height * along_y * oversampling)), max(1, round(width * along_x * oversampling))
        scaled = read(Window((0, 0, width, height), scaled_size), method)
        maps = torch.from_numpy(scaled.astype(np.float32)).permute(2, 0, 1)[None]

        fine = Window(self.window.box, (self.window.size[0] * oversampling, self.window.size[1] * oversampling))
        pieces = []
        for x, y in self._in_photo(fine):
            at = np.stack(np.broadcast_arrays(2 * x / width - 1, 2 * y / height - 1), -1, dtype=np.float32)
            sampled = read_maps(maps, torch.from_numpy(at).flatten(0, 1))[0]
            pieces.append(sampled.round().byte().T.unflatten(0, at.shape[:2]))
        pixels = torch.cat(pieces)
        if oversampling > 1:
            blocks = pixels.reshape(self.window.size[0], oversampling, self.window.size[1], oversampling, -1)
            pixels = blocks.float().mean((1, 3)).round().byte()
        return pixels.numpy()


def _interpolated(nodes: ndarray, at: ndarray, spacing: float, axis: int) -> ndarray:
    """Linearly, between nodes that start at 0 and are evenly spaced along an axis."""
    before, share = np.divmod(at / spacing, 1)
    before = before.astype(np.intp)
    share = share.astype(np.float32).reshape(-1, *[1] * (nodes.ndim - 1 - axis))
    return nodes.take(before, axis) * (1 - share) + nodes.take(before + 1, axis) * share
