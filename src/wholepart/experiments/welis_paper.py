"""Every experiment of the WeLIS paper, and MulMON's two, by name."""

import warnings
from collections.abc import Callable, Sequence

from wholepart.errors import SlotsFullWarning
from wholepart.experiments import figures, generation, inference
from wholepart.experiments.figures import Figure
from wholepart.experiments.plan import THREE, Plan, write_markdown

FIGURES = (
    Figure("new-views", figures.new_views, "Figures 3 and 8: novel views and masks from three observed views."),
    Figure("samples", figures.samples, "Figures 4 and 5: sampled scenes.", ("welis", "welis-no-flow", *THREE[1:])),
    Figure("latent", figures.global_latent, "Figures 6 and 9: the global latent.", ("welis", "welis3d")),
    Figure(
        "uncertainty", figures.uncertainty, "Variance over 20 posterior samples, from 1e-6 (black) to 1e-2 (white)."
    ),
    Figure("traversals", figures.traversals, "One dimension at a time of the largest object's latent."),
)
EXPERIMENTS: dict[str, Callable[[Plan], str]] = {
    "views": inference.views,
    "flow": inference.flow,
    "counting": inference.counting,
    "background": inference.background,
    "frechet": generation.frechet,
    "ablations": generation.ablations,
    **{figure.name: figure for figure in FIGURES},
}


def reproduce(names: Sequence[str], plan: Plan) -> str:
    """Writes ``NAME.md`` and the figures of each experiment into `plan.out`, and gives the texts."""
    texts = []
    targets = {name: plan.output(f"{name}.md") for name in names}
    for name, target in targets.items():
        with warnings.catch_warnings(action="ignore", category=SlotsFullWarning):  # more slots would not be fair
            texts.append(f"# {name}\n\n{plan.method}\n\n{EXPERIMENTS[name](plan)}")
        write_markdown(target, texts[-1])
    return "\n".join(texts)
