"""The table of the GMIOO slides: three models on ten sets, ours beside the published figures."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wholepart.data.generators.sprites import TEN, read_sprites
from wholepart.errors import InputError
from wholepart.evaluation.report import evaluate
from wholepart.experiments.plan import output, write_markdown
from wholepart.files import replacing
from wholepart.runs.record import Record
from wholepart.runs.weights import best_device
from wholepart.training.job import train
from wholepart.training.schedule import Budget

MODELS = ("gmioo", "air", "nem")
VARIANTS: dict[str, dict[str, Any]] = {
    "gmioo": {},
    "gmioo-plain": {"collages": 0, "sharpen": False},  # without the two aids that the baselines do not have
    "air": {},
    "nem": {},
}
SCORES = "scores.json"
TABLE = "table.md"
# AMI in %, layer MSE in thousandths and count accuracy in %, for each of `MODELS` (Yuan, Li and Xue, ICML 2019).
PUBLISHED = {
    "gray-shapes": ((94.6, 2.9, 90.5), (85.4, 6.5, 80.9), (77.3, 10, 56.2)),
    "gray-mnist": ((71.1, 7.5, 77.6), (62.8, 9.0, 66.0), (30.5, 22, 13.5)),
    "rgb1-shapes": ((98.3, 1.1, 95.1), (95.3, 2.4, 88.8), (81.8, 5.6, 74.2)),
    "rgb1-mnist": ((82.0, 3.1, 74.8), (78.2, 3.5, 67.9), (57.0, 9.4, 16.3)),
    "rgb2-shapes": ((92.3, 2.2, 86.3), (85.7, 3.7, 84.4), (66.2, 9.0, 60.8)),
    "rgb2-mnist": ((67.9, 4.7, 71.0), (64.1, 4.8, 69.8), (34.9, 13, 12.5)),
    "rgb3-shapes": ((97.4, 1.4, 92.5), (91.3, 3.9, 90.3), (29.6, 21, 7.44)),
    "rgb3-mnist": ((77.9, 3.8, 68.6), (67.5, 5.4, 60.5), (15.4, 22, 2.30)),
    "rgb4-shapes": ((90.7, 2.5, 83.3), (86.7, 4.0, 78.3), (24.7, 20, 10.3)),
    "rgb4-mnist": ((67.9, 4.6, 77.3), (56.9, 6.3, 58.2), (3.82, 32, 2.35)),
}


def gmioo_table(
    out: Path,
    *,
    budget: Budget,
    baseline_budget: Budget,
    sets: Sequence[str] = TEN,
    models: Sequence[str] = MODELS,
    preset: str = "fast",
    scenes: int = 10_000,
    seed: int = 0,
    quiet: bool = False,
) -> str:
    """Trains and scores what `out` does not hold yet, and gives the table of all that it then holds."""
    for chosen, known in ((sets, TEN), (models, VARIANTS)):
        if unknown := [name for name in chosen if name not in known]:
            raise InputError(f"the table has no {unknown[0]!r}; choose from {', '.join(known)}")
    output(out / TABLE)  # Refuses a file of the user's before any training.
    tests = {name: read_sprites(name, "test").subset(range(scenes)) for name in sets}
    for model in models:
        family = _family(model)
        spend = budget if family == "gmioo" else baseline_budget
        for name in sets:
            run = out / f"{model}-{name}"
            if not quiet:
                print(run, flush=True)
            job: dict[str, Any] = {"preset": preset, "minutes": spend.minutes, "steps": spend.steps, "seed": seed}
            trained = train(
                family, read_sprites(name, "train"), run, resume=True, quiet=quiet, **job, **VARIANTS[model]
            )
            if _scores(run).get("scenes") != scenes:
                report = evaluate(trained.to(best_device()), tests[name])
                with replacing(run / SCORES) as target:
                    target.write_text(
                        json.dumps(report.means | {"scenes": scenes, "seconds": Record.read(run).seconds})
                    )
    scored = [model for model in VARIANTS if any(_scores(out / f"{model}-{name}") for name in TEN)]
    table = "\n".join(_table(out, model) for model in scored)
    write_markdown(output(out / TABLE), table)
    return table


def _family(variant: str) -> str:
    return variant.partition("-")[0]


def _scores(run: Path) -> dict[str, float]:
    """Empty unless they are those of the run that is in the folder now."""
    try:
        scores = json.loads((run / SCORES).read_bytes())
    except FileNotFoundError, ValueError:
        return {}
    return scores if scores.get("seconds") == Record.read(run).seconds else {}


def _table(out: Path, model: str) -> str:
    lines = [
        f"| `{model}` (the slides) | AMI % | MSE 1e-3 | Count % | Sampled count % | Order % | Minutes | Scenes |",
        "|---" * 8 + "|",
    ]
    for name in TEN:
        if scores := _scores(out / f"{model}-{name}"):
            ami, mse, count = PUBLISHED[name][MODELS.index(_family(model))]
            order = f"{100 * scores['order']:.1f}" if "order" in scores and name[:4] in ("rgb1", "rgb3") else ""
            cells = [f"`{name}`", f"{100 * scores['ami']:.1f} ({ami})", f"{1000 * scores['layer_mse']:.2f} ({mse})"]
            cells += [f"{100 * scores['count']:.1f}", f"{100 * scores['sampled_count']:.1f} ({count})", order]
            lines.append(f"| {' | '.join(cells)} | {scores['seconds'] / 60:.1f} | {scores['scenes']} |")
    return "\n".join(lines) + "\n"
