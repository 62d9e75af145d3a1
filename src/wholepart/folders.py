"""Replacing a set of files in a folder: all or none, by one writer, and never a file that is not the job's own.

A result has an *index*, a file from which the others can be listed. It is removed first and written last, so a reader
that finds it finds the whole result.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from wholepart.errors import InputError
from wholepart.files import Inputs, check_parents, exclusive, identity, remove_if_empty

LOCK = ".writing.lock"
WORKSPACE = ".writing.partial"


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
        own = {identity(self.path / name, follow=False) for name in earlier}
        for name in (self.index, *earlier, *planned):
            path = self.path / name
            check_parents(path)
            if not os.path.lexists(path):
                continue
            self.inputs.protect(path)
            if identity(path, follow=False) not in own:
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
        with locked(self.path), self.replacing_under_lock() as empty:
            yield empty

    @contextmanager
    def replacing_under_lock(self) -> Iterator[Path]:
        """The same, for a job that has `locked` the folder already."""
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
            remove_if_empty(self.path / parent for parent in list(Path(name).parents)[:-1])


def locked(folder: Path) -> AbstractContextManager[None]:
    """Makes this job the folder's only writer, or refuses it."""
    return exclusive(folder / LOCK, f"another job is writing into {folder}; wait for it, or choose another folder")


def files_in(folder: Path) -> list[str]:
    """At any depth, as paths from the folder with forward slashes."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _is_file_or_link(path: Path) -> bool:
    return path.is_file() or path.is_symlink()


def _move_back(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        shutil.move(target, source)
