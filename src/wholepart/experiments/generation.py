"""WeLIS's experiments on how near sampled scenes come to real ones."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from statistics import geometric_mean

import numpy as np

from wholepart.data import bundled
from wholepart.data.scene_set import SceneSet
from wholepart.data.sources import named
from wholepart.evaluation.frechet import TITLES, Network, between, check_installed, features
from wholepart.experiments.inference import scores
from wholepart.experiments.plan import THREE, Plan, Run
from wholepart.experiments.tables import Scores, table
from wholepart.experiments.verdicts import Claim, verdicts
from wholepart.models.mulmon.paper import MulMON
from wholepart.models.welis.paper import WeLIS
from wholepart.scene import Scene
from wholepart.training.monitor import METRICS, read_rows

VIEWS = 3  # of each scene
LOSSLESS_SETS = ("tabletop", "jaco")  # The features respond to the traces of compression, which no model draws.
ABLATED = (
    "welis", "welis-no-flow", "welis-mean", "welis-fixed-beta", "welis-joint-first", "welis-mlp", "welis-joint-mlp"
)  # fmt: skip
LEAST_BETA_FACTOR = 1.5  # by which GECO must have moved beta, for a fixed beta to be another method


def lossy_images(run: Run) -> str | None:
    is_compressed = named(run.data, bundled.NAMES, bundled.SPLITS, "test") is not None
    return "the images are stored with loss" if is_compressed else None


def idle_geco(run: Run) -> str | None:
    assert isinstance(run.model, WeLIS)
    start = run.model.config.beta
    moved = abs(math.log(typical_beta(run).get("beta", start) / start))
    return "GECO hardly moved beta" if moved < math.log(LEAST_BETA_FACTOR) else None


def typical_beta(run: Run) -> Scores:
    """The geometric mean over the run's log. Bundled weights have no log."""
    betas = [row["beta"] for row in read_rows(run.folder / METRICS) if "beta" in row]
    return {"beta": geometric_mean(betas)} if betas else {}


def _samples_better(text: str, other: str, *confounds: Callable[[Run], str | None], score: str = "sampled") -> Claim:
    return Claim(text, ("welis", "sampled"), (other, score), confounds=(lossy_images, *confounds))


SAMPLE_CLAIMS = [
    _samples_better("WeLIS samples better than MulMON", "mulmon"),
    _samples_better("The Structured Prior improves samples", "welis", score="without the prior"),
    _samples_better("The flow improves samples", "welis-no-flow"),
]
ABLATION_CLAIMS = [
    Claim("The product of experts lowers rmse 3", ("welis", "rmse 3"), ("welis-mean", "rmse 3")),
    _samples_better("GECO improves samples", "welis-fixed-beta", idle_geco),
    _samples_better("Training the prior apart improves samples", "welis-joint-first"),
    _samples_better("The Transformer samples better than an MLP", "welis-mlp"),
]


def frechet(plan: Plan) -> str:
    """Table 2, beside what as many training scenes score."""
    check_installed(plan.network)
    grid = plan.grid(("welis", "welis-no-flow", *THREE[1:]), LOSSLESS_SETS)
    columns = ("sampled", "without the prior", "from N(0, I)", "real")
    about = f"{TITLES[plan.network]}, to {VIEWS} views of each test scene.\n\n"
    return about + table(grid, distances, dict.fromkeys(columns, 1)) + verdicts(grid, distances, SAMPLE_CLAIMS)


def ablations(plan: Plan) -> str:
    """Figure 10 and Table 8: WeLIS with one part changed."""
    check_installed(plan.network)

    def measure(run: Run) -> Scores:
        found = {f"{name} {count}": value for count in (1, 3, 5) for name, value in scores(run, count).items()}
        return found | distances(run) | typical_beta(run)

    grid = plan.grid(ABLATED, LOSSLESS_SETS[:1])
    columns = {f"{name} {count}": places for name, places in (("rmse", 4), ("miou", 3)) for count in (1, 3, 5)}
    about = f"Novel views from 1, 3 and 5; then the {TITLES[plan.network]}, and beta's geometric mean in training.\n\n"
    scored = table(grid, measure, columns | {"sampled": 1, "real": 1, "beta": 4})
    return about + scored + verdicts(grid, measure, ABLATION_CLAIMS)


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
    if isinstance(run.model, WeLIS):
        found["without the prior"] = distance(partial(_sample_without_prior, run.model))
    return found


def _sample_without_prior(model: WeLIS, count: int, seed: int) -> Scene:
    """From the global latents that `sample` takes with this seed."""
    global_latent = model.sample(count, seed=seed).global_latent
    assert global_latent is not None
    return model.generate(global_latent, structured=False, seed=seed + 1)  # The same seed would repeat their noise.


@lru_cache(2)
def _real(scenes: SceneSet, count: int, views: tuple[int, ...], network: Network) -> np.ndarray:
    first = scenes.subset(range(min(count, len(scenes))))
    batches = (first.views(rows, views) for rows in first.batches())
    return np.concatenate([features(batch.image[batch.valid], network) for batch in batches])
