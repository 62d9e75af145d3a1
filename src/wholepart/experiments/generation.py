"""WeLIS's experiments on how near sampled scenes come to real ones."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from wholepart.data.scene_set import SceneSet
from wholepart.evaluation.frechet import TITLES, Network, between, check_installed, features
from wholepart.experiments.inference import scores
from wholepart.experiments.plan import THREE, VARIANTS, Plan, Run
from wholepart.experiments.tables import Scores, table
from wholepart.models.mulmon.paper import MulMON
from wholepart.scene import Scene

VIEWS = 3  # of each scene


def frechet(plan: Plan) -> str:
    """Table 2, beside what as many training scenes score."""
    check_installed(plan.network)
    grid = plan.grid(("welis", "welis-no-flow", *THREE[1:]))
    columns = ("sampled", "from N(0, I)", "real")
    about = f"{TITLES[plan.network]}, to {VIEWS} views of each test scene.\n\n"
    return about + table(grid, distances, dict.fromkeys(columns, 1))


def ablations(plan: Plan) -> str:
    """Figure 10 and Table 8: WeLIS with one part changed."""
    check_installed(plan.network)

    def measure(run: Run) -> Scores:
        found = {f"{name} {count}": value for count in (1, 3, 5) for name, value in scores(run, count).items()}
        return found | distances(run)

    grid = plan.grid([name for name in VARIANTS if name not in THREE[1:]], ["clevr-aug"])
    columns = {f"{name} {count}": places for name, places in (("rmse", 4), ("miou", 3)) for count in (1, 3, 5)}
    about = f"Novel views from 1, 3 and 5; then the {TITLES[plan.network]}.\n\n"
    return about + table(grid, measure, columns | {"sampled": 1, "real": 1})


def distances(run: Run) -> Scores:
    return run.measured(run.plan.network, _distances, training_scenes=len(run.test))


def _distances(run: Run) -> Scores:
    """Sampled scenes are seen through the test scenes' own cameras."""
    network = run.plan.network
    count = len(run.test)
    views = tuple(run.observed(VIEWS))
    training, real = (_real(part, count, views, network) for part in run.plan.splits(run.data))

    def distance(sample: Callable[..., Scene]) -> float:
        found = []
        for rows in run.test.batches():
            cameras = run.test.cameras(rows, views)
            images = sample(len(rows), seed=rows.start).render(cameras).image
            found.append(features(images.cpu()[cameras.valid], network))
        return between(np.concatenate(found), real)

    found = {"sampled": distance(run.model.sample), "real": between(training, real)}
    if isinstance(run.model, MulMON):
        found["from N(0, I)"] = distance(run.model.sample_standard)
    return found


@lru_cache(2)
def _real(scenes: SceneSet, count: int, views: tuple[int, ...], network: Network) -> np.ndarray:
    first = scenes.subset(range(min(count, len(scenes))))
    batches = (first.views(rows, views) for rows in first.batches())
    return np.concatenate([features(batch.image[batch.valid], network) for batch in batches])
