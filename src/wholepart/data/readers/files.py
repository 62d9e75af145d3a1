"""What all readers do with folders, JSON and picture files."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from wholepart.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
FORMATS = ["PNG", "JPEG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM"]


def natural(name: str) -> tuple[list[int | str], str]:
    """A key by which 2.png comes before 10.png."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name.lower()))], name


def folded(name: str) -> str:
    """A name without what differs between file systems: letter case, and how accents are encoded."""
    return unicodedata.normalize("NFC", name).lower()


class Folder:
    """A folder's files and subfolders by their `folded` names, in natural order and without hidden ones."""

    def __init__(self, path: Path) -> None:
        self.path, self._inner = path, dict[str, Folder]()
        shown = [entry for entry in os.scandir(path) if not entry.name.startswith((".", "__MACOSX"))]
        shown.sort(key=lambda entry: natural(entry.name))
        self.names = [entry.name for entry in shown if entry.is_file()]
        self.subfolders = [entry.name for entry in shown if entry.is_dir()]
        self._files, self._folders = ({folded(name): name for name in part} for part in (self.names, self.subfolders))

    @property
    def pictures(self) -> list[str]:
        return [name for name in self.names if name.lower().endswith(SUFFIXES)]

    def matching(self, pattern: str) -> list[Path]:
        return [self.path / name for name in self.names if re.fullmatch(pattern, name, re.IGNORECASE)]

    def folder(self, *parts: str) -> "Folder | None":
        if not parts:
            return self
        name = parts[0] if parts[0] == ".." else self._folders.get(folded(parts[0]))
        if name is None:
            return None
        if name not in self._inner:
            self._inner[name] = Folder(self.path / name)
        return self._inner[name].folder(*parts[1:])

    def file(self, listed: str, suffixes: Iterable[str] = ()) -> Path | None:
        """The file that a list names, perhaps with Windows' separators, another letter case or no suffix.

        An absolute path may be of another machine; then its end is looked for in this folder.
        """
        *parts, name = [part for part in listed.strip().replace("\\", "/").split("/") if part not in ("", ".")] or [""]
        absolute = re.match(r"\s*([A-Za-z]:)?[\\/]", listed)
        for start in range(len(parts) + 1 if absolute else 1):
            if folder := self.folder(*parts[start:]):
                for suffix in ("", *suffixes):
                    if found := folder._files.get(folded(name + suffix)):
                        return folder.path / (
                            name + suffix if name + suffix != found and name + suffix in folder.names else found
                        )
        return Path(listed) if absolute and os.path.isfile(listed) else None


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
    except (ValueError, TypeError, IndexError, AttributeError, ArithmeticError, EOFError, RecursionError) as error:
        raise InputError(f"cannot read {path} as {what}: {error}") from error


def read_json(path: Path) -> Any:
    with reading(path, "JSON"):
        return json.loads(path.read_bytes())


@contextmanager
def opened(file: str | Path | IO[bytes], name: object = None) -> Iterator[Image.Image]:
    try:
        with Image.open(file, formats=FORMATS) as picture:
            yield picture
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read the picture {name or file} ({error}); replace or remove it") from error


def measure(path: str | Path) -> tuple[tuple[int, int], int]:
    """A picture's stored (width, height), and its EXIF orientation. Pillow turns a TIFF upright by itself."""
    with opened(path) as picture:
        if picture.format == "TIFF" or "exif" not in picture.info:
            return picture.size, 1
        return picture.size, picture.getexif().get(ExifTags.Base.Orientation, 1)


def load(file: str | Path | IO[bytes], *, upright: bool = True, name: object = None) -> Image.Image:
    """In RGB. What is transparent becomes white."""
    with opened(file, name) as stored:
        picture = ImageOps.exif_transpose(stored) if upright and "exif" in stored.info else stored
        if picture.mode == "F":
            raise ValueError("it holds floats, whose scale is unknown")
        if picture.mode.startswith("I"):  # 16-bit grey, which convert() would clip
            picture = Image.fromarray((np.asarray(picture) / 257).round().clip(0, 255).astype(np.uint8))
        if picture.has_transparency_data:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        return picture.convert("RGB")


def load_values(path: str | Path, mode: str | None = None) -> np.ndarray:
    """A picture's own numbers, for masks and depths; or with `mode` RGB, its colours whatever their opacity."""
    with opened(path) as picture:
        return np.asarray(picture.convert(mode) if mode else picture)
