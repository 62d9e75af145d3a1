"""A run folder that may still be training."""

from pathlib import Path

from wholepart.models.base import Model
from wholepart.runs.record import Record
from wholepart.runs.weights import WEIGHTS, best_device, load
from wholepart.training.monitor import METRICS, read_rows


class Follower:
    def __init__(self, folder: Path) -> None:
        self.folder, self.stamps = folder, dict[str, tuple[int, int]]()
        self.changed(WEIGHTS)
        self.model: Model = load(folder, best_device())

    def refresh(self) -> bool:
        """Loads the weights if they have changed, and says whether they had."""
        if changed := self.changed(WEIGHTS):
            self.model = load(self.folder, best_device())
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
        before, self.stamps[name] = self.stamps.get(name), (path.stat().st_ino, path.stat().st_mtime_ns)
        return before != self.stamps[name]
