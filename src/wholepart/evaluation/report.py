"""Scores of a model or of a prediction file, over a whole set."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from wholepart.cameras import Cameras, view_indices
from wholepart.data.layout import has_views
from wholepart.data.scene_set import SceneSet
from wholepart.data.sources import Source, read
from wholepart.errors import InputError
from wholepart.evaluation.metrics import SCORED_FIELDS, Arrays, score_scene
from wholepart.evaluation.predict import observed_views, read_observed, scene_arrays
from wholepart.models.base import Model
from wholepart.views import Views

Task = tuple[Views, list[Cameras], Arrays]  # what the model sees, the cameras to render in turn, and their truth


@dataclass
class Report:
    """Scores of each scene, and their summary. ``report["miou"]`` is a mean."""

    per_scene: list[dict[str, float]]
    views: list[int]
    """The views that were scored."""
    counts: list[tuple[int, int]] = field(default_factory=list)
    """Each scene's true and predicted number of objects, if both are known."""

    def __post_init__(self) -> None:
        if not any(self.per_scene):
            raise InputError(f"there is nothing to score: views {self.views} are padding in every scene")

    @property
    def means(self) -> dict[str, float]:
        return {name: float(np.average(values, weights=weights)) for name, (values, weights) in self._columns().items()}

    @property
    def standard_errors(self) -> dict[str, float]:
        """Of the means, for the scores that at least two scenes have."""
        means = self.means
        return {
            name: float(np.linalg.norm(weights * (values - means[name])) / weights.sum() / (1 - 1 / len(values)) ** 0.5)
            for name, (values, weights) in self._columns().items()
            if len(values) > 1
        }

    @property
    def count_table(self) -> dict[int, dict[int, int]]:
        """How many scenes with each true count got each predicted one: ``table[true][predicted]``."""
        table: dict[int, dict[int, int]] = {}
        for (true, found), scenes in sorted(Counter(self.counts).items()):
            table.setdefault(true, {})[found] = scenes
        return table

    def __getitem__(self, name: str) -> float:
        return self.means[name]

    def __str__(self) -> str:
        errors = {name: f" +- {error:.5f}" for name, error in self.standard_errors.items()}
        lines = [f"{name:<14}{mean:>12.5f}{errors.get(name, '')}" for name, mean in self.means.items()]
        if self.counts:
            predicted = sorted({found for _, found in self.counts})
            lines.append("\ncounted as    " + "".join(f"{found:>7}" for found in predicted))
            for true, row in self.count_table.items():
                lines.append(f"truly {true:<8}" + "".join(f"{row.get(found, 0):>7}" for found in predicted))
        return "\n".join([f"{len(self.per_scene)} scenes; views {','.join(map(str, self.views))} scored", *lines])

    def __repr__(self) -> str:
        return f"Report({self.means})"

    def _columns(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each score's values and weights: equal ones, unless the scenes have a ``NAME_weight``."""
        columns: dict[str, list[tuple[float, float]]] = {}
        for row in self.per_scene:
            for name, value in row.items():
                if not name.endswith("_weight"):
                    columns.setdefault(name, []).append((value, row.get(f"{name}_weight", 1)))
        return {name: tuple(np.array(pairs, float).T) for name, pairs in columns.items()}


def evaluate(
    model: Model,
    data: Source,
    *,
    observe: Iterable[int] | None = None,
    views: Iterable[int] | None = None,
    elbo: bool = True,
) -> Report:
    """Scores `views`: by default those that were not observed, or all if there are none.

    The `elbo` is that of the observed views, and takes a second inference. Only a generative model has one.
    A model of single images is scored on the observed views, each of which counts as a scene.
    """
    scenes = read(data)
    observed = observed_views(scenes, observe)
    scored = sorted(observed if model.single_view else set(range(scenes.num_views)) - set(observed) or observed)
    if views is not None:
        scored = sorted(view_indices(views, scenes.num_views))
    per_scene: list[dict[str, float]] = []
    counts: list[tuple[int, int]] = []
    for rows in scenes.batches():
        for seen, cameras, true in (_each_view if model.single_view else _new_views)(
            model, scenes, rows, observed, scored
        ):
            scene, names = model.infer(seen), _wanted(true)
            pieces = [scene_arrays(scene, some, names) for some in cameras]
            found = {
                name: np.hstack([p[name] for p in pieces]) if has_views(name) else a for name, a in pieces[0].items()
            }
            scores = list(_score_batch(found, true))
            if elbo and model.generative:
                with torch.no_grad():
                    bounds = model.elbo(seen, seed=rows.start).tolist()
                for row, bound in zip(scores, bounds, strict=True):
                    row["elbo"] = bound
            per_scene += scores
            counts += _counts(found, true)
    return Report(per_scene, scored, counts)


def _new_views(model: Model, scenes: SceneSet, rows: range, observed: list[int], scored: list[int]) -> Iterator[Task]:
    step = len(scenes.view_batches()[0])
    cameras = [scenes.cameras(rows, scored[start : start + step]) for start in range(0, len(scored), step)]
    yield read_observed(model, scenes, rows, observed), cameras, scenes.arrays(rows, (*SCORED_FIELDS, "valid"), scored)


def _each_view(model: Model, scenes: SceneSet, rows: range, observed: list[int], scored: list[int]) -> Iterator[Task]:
    for views in filter(None, ([view for view in some if view in scored] for some in scenes.view_batches())):
        batch = scenes.arrays(rows, (*SCORED_FIELDS, "valid"), views)
        scene, view = np.nonzero(batch.get("valid", np.ones(batch["image"].shape[:2], bool)))
        if len(scene):
            true = {
                name: array[scene, view, None] if has_views(name) else array[scene] for name, array in batch.items()
            }
            yield (seen := Views(true["image"])), [seen.cameras], true


def score(prediction: Source, truth: Source, *, views: Iterable[int] | None = None) -> Report:
    """Scores a prediction file against the truth, on some views (default: all)."""
    found, true = read(prediction), read(truth)
    shapes = [(len(scenes), scenes.num_views, *scenes.size) for scenes in (found, true)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"{found.name} has (scenes, views, height, width) = {shapes[0]}, but {true.name} has {shapes[1]}; "
            "score a prediction against the data that it was made from"
        )
    scored = sorted(view_indices(range(true.num_views) if views is None else views, true.num_views))
    names = [*_wanted(true.fields), "valid"]
    per_scene: list[dict[str, float]] = []
    counts: list[tuple[int, int]] = []
    for rows in true.batches():
        pair = [side.arrays(rows, names, scored) for side in (found, true)]
        per_scene += _score_batch(*pair)
        counts += _counts(*pair)
    return Report(per_scene, scored, counts)


def _wanted(true: Collection[str]) -> list[str]:
    """The fields of a prediction that can be scored against a truth with these."""
    return [name for name in SCORED_FIELDS if name in true or name in ("owner", "order", "presence")]


def _counts(found: Arrays, true: Arrays) -> list[tuple[int, int]]:
    if "count" not in found or "count" not in true:
        return []
    return list(zip(true["count"].tolist(), found["count"].tolist(), strict=True))


def _score_batch(found: Arrays, true: Arrays) -> Iterator[dict[str, float]]:
    """Padding is never scored; a scene that has nothing else has no scores."""
    for i in range(len(true["image"])):
        views = true["valid"][i] if "valid" in true else slice(None)
        pair = [{name: a[i][views] if has_views(name) else a[i] for name, a in side.items()} for side in (found, true)]
        yield score_scene(*pair) if len(pair[1]["image"]) else {}
