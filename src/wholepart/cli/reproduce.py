"""``wholepart reproduce``."""

from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from wholepart.cli.common import parse
from wholepart.errors import InputError

MINUTES, BASELINE_MINUTES = 10.0, 2.0


def reproduce(
    experiment: Literal["gmioo-table"],
    /,
    out: Path,
    minutes: float | None = None,
    steps: int | None = None,
    baseline_minutes: float | None = None,
    sets: Annotated[str | None, tyro.conf.arg(metavar="gray-shapes,...")] = None,
    models: Annotated[str | None, tyro.conf.arg(metavar="gmioo,air,nem")] = None,
    preset: str = "fast",
    scenes: int = 10_000,
    seed: int = 0,
    quiet: bool = False,
) -> None:
    """Train and score a published table, and print ours beside it. The same command resumes where it stopped.

    Args:
        experiment: gmioo-table is the table of the GMIOO slides.
        out: The folder for the runs and table.md.
        minutes: For each run of gmioo. By default 10.
        steps: For each run of any model, instead of minutes.
        baseline_minutes: For each run of air and nem. By default 2, or --minutes if that is less.
        sets: By default all ten.
        models: By default all three.
        preset: fast or paper.
        scenes: Test scenes to score in each set, up to 10000.
        seed: Of training.
        quiet: Show no progress.
    """
    if not 1 <= scenes <= 10_000:
        raise InputError(f"a test split has 10000 scenes, so --scenes must be 1 to 10000, not {scenes}")

    from wholepart.experiments.gmioo_table import gmioo_table
    from wholepart.training.schedule import Budget

    budget = baseline = Budget(MINUTES if minutes is None and steps is None else minutes, steps)
    if baseline_minutes is not None:
        baseline = Budget(baseline_minutes)
    elif budget.minutes is not None:
        baseline = Budget(min(BASELINE_MINUTES, budget.minutes))
    lists = {"sets": sets, "models": models}
    chosen: dict[str, Any] = {name: text.lower().replace(",", " ").split() for name, text in lists.items() if text}
    job = {"preset": preset, "scenes": scenes, "seed": seed, "quiet": quiet, **chosen}
    print(gmioo_table(out.expanduser(), budget=budget, baseline_budget=baseline, **job))


def main(words: list[str]) -> None:
    parse(reproduce, "reproduce", words)
