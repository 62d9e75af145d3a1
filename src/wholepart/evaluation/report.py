"""Scores over a whole set, and `evaluate`, which gives those of a model."""

import math
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any

import numpy as np
import torch

from wholepart.cameras import Cameras, view_indices
from wholepart.data.fingerprints import count_known
from wholepart.data.layout import has_views
from wholepart.data.sample_hash import sample_hash
from wholepart.data.scene_set import NAMED_SET, SceneSet
from wholepart.data.sources import Source, read
from wholepart.data.window import Size
from wholepart.errors import DataWarning, InputError, amount
from wholepart.evaluation.arrays import scene_arrays
from wholepart.evaluation.findings import Findings
from wholepart.evaluation.metrics import Arrays
from wholepart.evaluation.predict import as_seen, observed_views, read_observed
from wholepart.evaluation.tally import LAYER_FIELDS, MAX_LAYER_PIXELS, SCORED_FIELDS, Tally
from wholepart.models.base import Model
from wholepart.views import Views

# What the model sees, of which scenes; and in turn the cameras to render, their truth, and those views' numbers (S, V).
Task = tuple[Views, Sequence[int], Iterable[tuple[Cameras, Arrays, np.ndarray]]]

NAME_WIDTH = 14  # of the printed column of the scores' names, at least
LISTED_VIEWS = 16  # More are written as ranges.
MASKS = ("valid", "ignore")  # The fields of the truth that say what is not to be scored.


@dataclass
class Report:
    """Scores of each scene, and their summary. ``report["miou"]`` is a mean."""

    per_scene: list[dict[str, float]]
    views: list[int]
    """The views that were scored."""
    counts: list[tuple[int, int]] = field(default_factory=list)
    """Each scene's true and predicted number of objects, if both are known."""
    observed: list[int] | None = None
    """The views that the model was given, if that is known."""
    on_training_data: bool = False
    """Whether the scenes, or some of them, are known to be from the data that the model was trained on."""
    misfits: list[int] = field(default_factory=list)
    """The scenes of the data that do not explain their observed views. They are scored like the others."""
    slots_full: list[int] = field(default_factory=list)
    """Those that use every slot."""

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
        width = max([NAME_WIDTH, *map(len, self.means)])
        lines = [f"{name:<{width}}{mean:>12.5f}{errors.get(name, '')}" for name, mean in self.means.items()]
        if self.counts:
            predicted = sorted({found for _, found in self.counts})
            lines.append("\ncounted as    " + "".join(f"{found:>7}" for found in predicted))
            for true, row in self.count_table.items():
                lines.append(f"truly {true:<8}" + "".join(f"{row.get(found, 0):>7}" for found in predicted))
        marked = {"do not explain their views": self.misfits, "use every slot": self.slots_full}
        lines += [f"\nscenes that {fault}: {_listed(rows)}" for fault, rows in marked.items() if rows]
        return "\n".join([self._heading(), *lines])

    def __repr__(self) -> str:
        return f"Report({self.means})"

    def _heading(self) -> str:
        scenes = sum(map(bool, self.per_scene))
        heading = f"{scenes} of " * (scenes < len(self.per_scene)) + amount(len(self.per_scene), "scene")
        heading += " of the run's own training data" * self.on_training_data
        heading += f"; views {_listed(self.views)} scored"
        if self.observed is None:
            return heading
        seen = sorted(set(self.views) & set(self.observed))
        if seen == self.views:
            return f"{heading}, all of which the model observed"
        return f"{heading}, of which the model observed {_listed(seen) or 'none'}"

    def _columns(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Each score's values and weights: equal ones, unless the scenes have a ``NAME_weight``."""
        columns: dict[str, list[tuple[float, float]]] = {}
        for row in self.per_scene:
            for name, value in row.items():
                if not name.endswith("_weight"):
                    columns.setdefault(name, []).append((value, row.get(f"{name}_weight", 1)))
        tables = {name: np.array(pairs, float) for name, pairs in columns.items()}
        return {name: (table[:, 0], table[:, 1]) for name, table in tables.items()}


class Scoring:
    """Gathers a `Report`, from a batch of scenes at a time."""

    def __init__(self, size: Size) -> None:
        self.size = size
        self.per_scene: list[dict[str, float]] = []
        self.counts: list[tuple[int, int]] = []
        self.views: set[int] = set()

    def add(self, pieces: Iterable[tuple[Arrays, Arrays, np.ndarray]]) -> list[dict[str, float]]:
        """Gives the scores of a batch. A piece is the prediction and the truth of some views, and their numbers (S, V).

        Padding of either side is never scored, and a scene that has nothing else has no scores.
        """
        tallies: list[Tally] = []
        for found, true, views in pieces:
            valid = np.ones(views.shape, bool) & found.get("valid", True) & true.get("valid", True)
            self.views.update(views[valid].tolist())
            tallies = tallies or [Tally(self.size) for _ in valid]
            for scene in np.flatnonzero(valid.any(1)).tolist():
                chosen = slice(None) if valid[scene].all() else valid[scene]
                tallies[scene].add(_one_scene(found, scene, chosen), _one_scene(true, scene, chosen))
        for found, true in filter(None, (tally.of_scene for tally in tallies)):
            if "count" in found and "count" in true:
                self.counts.append((int(true["count"]), int(found["count"])))
        scores = [tally.scores() for tally in tallies]
        self.per_scene += scores
        return scores

    def report(self, asked: Sequence[int], observed: list[int] | None) -> Report:
        if not self.views:
            raise InputError(f"there is nothing to score: views {_listed(asked)} are padding in every scene")
        if not any(self.per_scene):
            raise InputError("there is nothing to score: the two sides share no images, and no labels of objects")
        return Report(self.per_scene, sorted(self.views), self.counts, observed)


def evaluate(
    model: Model,
    data: Source,
    *,
    observe: Iterable[int] | None = None,
    views: Iterable[int] | None = None,
    elbo: bool = True,
) -> Report:
    """Scores `views`: by default those that were not observed, or all if there are none.

    The `elbo` is that of the observed views, and takes a second inference. Only a generative model has one,
    and ``nem`` gives its `fitted_log_likelihood` instead.
    A model of single images is scored on the observed views, each of which counts as a scene.
    """
    scenes = read(data)
    observed = observed_views(scenes, observe)
    scored = sorted(observed if model.single_view else set(range(scenes.num_views)) - set(observed) or observed)
    if views is not None:
        scored = sorted(view_indices(views, scenes.num_views))
    names = wanted_fields(scenes.fields, scenes.size)
    scoring = Scoring(scenes.size)
    findings = Findings(model, scenes)
    tasks = _each_view if model.single_view else _new_views
    for rows in scenes.batches():
        for seen, seen_rows, truths in tasks(model, scenes, rows, observed, scored):
            scene = findings.infer(seen, seen_rows)
            scores = scoring.add((scene_arrays(scene, cameras, names), true, some) for cameras, true, some in truths)
            with torch.no_grad():
                likelihoods = model.likelihood_scores(seen, seed=rows.start) if elbo else {}
            for name, values in likelihoods.items():
                for row, value in zip(scores, values.tolist(), strict=True):
                    if row:  # A scene that has no view to score is not counted.
                        row[name] = value
    report = scoring.report(scored, scored if model.single_view else observed)
    findings.warn()
    if part := _trained_part(model, data, scenes):
        report.on_training_data = True
        message = f"the model was trained on {part}, so these scores do not show how it does on new scenes"
        warnings.warn(message, DataWarning, stacklevel=2)
    return replace(report, misfits=sorted(findings.misfits), slots_full=sorted(findings.full))


def _trained_part(model: Model, data: Source, scenes: SceneSet) -> str | None:
    """In words: as much of the data as the model is known to have been trained on, if any."""
    if _is_training_data(model, data, scenes):
        return scenes.name
    known = count_known(scenes, (model.training_data or {}).get("fingerprints", ""))
    if known == len(scenes):
        return f"all the scenes of {scenes.name}"
    return f"at least {known} of the {amount(len(scenes), 'scene')} of {scenes.name}" if known else None


def _is_training_data(model: Model, data: Source, scenes: SceneSet) -> bool:
    """By a named set's name, or else by content, so that a copy under another name is known too."""
    if (trained := model.training_data) is None:
        return False
    whole = scenes.whole()
    if scenes.kind == NAMED_SET and (scenes.name, len(whole)) == (trained["name"], trained["scenes"]):
        return True
    # A run without a `sample_hash` stored that as its `hash`.
    recorded = trained.get("sample_hash", trained["hash"])
    # Training hashes a Dataset of the user's as it is.
    given: Any = scenes if isinstance(data, str | PathLike | Mapping) else data
    candidates = [given.batched() if isinstance(given, Views) else given]
    if len(whole) != len(scenes):
        candidates.append(whole)
    return any(
        len(some) == trained["scenes"] and sample_hash(some, model.config.resolution) == recorded for some in candidates
    )


def _new_views(model: Model, scenes: SceneSet, rows: range, observed: list[int], scored: list[int]) -> Iterator[Task]:
    truths = (
        (scenes.cameras(rows, views), _truth(scenes, rows, views), np.tile(views, (len(rows), 1)))
        for views in in_pieces(scenes, scored)
    )
    yield read_observed(model, scenes, rows, observed), rows, truths


def _each_view(model: Model, scenes: SceneSet, rows: range, observed: list[int], scored: list[int]) -> Iterator[Task]:
    shrunk = as_seen(model, scenes)
    for views in in_pieces(scenes, scored):
        true = _truth(scenes, rows, views)
        scene, view = np.nonzero(true.get("valid", np.ones((len(rows), len(views)), bool)))
        if len(scene):
            pixels = views_apart(
                true if shrunk is scenes else shrunk.arrays(rows, ["image", "ignore"], views), scene, view
            )
            seen = Views(pixels["image"], ignore=pixels.get("ignore"))
            numbers = np.array(views)[view, None]
            yield (
                seen,
                [rows[i] for i in scene],
                [(seen.cameras.resized(*scenes.size), views_apart(true, scene, view), numbers)],
            )


def _truth(scenes: SceneSet, rows: range, views: list[int]) -> Arrays:
    return scenes.arrays(rows, [*wanted_fields(scenes.fields, scenes.size), *MASKS], views)


def views_apart(arrays: Arrays, scene: np.ndarray, view: np.ndarray) -> dict[str, np.ndarray]:
    """A batch in which each of these pairs is a scene of one view."""
    return {name: array[scene, view, None] if has_views(name) else array[scene] for name, array in arrays.items()}


def _one_scene(arrays: Arrays, scene: int, views: slice | np.ndarray) -> Arrays:
    return {name: array[scene][views] if has_views(name) else array[scene] for name, array in arrays.items()}


def in_pieces(scenes: SceneSet, views: list[int]) -> list[list[int]]:
    step = len(scenes.view_batches()[0])
    return [views[start : start + step] for start in range(0, len(views), step)]


def wanted_fields(true: Collection[str], size: Size, found: Collection[str] = SCORED_FIELDS) -> list[str]:
    """The fields that some score would use, if the truth and the prediction have these."""
    shared = {name for name in true if name in found}
    if shared >= LAYER_FIELDS and math.prod(size) > MAX_LAYER_PIXELS:
        message = f"'ami', 'layer_mse' and 'order' are left out for views of more than {MAX_LAYER_PIXELS:,} pixels"
        warnings.warn(message, DataWarning, stacklevel=2)
    if shared >= LAYER_FIELDS and math.prod(size) <= MAX_LAYER_PIXELS:
        shared |= {"owner", "order"}
    else:
        shared -= {"appearance", "background", "owner", "order"}
    return [name for name in SCORED_FIELDS if name in shared or (name == "presence" and "count" in true)]


def _listed(views: Sequence[int]) -> str:
    """Numbers in rising order."""
    if len(views) <= LISTED_VIEWS:
        return ",".join(map(str, views))
    runs = np.split(np.array(views), np.flatnonzero(np.diff(views) > 1) + 1)
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
