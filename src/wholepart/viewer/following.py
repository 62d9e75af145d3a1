"""A run folder that may still be training."""

from pathlib import Path

from wholepart.models.base import Model
from wholepart.training.monitor import METRICS, read_rows
from wholepart.training.record import Record
from wholepart.training.weights import WEIGHTS, best_device, load


class Follower:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stamp = self._stamp()
        self.model: Model = load(folder, best_device())

    def refresh(self) -> bool:
        """Loads the weights if they have changed, and says whether they had."""
        if (stamp := self._stamp()) in (None, self.stamp):
            return False
        self.model, self.stamp = load(self.folder, best_device()), stamp
        return True

    def progress(self) -> str:
        record = Record.read(self.folder)
        if record.finished:
            return f"finished: {record.steps} steps in {record.seconds / 60:.1f} minutes"
        latest = "".join(
            f"{row['stage']}, step {row['step']}, loss {row['loss']:.5g}; "
            for row in read_rows(self.folder / METRICS)[-1:]
        )
        return f"{latest}showing the checkpoint of step {record.steps}"

    def _stamp(self) -> tuple[int, int] | None:
        path = self.folder / WEIGHTS
        return (path.stat().st_ino, path.stat().st_mtime_ns) if path.exists() else None
