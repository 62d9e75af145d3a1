"""Whether the runs support a claim that one model scores better than another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

from wholepart.experiments.plan import Run
from wholepart.experiments.tables import Scores, literal, markdown, summary

LEAST_SEEDS = 3

Side = tuple[str, str]
"""A model's name in `VARIANTS`, and the name of one of its scores."""


@dataclass(frozen=True)
class Claim:
    text: str
    better: Side
    worse: Side
    higher_is_better: bool = False
    confounds: Sequence[Callable[[Run], str | None]] = ()
    """Each says why a run of the better side cannot test the claim, if it cannot."""


def verdicts(grid: Sequence[Sequence[Run]], measure: Callable[[Run], Scores], claims: Sequence[Claim]) -> str:
    """A table with a row for each set, and each claim whose two sides have been scored on it. Empty if none has."""
    rows = []
    for data, models in groupby(grid, lambda runs: runs[0].data):
        runs_of = {runs[0].name.lower(): runs for runs in models}
        for claim in claims:
            better, worse = (
                [scores for scores in map(measure, runs_of.get(model, ())) if score in scores]
                for model, score in (claim.better, claim.worse)
            )
            if better and worse:
                rows.append([literal(data), claim.text, *_judged(claim, better, worse, runs_of[claim.better[0]])])
    return "\n" + markdown(["Set", "Claim", "Gap in its favour", "Verdict"], rows) if rows else ""


def _judged(claim: Claim, better: Sequence[Scores], worse: Sequence[Scores], runs: Sequence[Run]) -> tuple[str, str]:
    """The gap between the sides' means, with its standard error; and the verdict."""
    first = summary(better, claim.better[1])
    second = summary(worse, claim.worse[1])
    assert first is not None
    assert second is not None
    gap = first[0] - second[0] if claim.higher_is_better else second[0] - first[0]
    error = math.hypot(first[1], second[1])
    shown = f"{gap:.3g}" if math.isnan(error) else f"{gap:.3g} ± {error:.2g}"

    reasons = [reason for confound in claim.confounds for run in runs if (reason := confound(run))]
    if min(len(better), len(worse)) < LEAST_SEEDS:
        reasons.append(f"fewer than {LEAST_SEEDS} seeds")
    if reasons:
        return shown, f"not seen: {'; '.join(dict.fromkeys(reasons))}"
    return shown, "holds" if gap > error else "not seen"
