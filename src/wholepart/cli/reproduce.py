"""``wholepart reproduce``."""

from pathlib import Path
from typing import Annotated, Any, Literal

import tyro

from wholepart.cli.common import number_list, parse, word_list
from wholepart.errors import InputError
from wholepart.files import expanded

MINUTES = 10.0
Experiment = Literal[
    "gmioo-table", "welis-paper", "views", "new-views", "samples", "frechet", "latent", "ablations", "flow", "counting",
    "background", "uncertainty", "traversals",
]  # fmt: skip


def reproduce(
    experiment: Experiment,
    /,
    out: Path,
    minutes: float | None = None,
    steps: int | None = None,
    preset: str = "fast",
    sets: Annotated[str | None, tyro.conf.arg(metavar="clevr-mv,...")] = None,
    models: Annotated[str | None, tyro.conf.arg(metavar="welis,...")] = None,
    seeds: Annotated[str | None, tyro.conf.arg(metavar="0,1,2")] = None,
    scenes: int | None = None,
    baseline_minutes: float | None = None,
    network: Literal["dinov2", "inception"] = "dinov2",
    quiet: bool = False,
) -> None:
    """Train what a published experiment needs, and write its tables and figures. The same command resumes.

    Args:
        experiment: gmioo-table is the GMIOO slides' table; welis-paper runs all that follow it.
        out: The folder for runs, tables and figures. Experiments in one folder share their runs.
        minutes: For each run. By default 10.
        steps: For each run, instead of minutes.
        preset: fast or paper; for WeLIS's experiments also paper-small.
        sets: By default the paper's; for Fréchet distances, lossless ones. WeLIS's experiments take any DATA.
        models: By default those that the experiment compares. WeLIS's also take trained runs, and gmioo-table
            gmioo-plain, which has neither collages nor sharpening.
        seeds: Of training. By default 0, and for flow 0,1,2,3. A verdict needs three. gmioo-table takes one.
        scenes: Test scenes to score in each set. By default 200, and for gmioo-table 10000.
        baseline_minutes: gmioo-table: for each run of air and nem. By default they have gmioo's budget.
        network: Of Fréchet distances. With inception they are FID.
        quiet: Show no progress.
    """
    numbers = number_list(seeds)
    slides = experiment == "gmioo-table"
    if scenes is not None and (scenes < 1 or (slides and scenes > 10_000)):
        raise InputError(f"--scenes must be at least 1{', and at most 10000' * slides}, not {scenes}")
    if slides and len(numbers or ()) > 1:
        raise InputError("gmioo-table takes one seed; give each its own --out")
    if baseline_minutes is not None and not slides:
        raise InputError("every model has the same budget in this experiment; leave --baseline-minutes out")

    from wholepart.experiments import gmioo_table, welis_paper
    from wholepart.experiments.plan import Plan
    from wholepart.training.schedule import Budget

    budget = Budget(MINUTES if minutes is None and steps is None else minutes, steps)
    split = word_list if slides else _names
    asked = {"preset": preset, "quiet": quiet, "scenes": scenes, "sets": split(sets), "models": split(models)}
    job: dict[str, Any] = {name: value for name, value in asked.items() if value}
    if not slides:
        plan = Plan(expanded(out), budget, seeds=list(dict.fromkeys(numbers or ())), network=network, **job)
        names = list(welis_paper.EXPERIMENTS) if experiment == "welis-paper" else [experiment]
        print(welis_paper.reproduce(names, plan))
        return
    baseline = budget if baseline_minutes is None else Budget(baseline_minutes)
    job |= {"budget": budget, "baseline_budget": baseline, "seed": numbers[0] if numbers else 0}
    print(gmioo_table.gmioo_table(expanded(out), **job))


def _names(text: str | None) -> list[str]:
    """Paths keep their case and their spaces."""
    return list(dict.fromkeys(filter(None, map(str.strip, (text or "").split(",")))))


def main(words: list[str]) -> None:
    parse(reproduce, "reproduce", words)
