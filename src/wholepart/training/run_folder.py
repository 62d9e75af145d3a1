"""A training job's hold on its run folder. A run that is there already stays until the one to replace it is whole."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from wholepart.errors import InputError
from wholepart.files import Inputs, identity, remove_if_empty
from wholepart.folders import ResultFolder, locked
from wholepart.runs.checkpoint import CHECKPOINTS
from wholepart.runs.record import RECORD, REPLACEMENT, resumed_folder
from wholepart.runs.weights import WEIGHTS
from wholepart.training.monitor import CURVES, METRICS, TENSORBOARD

PREVIEW = "preview.png"
USAGE = "usage.json"
RUN_FILES = (*CHECKPOINTS, WEIGHTS, METRICS, CURVES, PREVIEW, USAGE, RECORD)
RECORD_KEYS = {"format", "model", "preset", "rig"}  # Every format has them. Other programs also write a run.json.


class RunFolder:
    """A folder that may not be written is refused at once."""

    def __init__(self, path: Path, *, resume: bool, force: bool) -> None:
        self.path = path
        self._records = self._read_records()
        self.resumed = resumed_folder(path) if resume else None
        """The folder of the run that the job goes on with, if there is one."""
        self.working = self.resumed or (path / REPLACEMENT if any(self._records) else path)
        """The folder that the job trains in."""
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file; name a folder for the run")
        self.protect([])
        if self.resumed is None and any(self._records) and not force:
            raise InputError(
                f"{path} already holds a run; choose another folder, or pass --resume to go on or --force to replace it"
            )

    @property
    def is_replacing(self) -> bool:
        return self.working != self.path

    def protect(self, inputs: Iterable[Path]) -> None:
        """Refuses to write over any of these files, or over one that is no part of a run."""
        if self.resumed != self.path:
            ResultFolder(self.path, RECORD, _files_of_run, True, Inputs(inputs)).check(RUN_FILES)

    def protect_start(self, init: Path) -> None:
        """An unfinished replacement is removed when another one begins, so it cannot be what that starts from."""
        if self.is_replacing and self.resumed is None and identity(init) == identity(self.working):
            raise InputError(f"{init} is the input itself, and would be trained over; choose another --out")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Makes this job the only writer, provided that the folder is still as the job found it."""
        with locked(self.path):
            if self._read_records() != self._records:
                raise InputError(f"another job has trained into {self.path} meanwhile; look at it, and try again")
            self.protect([])
            if self.is_replacing and self.resumed is None:
                self._remove_replacement()
            for name in RUN_FILES:  # What a killed job was writing.
                for path in self.working.glob(f".{name}.*.partial"):
                    path.unlink()
            yield

    def finish(self) -> None:
        """Puts a finished run in the place of the earlier one. It is copied, so that a kill cannot tear both."""
        if not self.is_replacing:
            return
        with ResultFolder(self.path, RECORD, _files_of_run, force=True).replacing_under_lock() as empty:
            for name in _files_of_run(self.working / RECORD):
                if (self.working / name).is_file():
                    (empty / name).parent.mkdir(exist_ok=True)
                    shutil.copyfile(self.working / name, empty / name)
        self._remove_replacement()

    def _remove_replacement(self) -> None:
        for name in (RECORD, *_file_names(self.working)):
            (self.working / name).unlink(missing_ok=True)
        remove_if_empty([self.working / TENSORBOARD, self.working])

    def _read_records(self) -> list[bytes | None]:
        paths = self.path / RECORD, self.path / REPLACEMENT / RECORD
        return [path.read_bytes() if path.is_file() else None for path in paths]


def _files_of_run(record: Path) -> list[str]:
    """None, unless `train` wrote the record."""
    try:
        is_own = json.loads(record.read_bytes()).keys() >= RECORD_KEYS
    except ValueError, AttributeError, RecursionError:
        return []
    return _file_names(record.parent) if is_own else []


def _file_names(folder: Path) -> list[str]:
    events = folder.glob(f"{TENSORBOARD}/events.out.tfevents.*")
    return [*RUN_FILES, *(f"{TENSORBOARD}/{path.name}" for path in events)]
