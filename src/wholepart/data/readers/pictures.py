"""One picture, or a folder of them, as scenes of a single view."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from wholepart.data.layout import Computed, Field
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError

SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}
FORMATS = ["PNG", "JPEG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM"]
CACHE_BYTES = 1 << 29  # of decoded pictures


def is_picture_file(path: Path) -> bool:
    """Hidden files are not: macOS leaves a ``._name.jpg`` beside each picture."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and path.is_file()


def pictures_in(folder: Path) -> list[Path]:
    """In natural order: 2.png comes before 10.png."""

    def natural(path: Path) -> tuple[list[int | str], str]:
        return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", path.name.lower()))], path.name

    return sorted(filter(is_picture_file, folder.iterdir()), key=natural)


def read_pictures(name: str, paths: list[Path]) -> SceneSet:
    """Scenes share a size, so pictures of another than the commonest are scaled to fit it, and their edges extended."""
    sizes = Counter(map(_size, paths))
    (size, usual), *_ = sizes.most_common()
    if usual < len(paths):
        warnings.warn(
            f"{len(paths) - usual} of the {len(paths)} pictures in {name} were scaled and padded to {size[0]}x{size[1]}",
            stacklevel=3,
        )
    return SceneSet(name, partial(_open_fields, [path.resolve() for path in paths], size))


def _open_fields(paths: list[Path], size: tuple[int, int]) -> dict[str, Field]:
    load = lru_cache(CACHE_BYTES // (3 * size[0] * size[1]))(lambda scene: _load(paths[scene], size)[None])
    return {"image": Computed((len(paths), 1, size[1], size[0], 3), load)}


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=FORMATS) as picture:
            yield picture
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the picture {path} ({error}); replace or remove it") from error


def _size(path: Path) -> tuple[int, int]:
    """(width, height), once upright."""
    with _opened(path) as picture:
        turned = picture.format != "TIFF" and picture.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return picture.size[::-1] if turned else picture.size  # Pillow gives a TIFF's size upright already


def _load(path: Path, size: tuple[int, int]) -> np.ndarray:
    with _opened(path) as stored:
        picture = ImageOps.exif_transpose(stored)
        if picture.mode == "F":
            raise ValueError("it holds floats, whose scale is unknown")
        if picture.mode.startswith("I"):  # 16-bit grey, which convert() would clip
            picture = Image.fromarray((np.asarray(picture) / 257).round().clip(0, 255).astype(np.uint8))
        if picture.has_transparency_data:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        picture = picture.convert("RGB")
    if picture.size == size:
        return np.asarray(picture)
    picture = ImageOps.contain(picture, size, Image.Resampling.LANCZOS)
    margins = [(spare // 2, spare - spare // 2) for spare in (size[1] - picture.height, size[0] - picture.width)]
    return np.pad(np.asarray(picture), [*margins, (0, 0)], "edge")
