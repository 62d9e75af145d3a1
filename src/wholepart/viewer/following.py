"""A run folder that may still be training."""

from collections.abc import Callable
from pathlib import Path

from wholepart.models.base import Model
from wholepart.runs.record import Record
from wholepart.runs.weights import WEIGHTS, best_device, load
from wholepart.training.monitor import METRICS, read_rows


class CheckpointWatcher:
    def __init__(self, folder: Path, load_model: Callable[[], Model] | None = None) -> None:
        """`load_model` reads the folder's weights, with any settings of the user's."""
        self.folder = folder
        self.stamps = dict[str, tuple[int, int]]()
        self.load_model = load_model or (lambda: load(folder, best_device()))
        self.changed(WEIGHTS)
        self.model = self.load_model()

    def refresh(self) -> bool:
        """Loads the weights if they have changed, and says whether they had."""
        if changed := self.changed(WEIGHTS):
            self.model = self.load_model()
        return changed

    def progress(self) -> str:
        record = Record.read(self.folder)
        if record.finished:
            return f"finished: {record.steps} steps in {record.seconds / 60:.1f} minutes"
        latest = "".join(
            f"{row['stage']}, step {row['step']}, loss {row['loss']:.5g}; "
            for row in read_rows(self.folder / METRICS)[-1:]
        )
        return f"{latest}showing the checkpoint of step {record.steps}"

    def changed(self, name: str) -> bool:
        """Whether a file of the run was written since this was last asked."""
        if not (path := self.folder / name).exists():
            return False
        before = self.stamps.get(name)
        self.stamps[name] = (path.stat().st_ino, path.stat().st_mtime_ns)
        return before != self.stamps[name]
