"""Finds the scenes that a path or a name stands for."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path

from wholepart.data import bundled
from wholepart.data.generators import sprites
from wholepart.data.readers.pictures import SUFFIXES, pictures_in, read_pictures
from wholepart.data.scene_file import read_scene_file
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError

Source = str | PathLike[str] | SceneSet
NAMED = ", ".join([*bundled.NAMES, *sprites.TEN])


def read(data: Source, *, split: str = "test") -> SceneSet:
    """A scene file, a picture, a folder of pictures or a named set (``clevr-mv:train``) as a Dataset of `Views`.

    `split` serves a name that has none. A file wins over a set of the same name, and that over a folder.
    """
    if isinstance(data, SceneSet):
        return data
    if not isinstance(data, str | PathLike):
        raise InputError(f"expected a path, a set's name or what read() returns, not {type(data).__name__}")
    path = Path(data).expanduser()
    if path.is_file():
        return read_pictures(str(path), [path]) if path.suffix.lower() in SUFFIXES else read_scene_file(path)
    if found := named(str(data), bundled.NAMES, bundled.SPLITS, split):
        return bundled.read_bundled(*found)
    if found := named(str(data), sprites.NAMES, sprites.SPLITS, split):
        return sprites.read_sprites(*found)
    if not path.is_dir():
        raise InputError(f"{data} was not found: there is no such file, and the named sets are {NAMED}")
    if not (pictures := pictures_in(path)):
        raise InputError(f"{data} is a folder with no pictures in it; give pictures, a scene file or a named set")
    return read_pictures(str(path), pictures)


def named(text: str, names: Collection[str], splits: Collection[str], split: str) -> tuple[str, str] | None:
    """The name and the split in ``NAME`` or ``NAME:SPLIT``, if the name is one of `names`."""
    name, _, named_split = text.lower().partition(":")
    if name not in names:
        return None
    if (named_split or split) not in splits:
        raise InputError(f"{name} has no split {named_split or split!r}; choose from {', '.join(splits)}")
    return name, named_split or split
