"""Writing a file: whole or not at all, by one writer, and never over an input or a file that is not the job's own."""

import errno
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from os import PathLike
from pathlib import Path

from filelock import FileLock, Timeout

from wholepart.errors import InputError

SIGNATURE_START = "Written by wholepart"
SIGNATURE_BYTES = 1 << 16  # Every format that is written keeps its metadata this near the start of the file.
RETRY_SECONDS = (0.01, 0.1, 0.5, 2.0)


def expanded(path: str | PathLike[str]) -> Path:
    """With ``~`` for the home folder. A name such as ``~draft.png``, which is no user's, stays as it is."""
    return Path(os.path.expanduser(path))


class Inputs:
    """The files that a job reads, known again under any name: through links, `..`, or another letter case."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self.paths = list(paths)

    def protect(self, output: Path) -> None:
        if identity(output) in self._files:
            raise InputError(f"{output} is the input itself; choose another name for the output")

    def holder(self, folder: Path, ignored: Path | None = None) -> Path | None:
        """An input that lies anywhere below `folder`, but not in its subfolder `ignored`."""
        if not folder.is_dir():
            return None
        skipped = None if ignored is None else self._below.get(identity(ignored))
        return next((path for path in self._below.get(identity(folder), ()) if path not in (skipped or ())), None)

    @cached_property
    def _files(self) -> set[tuple[int, int] | None]:
        return set(map(identity, self.paths)) - {None}

    @cached_property
    def _below(self) -> dict[tuple[int, int] | None, list[Path]]:
        """For each folder above an input, one input from each of the folders below it that hold any."""
        homes = {home: path for path in self.paths for home in (path.parent.resolve(), path.resolve().parent)}
        below: dict[tuple[int, int] | None, list[Path]] = {}
        for home, path in homes.items():
            for folder in filter(None, map(identity, (home, *home.parents))):
                below.setdefault(folder, []).append(path)
        return below


class ResultFile:
    """A file that the user has named for a command's result. A name that may not be written is refused at once.

    The writer puts `signature` into the file's metadata. By it, `force` knows an earlier result of the same command.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        command: str,
        *,
        force: bool = False,
        inputs: Iterable[Path] = (),
        suffixes: Sequence[str] = (),
    ) -> None:
        self.path = expanded(path)
        self.suffix = self.path.suffix.lower()
        self.signature = f"{SIGNATURE_START} {command}."
        check_parents(self.path)
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder; name a file to write")
        if suffixes and self.suffix not in suffixes:
            raise InputError(f"cannot tell what to write to {self.path}; end the name with {' or '.join(suffixes)}")
        self._earlier = self._version()
        if self._earlier is None:
            return
        Inputs(inputs).protect(self.path)
        if not self._is_own():
            raise InputError(
                f"{self.path} exists already, and is not marked as a result of {command}, so not even --force replaces "
                "it; move it, or choose another name"
            )
        if not force:
            raise InputError(f"{self.path} exists already; choose another name, or pass --force to replace it")

    @contextmanager
    def replacing(self) -> Iterator[Path]:
        """As the function `replacing`, but the file must stay as it was found until the new one takes its place."""
        lock, partial = (self.path.with_name(f".{self.path.name}.{end}") for end in ("lock", "partial"))
        with exclusive(lock, f"another job is writing {self.path}; wait for it, or choose another name"):
            self._check_unchanged()
            with _becoming(partial, self.path):
                yield partial
                self._check_unchanged()

    def _is_own(self) -> bool:
        """An empty file, such as one from `tempfile`, has nothing to lose."""
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            start = file.read(SIGNATURE_BYTES)
        return not start or self.signature.encode() in start

    def _version(self) -> tuple[int, int, int] | None:
        if not os.path.lexists(self.path):
            return None
        status = self.path.lstat()
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _check_unchanged(self) -> None:
        if self._version() not in (None, self._earlier):
            raise InputError(f"another job has written {self.path} meanwhile, so it stays; choose another name")


Target = Path | ResultFile
"""Where a writer writes. A plain path is in a folder that the job has to itself, and is replaced without a check."""


def signature_of(target: Target) -> str:
    return target.signature if isinstance(target, ResultFile) else f"{SIGNATURE_START}."


def replacing(target: Target) -> AbstractContextManager[Path]:
    """Yields a temporary path, which becomes the target only if the block succeeds."""
    if isinstance(target, ResultFile):
        return target.replacing()
    return _becoming(target.with_name(f".{target.name}.{os.getpid()}.partial"), target)


@contextmanager
def exclusive(lock_file: Path, refusal: str) -> Iterator[None]:
    """Makes this job the only holder of a lock, or refuses it. A folder that is made for nothing is removed again."""
    made = [folder for folder in lock_file.parents if not folder.exists()]
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_file).acquire(blocking=False)
    except Timeout as error:
        raise InputError(refusal) from error
    try:
        with lock:
            try:
                yield
            finally:
                with suppress(OSError):  # Windows keeps an open file, and there filelock removes it.
                    lock_file.unlink()
    finally:
        remove_if_empty(made)


def check_parents(path: Path) -> None:
    if blocker := next((up for up in path.parents if os.path.lexists(up) and not up.is_dir()), None):
        raise InputError(f"{blocker} is not a folder; move it, or choose another folder")


def identity(path: Path, *, follow: bool = True) -> tuple[int, int] | None:
    """What all the names of one file have in common."""
    try:
        status = path.stat(follow_symlinks=follow)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def _becoming(partial: Path, path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        _rename(partial, path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def _rename(partial: Path, path: Path) -> None:
    """Windows refuses to replace a file while a reader, such as the viewer, has it open."""
    for seconds in RETRY_SECONDS:
        with suppress(PermissionError):
            partial.replace(path)
            return
        time.sleep(seconds)
    partial.replace(path)
