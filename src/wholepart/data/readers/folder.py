"""Folders as readers see them: in natural order, without hidden files, and blind to letter case."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from wholepart.data.readers.files import SUFFIXES

MAX_DEPTH = 4  # Of the folders below a data set's own that are searched. It also ends a loop of links.


def natural(name: str) -> tuple[list[int | str], str]:
    """A key by which 2.png comes before 10.png."""
    parts = re.split(r"(\d+)", name.lower())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def folded(name: str) -> str:
    """A name without what differs between file systems: letter case, and how accents are encoded."""
    return unicodedata.normalize("NFC", name).lower()


def own_name(path: Path) -> str:
    """A folder's name, even if it was given as ``.`` or ``..``."""
    return os.path.basename(os.path.abspath(path))


class Folder:
    """A folder's listing, read once."""

    def __init__(self, path: Path) -> None:
        with os.scandir(path) as listing:
            entries = [entry for entry in listing if not entry.name.startswith((".", "__MACOSX"))]
        entries.sort(key=lambda entry: natural(entry.name))
        self.path = path
        self.names = [entry.name for entry in entries if entry.is_file()]
        self.subfolders = [entry.name for entry in entries if entry.is_dir()]
        self.broken_links = [entry.name for entry in entries if entry.is_symlink() and not os.path.exists(entry)]
        self._files = _by_any_spelling(self.names)
        self._folders = _by_any_spelling(self.subfolders) | {"..": ".."}
        self._inner: dict[str, Folder] = {}

    @property
    def pictures(self) -> list[str]:
        return [name for name in self.names if name.lower().endswith(SUFFIXES)]

    @property
    def is_result(self) -> bool:
        """Whether it is a run or an export of wholepart's, whose pictures are no data."""
        is_run = self.file("run.json") and self.matching(r"(weights|checkpoint)\.safetensors|metrics\.jsonl")
        is_export = self.file("scene.json") and self.matching(r"(object-\d+|background)\.ply|overview\.png")
        return bool(is_run or is_export)

    def matching(self, pattern: str) -> list[Path]:
        return [self.path / name for name in self.names if re.fullmatch(pattern, name, re.IGNORECASE)]

    def children(self, is_wanted: Callable[[Path], bool] = lambda path: True) -> list["Folder"]:
        """The subfolders, but for wholepart's own results."""
        wanted = (self._child(name) for name in self.subfolders if is_wanted(self.path / name))
        return [child for child in wanted if not child.is_result]

    def walk(self, is_wanted: Callable[[Path], bool] = lambda path: True, depth: int = MAX_DEPTH) -> Iterator["Folder"]:
        """This folder, and those below it that may be listed."""
        yield self
        if depth:
            for child in self.children(lambda path: is_wanted(path) and os.access(path, os.R_OK)):
                yield from child.walk(is_wanted, depth - 1)

    def folder(self, *parts: str) -> "Folder | None":
        if not parts:
            return self
        name = _look_up(self._folders, parts[0])
        return None if name is None else self._child(name).folder(*parts[1:])

    def file(self, listed: str, suffixes: Iterable[str] = ()) -> Path | None:
        """The file that a list names, perhaps with Windows' separators, another letter case or no suffix.

        An absolute path may be of another machine, or from before the folder was moved. So its end is looked for in
        this folder first.
        """
        listed = os.path.expanduser(listed.strip().replace("\\", "/"))
        *parts, name = [part for part in listed.split("/") if part not in ("", ".")] or [""]
        is_absolute = re.match(r"([A-Za-z]:)?/", listed)
        names = [name, *(name + suffix for suffix in suffixes)]
        for start in range(len(parts) + 1 if is_absolute else 1):
            if folder := self.folder(*parts[start:]):
                for candidate in names:
                    if found := _look_up(folder._files, candidate):
                        return folder.path / found
        if is_absolute:
            return next((Path(listed + end) for end in ("", *suffixes) if os.path.isfile(listed + end)), None)
        return None

    def _child(self, name: str) -> "Folder":
        if name not in self._inner:
            self._inner[name] = Folder(self.path / name)
        return self._inner[name]


def _by_any_spelling(names: list[str]) -> dict[str, str]:
    return {folded(name): name for name in names} | {name: name for name in names}


def _look_up(names: dict[str, str], name: str) -> str | None:
    return names.get(name) or names.get(folded(name))
