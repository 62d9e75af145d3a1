"""Replacing a set of files in a folder: all or none, by one writer, and never a file that is not the job's own.

A result has an *index*, a file from which the others can be listed. It is removed first and written last, so a reader
that finds it finds the whole result.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from wholepart.errors import InputError

LOCK = ".writing.lock"
WORKSPACE = ".writing.partial"


class Inputs:
    """The files that a job reads, known again under any name: through links, `..`, or another letter case."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self.paths = list(paths)

    def is_one(self, path: Path) -> bool:
        return _identity(path) in self._files

    def holder(self, folder: Path, ignored: Path | None = None) -> Path | None:
        """An input that lies anywhere below `folder`, but not in its subfolder `ignored`."""
        if not folder.is_dir():
            return None
        skipped = None if ignored is None else self._below.get(_identity(ignored))
        return next((path for path in self._below.get(_identity(folder), ()) if path not in (skipped or ())), None)

    @cached_property
    def _files(self) -> set[tuple[int, int] | None]:
        return set(map(_identity, self.paths)) - {None}

    @cached_property
    def _below(self) -> dict[tuple[int, int] | None, list[Path]]:
        """For each folder above an input, one input from each of the folders below it that hold any."""
        homes = {home: path for path in self.paths for home in (path.parent.resolve(), path.resolve().parent)}
        below: dict[tuple[int, int] | None, list[Path]] = {}
        for home, path in homes.items():
            for identity in filter(None, map(_identity, (home, *home.parents))):
                below.setdefault(identity, []).append(path)
        return below


@dataclass(frozen=True)
class ResultFolder:
    """A folder for one result of several files. Whatever else it holds is left alone."""

    path: Path
    index: str
    listed: Callable[[Path], Sequence[str]]
    """From an index file to the names of its result's files, itself included; none if the job did not write it."""
    force: bool = False
    inputs: Inputs = field(default_factory=Inputs)

    def check(self, planned: Iterable[str] = ()) -> list[str]:
        """Refuses the folder if the index and the files `planned` may not be written. Gives the earlier result's."""
        index = self.path / self.index
        listed = self.listed(index) if index.is_file() else ()
        earlier = dict.fromkeys(name for name in listed if _is_file_or_link(self.path / name))
        own = {_identity(self.path / name, follow=False) for name in earlier}
        for name in (self.index, *earlier, *planned):
            path = self.path / name
            if blocker := next((up for up in path.parents if os.path.lexists(up) and not up.is_dir()), None):
                raise InputError(f"{blocker} is not a folder; move it, or choose another folder")
            if not os.path.lexists(path):
                continue
            if self.inputs.is_one(path):
                raise InputError(f"{path} is the input itself; choose another folder for the output")
            if _identity(path, follow=False) not in own:
                raise InputError(
                    f"{path} exists, and is no part of an earlier result, so not even --force replaces it; "
                    "move it, or choose another folder"
                )
        if earlier and not self.force:
            raise InputError(f"{index} exists already; choose another folder, or pass --force to replace it")
        return list(earlier)

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """Yields an empty folder. If the block succeeds, the files in it take the place of the earlier result.

        If it writes no index, nothing changes.
        """
        self.check()
        with locked(self.path):
            self.check()
            workspace = self.path / WORKSPACE
            shutil.rmtree(workspace, ignore_errors=True)  # What a killed job was writing.
            try:
                (workspace / "new").mkdir(parents=True)
                yield workspace / "new"
                if (workspace / "new" / self.index).exists():
                    self._commit(workspace / "new", workspace / "old")
            finally:
                shutil.rmtree(workspace, ignore_errors=True)

    def _commit(self, new: Path, aside: Path) -> None:
        names = files_in(new)
        for name in names:
            with (new / name).open("r+b") as file:
                os.fsync(file.fileno())
        earlier = self.check(names)
        leaving = sorted(earlier, key=lambda name: name != self.index)
        arriving = sorted(names, key=lambda name: name == self.index)
        moves = [(self.path / name, aside / name) for name in leaving]
        moves += [(new / name, self.path / name) for name in arriving]
        with ExitStack() as undoing:
            for source, target in moves:
                undoing.callback(_move_back, source, target)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(source, target)
            undoing.pop_all()
        for name in leaving:
            _remove_if_empty(self.path / parent for parent in list(Path(name).parents)[:-1])


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes this job the folder's only writer, or refuses it. A folder that is made for nothing is removed again."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"another job is writing into {folder}; wait for it, or choose another folder") from error
    try:
        with lock:
            try:
                yield
            finally:
                with suppress(OSError):  # Windows keeps an open file, and there filelock removes it.
                    (folder / LOCK).unlink()
    finally:
        _remove_if_empty(made)


def files_in(folder: Path) -> list[str]:
    """At any depth, as paths from the folder with forward slashes."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _identity(path: Path, *, follow: bool = True) -> tuple[int, int] | None:
    try:
        status = path.stat(follow_symlinks=follow)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_file_or_link(path: Path) -> bool:
    return path.is_file() or path.is_symlink()


def _move_back(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        shutil.move(target, source)


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
