"""Scores of a model or of a prediction file, over a whole set."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from wholepart.cameras import view_indices
from wholepart.data.sources import Source, read
from wholepart.errors import InputError
from wholepart.evaluation.metrics import SCORED_FIELDS, Arrays, score_scene
from wholepart.evaluation.predict import observed_views, scene_arrays
from wholepart.models.base import Model


@dataclass
class Report:
    """Scores of each scene, and their summary. ``report["miou"]`` is a mean."""

    per_scene: list[dict[str, float]]
    views: list[int]
    """The views that were scored."""

    def __post_init__(self) -> None:
        if not any(self.per_scene):
            raise InputError(f"there is nothing to score: views {self.views} are padding in every scene")

    @property
    def means(self) -> dict[str, float]:
        return {name: float(np.mean(values)) for name, values in self._columns().items()}

    @property
    def standard_errors(self) -> dict[str, float]:
        """Of the means, for the scores that at least two scenes have."""
        columns = self._columns().items()
        return {name: float(np.std(values, ddof=1) / len(values) ** 0.5) for name, values in columns if len(values) > 1}

    def __getitem__(self, name: str) -> float:
        return self.means[name]

    def __str__(self) -> str:
        errors = {name: f" +- {error:.4f}" for name, error in self.standard_errors.items()}
        lines = [f"{name:<11}{mean:>11.4f}{errors.get(name, '')}" for name, mean in self.means.items()]
        return "\n".join([f"{len(self.per_scene)} scenes; views {','.join(map(str, self.views))} scored", *lines])

    def __repr__(self) -> str:
        return f"Report({self.means})"

    def _columns(self) -> dict[str, list[float]]:
        columns: dict[str, list[float]] = {}
        for row in self.per_scene:
            for name, value in row.items():
                columns.setdefault(name, []).append(value)
        return columns


def evaluate(model: Model, data: Source, *, observe: Iterable[int] | None = None) -> Report:
    """Scores the views that were not observed, or all if there are none. `elbo` is that of the observed views."""
    scenes = read(data)
    observed = observed_views(scenes, observe)
    scored = sorted(set(range(scenes.num_views)) - set(observed) or observed)
    per_scene: list[dict[str, float]] = []
    for rows in scenes.batches():
        views, true = scenes[rows.start : rows.stop], scenes.arrays(rows, (*SCORED_FIELDS, "valid"))
        seen, names = views.select(observed), {*true, "owner"} & set(SCORED_FIELDS)
        found = scene_arrays(model.infer(seen), views.cameras.select(scored), names)
        elbos = model.elbo(seen, seed=rows.start).tolist()
        for scores, elbo in zip(_score_batch(found, _cut(true, scored)), elbos, strict=True):
            per_scene.append(scores | {"elbo": elbo})
    return Report(per_scene, scored)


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
    names = [name for name in (*SCORED_FIELDS, "valid") if name in true.fields or name == "owner"]
    per_scene: list[dict[str, float]] = []
    for rows in true.batches():
        per_scene += _score_batch(_cut(found.arrays(rows, names), scored), _cut(true.arrays(rows, names), scored))
    return Report(per_scene, scored)


def _cut(batch: Arrays, views: list[int]) -> Arrays:
    return {name: array if name == "count" else array[:, views] for name, array in batch.items()}


def _score_batch(found: Arrays, true: Arrays) -> Iterator[dict[str, float]]:
    """Padding is never scored; a scene that has nothing else has no scores."""
    for i in range(len(true["image"])):
        views = true["valid"][i] if "valid" in true else slice(None)
        pair = [{name: a[i] if name == "count" else a[i][views] for name, a in side.items()} for side in (found, true)]
        yield score_scene(*pair) if len(pair[1]["image"]) else {}
