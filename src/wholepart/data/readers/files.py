"""Opening JSON, NumPy and picture files, with a message that names the file for whatever is wrong with one."""

import json
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from wholepart.errors import InputError

HEIF_SUFFIXES = (".heic", ".heif")
PILLOW_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
SUFFIXES = PILLOW_SUFFIXES + HEIF_SUFFIXES
FORMATS = ["PNG", "JPEG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM"]
NAMES_SHOWN = 3


def some(names: Sequence[object]) -> str:
    """The first few of a list that may be long, for a message."""
    shown = ", ".join(map(str, names[:NAMES_SHOWN]))
    return f"{shown}, ..." if len(names) > NAMES_SHOWN else shown


@contextmanager
def reading(path: Path | str, what: str) -> Iterator[None]:
    """Turns whatever a malformed file causes into a message that names it."""
    try:
        yield
    except InputError:
        raise
    except MemoryError as error:
        raise InputError(f"cannot read {path} as {what}: it claims more values than memory holds") from error
    except KeyError as error:
        raise InputError(f"cannot read {path} as {what}: it has no {error}") from error
    except (BadZipFile, zlib.error) as error:
        raise InputError(f"cannot read {path} as {what}: it is truncated or damaged ({error})") from error
    except (ValueError, TypeError, IndexError, AttributeError, ArithmeticError, EOFError, RecursionError) as error:
        raise InputError(f"cannot read {path} as {what}: {error}") from error


def read_json(path: Path) -> Any:
    with reading(path, "JSON"):
        return json.loads(path.read_bytes())


def lowered(values: dict[str, Any]) -> dict[str, Any]:
    """A JSON object with its keys in lower case, and without those that are null."""
    return {name.lower(): value for name, value in values.items() if value is not None}


@contextmanager
def opened(file: str | Path | IO[bytes], name: object = None) -> Iterator[Image.Image]:
    """A picture, not yet decoded. `name` stands for a file that has none of its own."""
    name = name or file
    formats = [*FORMATS, _heif_format(name)] if str(name).lower().endswith(HEIF_SUFFIXES) else FORMATS
    try:
        # Given a path, Pillow maps a grey TIFF into memory, and scrambles it if its orientation is a quarter turn.
        with (
            open(file, "rb") if isinstance(file, str | Path) else nullcontext(file) as content,
            Image.open(content, formats=formats) as picture,
        ):
            yield picture
    except UnidentifiedImageError as error:
        raise InputError(
            f"cannot read the picture {name}: it is damaged, or none of {', '.join(formats)}; replace or remove it"
        ) from error
    except (OSError, SyntaxError, ValueError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the picture {name} ({error}); replace or remove it") from error


def load(file: str | Path | IO[bytes], *, name: object = None) -> Image.Image:
    """A picture in RGB, turned upright."""
    with opened(file, name) as stored:
        return as_rgb(ImageOps.exif_transpose(stored))  # A copy, which outlives the file.


def as_rgb(picture: Image.Image) -> Image.Image:
    """In 8 bits. What is transparent becomes white."""
    if picture.mode == "F":
        raise ValueError("it holds floats, whose scale is unknown")
    if picture.mode.startswith("I"):  # 16-bit grey, which convert() would clip.
        picture = Image.fromarray((np.asarray(picture) / 257).round().clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def colour_bytes(colours: np.ndarray, white: int, path: Path) -> np.ndarray:
    """Colours that a file stores as numbers from 0 to `white`."""
    if not (colours.min() >= 0 and colours.max() <= 1.001 * white):
        raise InputError(f"{path} has colours outside 0 to {white}")
    return (colours * (255 / white)).round().astype(np.uint8)


def _heif_format(name: object) -> str:
    try:
        import pillow_heif
    except ImportError as error:
        raise InputError(
            f"{name} is a HEIC picture, which needs the sfm extra: pip install 'wholepart[sfm]'"
        ) from error
    if "HEIF" not in Image.OPEN:
        pillow_heif.register_heif_opener()
    return "HEIF"
