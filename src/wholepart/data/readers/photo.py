"""A photo's file: its size, its EXIF orientation, and decoding no more of it than is needed."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Shaped, UInt8
from numpy import ndarray
from PIL import ExifTags, Image

from wholepart.data.readers.files import as_rgb, opened
from wholepart.data.window import Box, Size, Window, is_same_aspect
from wholepart.errors import InputError
from wholepart.files import SIGNATURE_START

LARGE_PIXELS = 1 << 20  # A smaller photo is always decoded whole.
REDUCING_GAP = 2  # A quick reduction stops this many times above the wanted size, and a true filter does the rest.
COLOUR_MODES = ("RGB", "RGBA", "CMYK", "YCbCr")


@dataclass(frozen=True)
class Turn:
    """One of EXIF's eight ways from the stored pixels to upright ones: first the transposition, then the flips."""

    transposes: bool = False
    flips_x: bool = False
    flips_y: bool = False

    def of_size(self, size: Size) -> Size:
        return (size[1], size[0]) if self.transposes else size

    def applied(self, stored: Shaped[ndarray, "H W *channels"]) -> ndarray:
        return self._flipped(stored.swapaxes(0, 1) if self.transposes else stored)

    def undone(self, upright: Shaped[ndarray, "H W *channels"]) -> ndarray:
        unflipped = self._flipped(upright)
        return unflipped.swapaxes(0, 1) if self.transposes else unflipped

    def stored_box(self, box: Box, upright: Size) -> Box:
        left, top, right, bottom = box
        if self.flips_x:
            left, right = upright[1] - right, upright[1] - left
        if self.flips_y:
            top, bottom = upright[0] - bottom, upright[0] - top
        return (top, left, bottom, right) if self.transposes else (left, top, right, bottom)

    def _flipped(self, array: ndarray) -> ndarray:
        return array[:: -1 if self.flips_y else 1, :: -1 if self.flips_x else 1]


NO_TURN = Turn()
EXIF_TURNS = {
    2: Turn(flips_x=True),
    3: Turn(flips_x=True, flips_y=True),
    4: Turn(flips_y=True),
    5: Turn(transposes=True),
    6: Turn(transposes=True, flips_x=True),
    7: Turn(transposes=True, flips_x=True, flips_y=True),
    8: Turn(transposes=True, flips_y=True),
}


@dataclass(frozen=True, slots=True)
class Photo:
    path: str
    stored_size: Size
    exif_turn: Turn
    is_colour: bool
    has_more_frames: bool
    is_result: bool
    """Whether wholepart drew it, as a contact sheet or a turntable."""
    is_upright: bool = False
    """Whether it is read turned as its EXIF says. Programs that compute poses ignore EXIF, so as a rule it is not."""

    @staticmethod
    def open(path: str | Path) -> "Photo":
        """From the file's header alone."""
        with opened(path) as picture:
            size = _decoders_turn(picture).of_size((picture.height, picture.width))
            # A phone's JPEG or HEIC may hold further frames, but they are previews and gain maps.
            has_more_frames = picture.format not in ("MPO", "HEIF") and getattr(picture, "is_animated", False)
            is_colour = picture.mode in COLOUR_MODES
            is_result = any(SIGNATURE_START in str(picture.info.get(key)) for key in ("Comment", "comment"))
            return Photo(str(Path(path).absolute()), size, _exif_turn(picture), is_colour, has_more_frames, is_result)

    @property
    def turn(self) -> Turn:
        return self.exif_turn if self.is_upright else NO_TURN

    @property
    def size(self) -> Size:
        """(height, width), as it is read."""
        return self.turn.of_size(self.stored_size)

    @property
    def stem(self) -> str:
        return os.path.splitext(os.path.basename(self.path))[0]

    def upright(self) -> "Photo":
        return replace(self, is_upright=True)

    def fitting(self, declared: tuple[float, float]) -> "Photo":
        """As stored, unless its camera's `declared` (height, width) fits only the upright picture."""
        for photo in (self, self.upright()):
            if is_same_aspect(photo.size, declared):
                return photo
        height, width = self.stored_size
        raise InputError(
            f"{self.path} is {width}x{height}, but its camera is for {declared[1]:g}x{declared[0]:g}: it was cropped "
            "or stretched since; use the pictures that the cameras were computed from"
        )

    def centred_on(self, cx: float, cy: float) -> "Photo":
        """For a camera that declares no size: whichever way round has its middle nearer to the principal point."""
        return min((self, self.upright()), key=lambda photo: math.dist((2 * cy, 2 * cx), photo.size))

    def read(self, window: Window, method: Image.Resampling) -> UInt8[ndarray, "H W 3"]:
        """A window that lies inside the photo. For a much smaller one, a JPEG is decoded at down to an eighth."""
        height, width = self.stored_size
        scale = max(window.scale) * REDUCING_GAP
        is_reduced = height * width > LARGE_PIXELS and scale <= 1 / 2
        box = np.array(self.turn.stored_box(window.box, self.size))
        with opened(self.path) as picture:
            if _decoders_turn(picture).of_size((picture.height, picture.width)) != self.stored_size:
                raise ValueError("it has changed since the data was opened")
            if is_reduced and (draft := picture.draft(None, (math.ceil(width * scale), math.ceil(height * scale)))):
                box = box * np.tile(np.divide(draft[1][2:], (width, height)), 2)
            if is_reduced and method == Image.Resampling.BOX:  # Whole pixels of a reduced picture are too coarse.
                method = Image.Resampling.HAMMING
            whole = as_rgb(as_stored(picture))
            left, top, right, bottom = box.clip(0, whole.size * 2).tolist()
            part = whole.resize(
                self.turn.of_size(window.size)[::-1],
                method,
                (left, top, right, bottom),
                REDUCING_GAP if is_reduced else None,
            )
        return self.turn.applied(np.asarray(part))

    def aligned(self, values: Shaped[ndarray, "h w"], path: str) -> Shaped[ndarray, "rows columns"]:
        """A depth map or a mask of this photo, of any resolution, turned as the photo is."""
        if is_same_aspect(values.shape, self.stored_size):
            return self.turn.applied(values)
        if is_same_aspect(values.shape, self.exif_turn.of_size(self.stored_size)):  # It was drawn on the upright photo.
            return self.turn.applied(self.exif_turn.undone(values))
        raise InputError(
            f"{path} is {values.shape[1]}x{values.shape[0]}, which is no scaled copy of its photo, {self.path}, at "
            f"{self.stored_size[1]}x{self.stored_size[0]}; register it to the photo first"
        )


def as_stored(picture: Image.Image) -> Image.Image:
    """The pixels in the order that the file has them."""
    turn = _decoders_turn(picture)
    if turn.flips_x:
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    if turn.flips_y:
        picture = picture.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    return picture.transpose(Image.Transpose.TRANSPOSE) if turn.transposes else picture


def _exif_turn(picture: Image.Image) -> Turn:
    if picture.format != "TIFF" and "exif" not in picture.info:  # To look further, Pillow would decode a PNG.
        return NO_TURN
    return EXIF_TURNS.get(picture.getexif().get(ExifTags.Base.Orientation, 1), NO_TURN)


def _decoders_turn(picture: Image.Image) -> Turn:
    """Pillow turns a TIFF upright unasked."""
    return _exif_turn(picture) if picture.format == "TIFF" else NO_TURN
