"""Turns a model's scenes into the arrays of a scene file."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import product
from os import PathLike

import numpy as np
import torch
from torch import Tensor

from wholepart.cameras import Cameras, view_indices
from wholepart.data.layout import CAMERA_FIELDS, INTENSITIES, LAYOUT, MAX_SCENES, has_views, stored_type
from wholepart.data.scene_file import write_scene_file
from wholepart.data.scene_set import BATCH_PIXELS, SceneSet
from wholepart.data.sources import Source, read
from wholepart.errors import InputError
from wholepart.evaluation.findings import Findings
from wholepart.evaluation.uncertainty import uncertainty, with_known_mean
from wholepart.files import ResultFile, Target
from wholepart.images import fit_inside
from wholepart.models.base import Model
from wholepart.scene import Scene
from wholepart.sheets import MAX_ROWS, evenly_spaced
from wholepart.views import Views

SAMPLE_BATCH = 16
PICTURED_SIDE = 192
PICTURED_VIEWS = 128  # A picture shows fewer scenes if they would have more views in all,
PICTURED_PIXELS = 1 << 24  # or more pixels.
RENDERED_VALUES = 1 << 24  # A view's pixels, times its layers. Rendering takes up to 45 bytes for each.
OTHER_LAYERS = 3  # What a rendering holds beside its objects weighs about as much as this many.
CONVERTED_VALUES = 1 << 17
Arrays = dict[str, np.ndarray]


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

    pieces = _view_by_view if model.single_view else _together
    findings = Findings(model, scenes)
    batches = (
        piece | findings.marks(rows)
        for rows in scenes.batches()
        for piece in pieces(findings, scenes, rows, observed, posterior_samples)
    )
    write_scene_file(path, batches, len(scenes), scenes.num_views, size=scenes.size, named_after=scenes)
    findings.warn()


def _together(findings: Findings, scenes: SceneSet, rows: range, observed: list[int], samples: int) -> Iterator[Arrays]:
    seen = read_observed(findings.model, scenes, rows, observed)
    guesses = findings.infer_with_samples(seen, rows, samples)
    for views in scenes.view_batches():
        is_observed = np.tile(np.isin(views, observed), (len(rows), 1))
        yield _prediction(findings.model, seen, guesses, scenes.cameras(rows, views)) | {"observed": is_observed}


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


def write_samples(model: Model, count: int, seed: int, path: Target) -> None:
    """Writes sampled scenes, seen from the cameras that the model remembers."""
    views = 1 if model.single_view else model.rig.cameras().num_views
    small = SAMPLE_BATCH * views * math.prod(model.rig.size) <= 2 * BATCH_PIXELS

    def batches() -> Iterator[Arrays]:
        for batch in sampled_batches(model, count, seed):
            if small:
                yield scene_arrays(batch, batch.cameras)
                continue
            for i, view in product(range(len(batch)), range(views)):
                yield scene_arrays(one := batch[i : i + 1], one.cameras.select([view]))

    write_scene_file(path, batches(), count, views, size=model.rig.size)


def sampled_batches(model: Model, count: int, seed: int) -> Iterator[Scene]:
    """`count` sampled scenes in batches. The first ones depend on the seed alone, whatever the count."""
    if not 1 <= count <= MAX_SCENES or seed < 0:
        raise InputError(
            f"the count must be at least 1 and at most {MAX_SCENES:,}, and the seed at least 0, not {count} and {seed}"
        )
    seeds = np.random.default_rng(seed)
    for start in range(0, count, SAMPLE_BATCH):
        yield model.sample(SAMPLE_BATCH, seed=int(seeds.integers(2**63)))[: count - start]


def observed_views(scenes: SceneSet, observe: Iterable[int] | None) -> list[int]:
    return view_indices(range(scenes.num_views) if observe is None else observe, scenes.num_views)


def affordable(scene: Scene, cameras: Cameras) -> Cameras:
    """The cameras, for smaller images if a view of so many objects would take too much memory."""
    assert cameras.size is not None
    most = max(BATCH_PIXELS, RENDERED_VALUES // (scene.presence.shape[-1] + OTHER_LAYERS))
    scale = math.sqrt(most / math.prod(cameras.size))
    return cameras if scale >= 1 else cameras.resized(*fit_inside(cameras.size, int(scale * max(cameras.size))))


def scene_arrays(scene: Scene, cameras: Cameras, names: Collection[str] = LAYOUT) -> dict[str, np.ndarray]:
    """The scene-file fields of a batch of scenes, as far as the model gives them and `names` asks.

    Those with pixels have an `affordable` size; `in_bands` enlarges them to the cameras' own.
    """
    tensors = {name: getattr(scene, name, None) for name in names} | vars(
        scene.render(affordable(scene, cameras), layers="amodal" in names)
    )
    tensors |= {name: getattr(cameras, name) for name in CAMERA_FIELDS}
    arrays: dict[str, np.ndarray] = {}
    for name in LAYOUT:
        if name in names and isinstance(tensor := tensors.get(name), Tensor):
            if name == "appearance" and "amodal" in arrays:
                arrays[name] = _bytes_where(tensor, arrays["amodal"])
            else:
                array = _bytes(tensor) if name in INTENSITIES else tensor.cpu().numpy()
                arrays[name] = array.astype(stored_type(name, array.dtype), copy=False)
    return arrays


def _bytes(intensities: Tensor) -> np.ndarray:
    """In pieces that fit the cache."""
    pieces = intensities.flatten().split(CONVERTED_VALUES)
    return torch.cat([(255 * piece).round_().int().byte() for piece in pieces]).view(intensities.shape).cpu().numpy()


def _bytes_where(colours: Tensor, opacities: np.ndarray) -> np.ndarray:
    """Black where the opacity is 0: a colour means nothing there, and is not even read."""
    shown = np.flatnonzero(opacities > 0)
    found = np.zeros((opacities.size, 3), np.uint8)
    found[shown] = _bytes(colours.reshape(-1, 3).index_select(0, torch.from_numpy(shown).to(colours.device)))
    return found.reshape(colours.shape)
