"""What a user sees of training: the progress bar, ``metrics.jsonl``, TensorBoard, and the curves."""

import json
import math
from contextlib import ExitStack
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from wholepart.files import replacing, signature_of
from wholepart.training.schedule import Position

METRICS = "metrics.jsonl"
CURVES = "curves.png"
TENSORBOARD = "tensorboard"
ROW_STEPS = 50  # A row of the log is the mean over so many steps,
ROW_SECONDS = 10.0  # or so many seconds if those pass first.
LINE_SECONDS = 30.0  # between lines of progress, where there is no terminal for a bar


class Monitor:
    """Reports nothing: for all processes but the first."""

    def step(self, stage: str, at: Position, values: dict[str, float], spent: float) -> None:
        """Takes one step's figures, which are empty if it was skipped, and the part of the budget that is used."""


class RunMonitor(Monitor, ExitStack):
    def __init__(self, folder: Path, start: Position, *, tensorboard: bool, quiet: bool) -> None:
        super().__init__()
        self.folder = folder
        self.use_tensorboard = tensorboard
        self.rows = read_rows(folder / METRICS, start.step)
        self.pending: list[dict[str, Any]] = []
        self.console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True)
        self.bar = Progress(
            TextColumn("{task.description}"), BarColumn(), console=self.console, transient=True, refresh_per_second=2
        )
        self.task = self.bar.add_task("starting", total=1)
        self.printed = start.seconds
        self.origin: tuple[float, float] | None = None

    def __enter__(self) -> Self:
        with replacing(self.folder / METRICS) as target:
            target.write_text("".join(json.dumps(row) + "\n" for row in self.rows), "utf-8")
        self.log = self.enter_context((self.folder / METRICS).open("a", encoding="utf-8"))
        self.board = None
        if self.use_tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            resumed = self.rows[-1]["step"] + 1 if self.rows else 0
            self.board = self.enter_context(SummaryWriter(self.folder / TENSORBOARD, purge_step=resumed))
        if self.console.is_terminal:
            self.enter_context(self.bar)
        return self

    def step(self, stage: str, at: Position, values: dict[str, float], spent: float) -> None:
        if not values:
            self.console.print(f"step {at.step} was skipped: its loss or gradient was not finite")
            return
        if self.pending and self.pending[0]["stage"] != stage:
            self.flush()
        self.pending.append({"step": at.step, "seconds": round(at.seconds, 2), "stage": stage, "values": values})
        if len(self.pending) >= ROW_STEPS or at.seconds - self.pending[0]["seconds"] >= ROW_SECONDS:
            self.flush()

        self.origin = self.origin or (at.seconds, spent)
        pace = (at.seconds - self.origin[0]) / max(spent - self.origin[1], 1e-9)
        minutes, seconds = divmod(round(max(0.0, 1 - spent) * pace), 60)
        shown = self.rows[-1] if self.rows and self.rows[-1]["stage"] == stage else values
        line = f"{stage}  step {at.step}  loss {shown['loss']:.5g}  {min(spent, 1):.0%}  {minutes}:{seconds:02} left"
        self.bar.update(self.task, description=line, completed=spent)
        if not self.console.is_terminal and at.seconds - self.printed >= LINE_SECONDS:
            self.console.print(line)
            self.printed = at.seconds

    def flush(self) -> None:
        """Writes the steps since the last row as one row."""
        if not self.pending:
            return
        last = self.pending[-1]
        steps = [entry.pop("values") for entry in self.pending]
        names = dict.fromkeys(name for values in steps for name in values)
        means = {name: float(f"{fmean(values[name] for values in steps if name in values):.6g}") for name in names}
        self.rows.append(last | means)
        self.pending = []
        print(json.dumps(self.rows[-1]), file=self.log, flush=True)
        if self.board is not None:
            for name, value in means.items():
                self.board.add_scalar(f"{last['stage']}/{name}", value, last["step"])

    def draw_curves(self) -> None:
        """One plot for each figure of each stage."""
        from matplotlib.figure import Figure

        curves: dict[str, list[tuple[int, float]]] = {}
        for row in self.rows:
            for name in sorted(row.keys() - {"step", "seconds", "stage", "lr", "gradient_norm"}):
                curves.setdefault(f"{row['stage']}: {name}", []).append((row["step"], row[name]))
        height = max(1, -(-len(curves) // 4))
        figure = Figure(figsize=(13, 2.6 * height))
        figure.subplots_adjust(0.06, 0.25 / height, 0.98, 1 - 0.15 / height, 0.3, 0.55)
        for i, (title, points) in enumerate(curves.items()):
            axes = figure.add_subplot(height, 4, i + 1, title=title, xlabel="step")
            axes.plot(*zip(*points, strict=True), marker="." if len(points) < 20 else "")
            axes.locator_params(nbins=4)
        with replacing(self.folder / CURVES) as target:
            figure.savefig(target, format="png", dpi=80, metadata={"Comment": signature_of(target)})


def read_rows(path: Path, last_step: float = math.inf) -> list[dict[str, Any]]:
    """The rows up to a checkpoint. Those after it will be trained again, and the last may be torn."""
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else []:
        try:
            if (row := json.loads(line))["step"] <= last_step and "stage" in row:
                rows.append(row)
        except ValueError, KeyError, TypeError:
            continue
    return rows
