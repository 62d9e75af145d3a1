"""Finds the scenes that a path or a name stands for."""

from os import PathLike
from pathlib import Path

from wholepart.data.bundled import NAMES, SPLITS, read_bundled
from wholepart.data.scene_file import read_scene_file
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError

Source = str | PathLike[str] | SceneSet


def read(data: Source, *, split: str = "test") -> SceneSet:
    """A scene file or a named set (``clevr-mv``, ``clevr-mv:train``) as a torch Dataset of `Views`.

    `split` serves a name that has none. A file wins over a set of the same name.
    """
    if isinstance(data, SceneSet):
        return data
    if not isinstance(data, str | PathLike):
        raise InputError(f"expected a path, a set's name or what read() returns, not {type(data).__name__}")
    path = Path(data).expanduser()
    if path.is_file():
        return read_scene_file(path)
    name, _, named_split = str(data).lower().partition(":")
    if name in NAMES:
        split = named_split or split
        if split not in SPLITS:
            raise InputError(f"{name} has no split {split!r}; choose from {', '.join(SPLITS)}")
        return read_bundled(name, split)
    if path.is_dir():
        raise InputError(f"{data} is a folder; give a scene file (.h5) or a named set ({', '.join(NAMES)})")
    raise InputError(f"{data} was not found: there is no such file, and the named sets are {', '.join(NAMES)}")
