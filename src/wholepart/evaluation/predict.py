"""Turns a model's scenes into the arrays of a scene file."""

from collections.abc import Collection, Iterable, Iterator
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wholepart.cameras import Cameras, view_indices
from wholepart.data.layout import CAMERA_FIELDS, INTENSITIES, LAYOUT
from wholepart.data.scene_file import write_scene_file
from wholepart.data.scene_set import SceneSet
from wholepart.data.sources import Source, read
from wholepart.errors import InputError
from wholepart.files import check_target
from wholepart.models.base import Model
from wholepart.scene import Scene
from wholepart.views import Views

SAMPLE_BATCH = 16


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

    `uncertainty` is the variance over `posterior_samples` draws; with 0 it is left out, which is several times faster.
    """
    if posterior_samples < 0 or posterior_samples == 1:
        raise InputError(f"a variance needs at least 2 posterior samples, not {posterior_samples}; 0 leaves it out")
    scenes, path = read(data), Path(out)
    check_target(path, force=force)
    observed = observed_views(scenes, observe)

    def batches() -> Iterator[dict[str, np.ndarray]]:
        for rows in scenes.batches():
            views = scenes[rows.start : rows.stop]
            if model.single_view:
                yield _view_by_view(model, views, observed, posterior_samples)
            else:
                yield _prediction(model, views.select(observed), views.cameras, posterior_samples)

    write_scene_file(path, batches(), len(scenes))


def _prediction(model: Model, seen: Views, cameras: Cameras, samples: int) -> dict[str, np.ndarray]:
    arrays = scene_arrays(model.infer(seen), cameras)
    if samples:
        arrays["uncertainty"] = uncertainty(model, seen, cameras, samples).cpu().numpy()
    return arrays


def _view_by_view(model: Model, views: Views, observed: list[int], samples: int) -> dict[str, np.ndarray]:
    """Each observed view taken apart on its own. Other views are padding; a scene's own fields are the first one's."""
    arrays: dict[str, np.ndarray] = {}
    for view in observed:
        alone = Views(views.image[:, view, None])
        for name, array in _prediction(model, alone, alone.cameras, samples).items():
            if not LAYOUT[name][1].startswith("SV") or views.num_views == 1:
                arrays.setdefault(name, array)
                continue
            if name not in arrays:
                arrays[name] = np.zeros((len(views), views.num_views, *array.shape[2:]), array.dtype)
            arrays[name][:, view] = array[:, 0]
    cameras = {name: tensor.cpu().numpy() for name, tensor in views.fields().items() if name in CAMERA_FIELDS}
    return arrays | cameras | {"valid": cameras["valid"] & np.isin(np.arange(views.num_views), observed)}


def write_samples(model: Model, count: int, seed: int, path: Path) -> None:
    """Writes invented scenes, seen from the cameras that the model remembers."""
    scenes = invent(model, count, seed)
    write_scene_file(path, (scene_arrays(batch, batch.cameras) for batch in scenes), count)


def invent(model: Model, count: int, seed: int) -> Iterator[Scene]:
    """`count` invented scenes in batches. The first ones depend on the seed alone, whatever the count."""
    if count < 1 or seed < 0:
        raise InputError(f"the count must be at least 1 and the seed at least 0, not {count} and {seed}")
    seeds = np.random.default_rng(seed)
    for start in range(0, count, SAMPLE_BATCH):
        yield model.sample(SAMPLE_BATCH, seed=int(seeds.integers(2**63)))[: count - start]


def observed_views(scenes: SceneSet, observe: Iterable[int] | None) -> list[int]:
    return view_indices(range(scenes.num_views) if observe is None else observe, scenes.num_views)


def uncertainty(model: Model, views: Views, cameras: Cameras, samples: int) -> Tensor:
    """The variance of each pixel over draws from the posterior, summed over channels: (..., V, H, W)."""
    images = [model.infer(views, seed=seed).render(cameras).image for seed in range(samples)]
    mean = sum(images) / samples
    return sum(((image - mean).square() for image in images), torch.zeros_like(images[0])).sum(-1) / (samples - 1)


def scene_arrays(scene: Scene, cameras: Cameras, names: Collection[str] = LAYOUT) -> dict[str, np.ndarray]:
    """The scene-file fields of a batch of scenes, as far as the model gives them and `names` asks."""
    tensors = {name: getattr(scene, name, None) for name in names} | vars(scene.render(cameras))
    tensors |= {name: getattr(cameras, name) for name in CAMERA_FIELDS}
    if cameras.valid.all():
        del tensors["valid"]
    arrays: dict[str, np.ndarray] = {}
    for name, (kind, _) in LAYOUT.items():
        if name in names and isinstance(tensor := tensors.get(name), Tensor):
            tensor = (255 * tensor).round().byte() if name in INTENSITIES else tensor
            arrays[name] = tensor.cpu().numpy().astype(kind, copy=False)
    if arrays.keys() >= {"appearance", "amodal"}:
        arrays["appearance"] *= arrays["amodal"][..., None] > 0  # a colour means nothing where there is no object
    return arrays
