"""WeLIS's experiments on inference. Each writes its figure, if it has one, and gives its tables."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from wholepart.evaluation.probe import check_installed, latents, probe
from wholepart.evaluation.report import evaluate
from wholepart.experiments.plan import SETS, THREE, Plan, Run
from wholepart.experiments.tables import Scores, summary, table
from wholepart.experiments.verdicts import Claim, verdicts
from wholepart.models.slots.scene import SlotScene

OBSERVED = (1, 2, 3, 4, 5, 6)
PLOTTED = {"rmse": 4, "miou": 3}
FAILURE = 0.5  # object IoU from three views, below which a run has not put one object in each slot
PROBED_VIEWS = (3, 4, 5)
PROBE_SCENES = 1500

VIEW_CLAIMS = [
    Claim(f"WeLIS beats MulMON in {score}", ("welis", score), ("mulmon", score), higher_is_better=name == "miou")
    for name in PLOTTED
    for score in (f"{name} 1", f"{name} 3")
]
FLOW_CLAIMS = [
    Claim("With the flow, fewer runs fail", ("welis", "failed %"), ("welis-no-flow", "failed %")),
    Claim("The flow improves mIoU", ("welis", "miou"), ("welis-no-flow", "miou"), higher_is_better=True),
]
COUNTING_CLAIMS = [
    Claim(f"WeLIS's {latent} beats MulMON's z", ("welis", latent), ("mulmon", "z"), higher_is_better=True)
    for latent in ("z", "z^g", "z^g, z")
]


def scores(run: Run, count: int, kind: str = "new") -> Scores:
    """From `count` views, on the ``new`` views or on the ``observed`` ones."""
    observed = run.observed(count)
    scored = None if kind == "new" else observed
    return run.measured(
        f"{kind}-{len(observed)}",
        lambda run: evaluate(run.model, run.test, observe=observed, views=scored, elbo=False).means,
    )


def views(plan: Plan) -> str:
    """Figures 2 and 7: scores against the number of observed views."""
    grid = plan.grid(("welis", "welis-no-flow", *THREE[1:]))
    tables = []
    for kind in ("new", "observed"):
        curves = partial(_curves, kind=kind)
        _plot(plan, grid, kind)
        for name, places in PLOTTED.items():
            tables += [f"{name} on {kind} views:\n", table(grid, curves, {f"{name} {n}": places for n in OBSERVED})]
    if judged := verdicts(grid, partial(_curves, kind="new"), VIEW_CLAIMS):
        tables.append(f"On new views, from as many observed ones as follow a score's name:\n{judged}")
    return "\n".join(tables)


def flow(plan: Plan) -> str:
    """Section 4.1: whether the flow makes training more reliable."""

    def measure(run: Run) -> Scores:
        found = scores(run, 3)
        return found | ({"failed %": 100 * (found["object_iou"] < FAILURE)} if "object_iou" in found else {})

    grid = plan.grid(("welis", "welis-no-flow"), seeds=range(4))
    about = f"Novel views from three. A run has failed if its object IoU is under {FAILURE}.\n\n"
    return (
        about + table(grid, measure, PLOTTED | {"object_iou": 3, "failed %": 0}) + verdicts(grid, measure, FLOW_CLAIMS)
    )


def counting(plan: Plan) -> str:
    """Table 9: a linear probe for the number of objects."""
    check_installed()

    def accuracy(run: Run, count: int) -> Scores:
        parts = run.training.subset(range(min(len(run.training), PROBE_SCENES))), run.test
        if not all("count" in part.fields for part in parts):
            return {}
        known, unknown = (latents(run.model, part, run.observed(count)) for part in parts)
        answers, truth = (part.arrays(range(len(part)), ["count"])["count"] for part in parts)
        return {name: 100 * float(np.mean(probe(known[name], answers, unknown[name]) == truth)) for name in known}

    grid = plan.grid(sets=SETS[:2])
    tables = ["A row is empty unless both splits of its set have `count`.\n"]
    for count in PROBED_VIEWS:
        measure = partial(
            Run.measured, name=f"counting-{count}", measure=partial(accuracy, count=count), training_scenes=PROBE_SCENES
        )
        columns = dict.fromkeys(("z", "z^g", "z^g, z", "z, presence"), 1)
        tables += [
            f"Accuracy in % from {count} views:\n",
            table(grid, measure, columns) + verdicts(grid, measure, COUNTING_CLAIMS),
        ]
    return "\n".join(tables)


def background(plan: Plan) -> str:
    """Section B.2.1: whether one slot always takes the background."""

    def measure(run: Run) -> Scores:
        taken: Counter[int] = Counter()
        for rows in run.test.batches():
            scene = run.model.infer(run.test.views(rows, run.observed(3)))
            if not isinstance(scene, SlotScene):
                return {}
            taken.update(scene.background_slot.tolist())
        return {"scenes with the commonest slot %": 100 * max(taken.values()) / taken.total(), "slots used": len(taken)}

    about = "The fast presets keep slot 0 for it by design; welis3d's background is no slot.\n\n"
    columns = {"scenes with the commonest slot %": 1, "slots used": 0}
    return about + table(plan.grid(), partial(Run.measured, name="background", measure=measure), columns)


def _curves(run: Run, kind: str) -> Scores:
    counts = [count for count in OBSERVED if len(run.observed(count)) == count]
    return {f"{name} {count}": value for count in counts for name, value in scores(run, count, kind).items()}


def _plot(plan: Plan, grid: Sequence[Sequence[Run]], kind: str) -> None:
    from matplotlib.figure import Figure

    sets = list(dict.fromkeys(runs[0].data for runs in grid))
    figure = Figure(figsize=(4 * len(sets), 6), layout="constrained")
    panels = figure.subplots(len(PLOTTED), len(sets), squeeze=False)
    for runs in grid:
        seeds = [_curves(run, kind) for run in runs]
        for axes, name in zip(panels[:, sets.index(runs[0].data)], PLOTTED, strict=True):
            mean, error = np.array([summary(seeds, f"{name} {n}") or (np.nan, np.nan) for n in OBSERVED]).T
            axes.errorbar(OBSERVED, mean, np.nan_to_num(error), marker="o", label=runs[0].name.replace("$", r"\$"))
            axes.set(xlabel="observed views", ylabel=f"{name} on {kind} views")
            axes.set_title(runs[0].data, parse_math=False)
    panels[0, 0].legend()
    target = plan.output(f"views-{kind}.png")
    with target.replacing() as path:
        figure.savefig(path, format="png", dpi=90, metadata={"Comment": target.signature})
