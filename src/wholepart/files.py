"""Writing files so that a reader sees the old one or the whole new one, and nothing is overwritten by surprise."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wholepart.errors import InputError


def check_target(path: Path, *, force: bool, suffixes: tuple[str, ...] = ()) -> None:
    """Refuses an output path before any work is spent on it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file to write")
    if suffixes and path.suffix.lower() not in suffixes:
        raise InputError(f"cannot tell what to write to {path}; end the name with {' or '.join(suffixes)}")
    if path.exists() and not force:
        raise InputError(f"{path} exists already; choose another name, or pass --force to replace it")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
