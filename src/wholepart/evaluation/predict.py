"""A model's predictions for a set of scenes, as a scene file."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from os import PathLike

import numpy as np

from wholepart.cameras import Cameras, view_indices
from wholepart.data.layout import CAMERA_FIELDS, has_views
from wholepart.data.scene_file import write_scene_file
from wholepart.data.scene_set import SceneSet
from wholepart.data.sources import Source, read
from wholepart.errors import InputError
from wholepart.evaluation.arrays import Arrays, affordable, scene_arrays
from wholepart.evaluation.findings import Findings
from wholepart.evaluation.pipelining import results_of
from wholepart.evaluation.uncertainty import uncertainty, with_known_mean
from wholepart.files import ResultFile
from wholepart.models.base import Model
from wholepart.scene import Scene
from wholepart.sheets import MAX_ROWS, evenly_spaced
from wholepart.views import Views

PICTURED_SIDE = 192
PICTURED_VIEWS = 128  # A picture shows fewer scenes if they would have more views in all,
PICTURED_PIXELS = 1 << 24  # or more pixels.


def predict(
    model: Model,
    data: Source,
    out: str | PathLike[str],
    *,
    observe: Iterable[int] | None = None,
    posterior_samples: int = 4,
    force: bool = False,
) -> None:
    """Infers each scene from the views in `observe` (default: all), and writes a prediction for every view.

    `uncertainty` is made from `posterior_samples`; with 0 it is left out, which is several times faster. Scenes that
    do not explain their views, or that use every slot, are marked in the file and named in a warning.
    """
    if posterior_samples < 0 or posterior_samples == 1:
        raise InputError(f"a variance needs at least 2 posterior samples, not {posterior_samples}; 0 leaves it out")
    scenes = read(data)
    path = ResultFile(out, "infer", force=force, inputs=scenes.source_paths())
    observed = observed_views(scenes, observe)

    findings = Findings(model, scenes)
    batches: Generator[Arrays]
    if model.single_view:
        batches = (
            piece | findings.marks(rows)
            for rows in scenes.batches()
            for piece in _view_by_view(findings, scenes, rows, observed, posterior_samples)
        )
    else:
        jobs = _together(findings, scenes, observed, posterior_samples)
        has_small_batches = len(scenes.batches()) > 1 and not scenes.is_large
        batches = results_of(jobs, pipelined=model.gains_by_pipelining and has_small_batches)
    with closing(batches):
        write_scene_file(path, batches, len(scenes), scenes.num_views, size=scenes.size, named_after=scenes)
    findings.warn()


def _together(
    findings: Findings, scenes: SceneSet, observed: list[int], samples: int
) -> Iterator[Callable[[], Arrays]]:
    """Infers each batch, and gives the jobs that render it."""

    def rendered(seen: Views, guesses: list[Scene], cameras: Cameras, marks: Arrays) -> Arrays:
        return _prediction(findings.model, seen, guesses, cameras) | marks

    for rows in scenes.batches():
        seen = read_observed(findings.model, scenes, rows, observed)
        guesses = findings.infer_with_samples(seen, rows, samples)
        for views in scenes.view_batches():
            marks = findings.marks(rows) | {"observed": np.tile(np.isin(views, observed), (len(rows), 1))}
            yield partial(rendered, seen, guesses, scenes.cameras(rows, views), marks)


def _view_by_view(
    findings: Findings, scenes: SceneSet, rows: range, observed: list[int], samples: int
) -> Iterator[Arrays]:
    """Each observed view taken apart on its own. Other views are padding; a scene's own fields are the first one's."""
    shrunk = as_seen(findings.model, scenes)
    for views in scenes.view_batches():
        arrays = scenes.arrays(rows, CAMERA_FIELDS, views)
        arrays["valid"] = arrays.get("valid", np.ones((len(rows), 1), bool)) & np.isin(views, observed)
        arrays["observed"] = arrays["valid"]
        for view in set(views) & set(observed):
            pixels = shrunk.arrays(rows, ["image", "ignore"], [view])
            alone = Views(pixels["image"], ignore=pixels.get("ignore"))
            real = [row if valid[views.index(view)] else None for row, valid in zip(rows, arrays["valid"], strict=True)]
            guesses = findings.infer_with_samples(alone, real, samples)
            found = _prediction(findings.model, alone, guesses, alone.cameras.resized(*scenes.size))
            del found["valid"]
            if scenes.num_views > 1:
                found["view_presence"] = found["presence"][:, None]
            for name, array in found.items():
                if has_views(name):
                    arrays.setdefault(name, np.zeros((len(rows), len(views), *array.shape[2:]), array.dtype))
                    arrays[name][:, views.index(view)] = array[:, 0]
                elif view == observed[0]:
                    arrays[name] = array
        arrays.setdefault("image", np.zeros((len(rows), len(views), 1, 1, 3), np.uint8))
        yield arrays


def as_seen(model: Model, scenes: SceneSet) -> SceneSet:
    """Scenes that are too large to hold whole, shrunk as the model would shrink them."""
    return scenes.shrunk(model.config.resolution) if scenes.is_large else scenes


def read_observed(model: Model, scenes: SceneSet, rows: Sequence[int], observed: list[int]) -> Views:
    """A batch of what the model looks at in the `observed` views. Nothing else is decoded."""
    return as_seen(model, scenes).views(rows, _looked_at(model, scenes, rows, observed), depth=model.uses_depth)


def read_first(model: Model, scenes: SceneSet, observed: list[int]) -> tuple[Views, list[int]]:
    """For a picture: the first scenes, with the views that the model looks at and two others. Also gives the former."""
    small = scenes.shrunk(max(PICTURED_SIDE, model.config.resolution))
    others = evenly_spaced(sorted(set(range(scenes.num_views)) - set(observed)), 2)
    observed = observed[:1] if model.single_view else observed
    most_views = min(PICTURED_VIEWS, PICTURED_PIXELS // math.prod(small.size))
    rows = range(min(len(scenes), MAX_ROWS, max(1, most_views // len(observed))))
    seen = _looked_at(model, scenes, rows, observed)
    return small.views(rows, seen + others, depth=model.uses_depth), list(range(len(seen)))


def _looked_at(model: Model, scenes: SceneSet, rows: Sequence[int], observed: list[int]) -> list[int]:
    """A scene with too many views to take them all is alone in its batch."""
    if len(rows) > 1:
        return observed
    return [observed[view] for view in model.views_to_read(scenes.cameras(rows, observed)[0])] or observed[:1]


def _prediction(model: Model, seen: Views, guesses: list[Scene], cameras: Cameras) -> Arrays:
    """`guesses` are the best one, then any samples from the posterior."""
    arrays = scene_arrays(guesses[0], cameras)
    if guesses[1:]:
        expected = uncertainty(guesses[1:], affordable(guesses[0], cameras), model.calibration)
        if model.single_view and model.calibration is not None:
            expected = with_known_mean(expected, guesses[0], seen)
        arrays["uncertainty"] = expected.cpu().numpy()
    return arrays


def observed_views(scenes: SceneSet, observe: Iterable[int] | None) -> list[int]:
    return view_indices(range(scenes.num_views) if observe is None else observe, scenes.num_views)
