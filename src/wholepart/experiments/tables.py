"""Markdown tables of scores over seeds."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from wholepart.experiments.plan import Run

Scores = dict[str, float]


def summary(seeds: Sequence[Scores], name: str) -> tuple[float, float] | None:
    """The mean over seeds and its standard error, which is NaN for one seed. None if there is no such score."""
    values = [scores[name] for scores in seeds if name in scores]
    if not values:
        return None
    return float(np.mean(values)), float(np.std(values, ddof=1) / len(values) ** 0.5) if values[1:] else np.nan


def table(grid: Sequence[Sequence[Run]], measure: Callable[[Run], Scores], columns: Mapping[str, int]) -> str:
    """A row for each set and model. `columns` are the scores' names, and their decimal places."""
    rows = []
    for runs in grid:
        seeds = [measure(run) for run in runs]
        cells = [literal(runs[0].data), literal(runs[0].name), str(len(runs))]
        for name, places in columns.items():
            found = summary(seeds, name)
            cells.append(" ± ".join(f"{value:.{places}f}" for value in found or () if not np.isnan(value)))
        rows.append(cells)
    return markdown(["Set", "Model", "Seeds", *columns], rows)


def markdown(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (heading, ["---"] * len(heading), *rows))


def literal(text: str) -> str:
    """A user's text as a cell that Markdown does not interpret."""
    return re.sub(r"([\\|`*_<\[&])", r"\\\1", " ".join(text.split()))
