"""`score`: any program's prediction against the truth, each as data, arrays, a rendering, or labels alone."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from torch import Tensor

from wholepart.cameras import view_indices
from wholepart.data.hdf5 import by_scene, check_written, open_arrays
from wholepart.data.in_memory import read_arrays
from wholepart.data.layout import LAYOUT
from wholepart.data.scene_set import SceneSet
from wholepart.data.sources import Source, read
from wholepart.errors import InputError
from wholepart.evaluation.metrics import Arrays
from wholepart.evaluation.report import Report, Scoring, in_pieces, views_apart, wanted_fields
from wholepart.files import expanded
from wholepart.scene import Rendering

Scored = Source | Rendering | np.ndarray | Tensor


def score(prediction: Scored, truth: Scored, *, views: Iterable[int] | None = None) -> Report:
    """Scores a prediction against the truth. Either may be data, a dictionary of arrays, or labels (S, V, H, W) alone.

    By default it scores what `evaluate` would, if the prediction records its `observed` views, and otherwise all.
    """
    (found, found_fields), (true, true_fields) = _read_side(prediction, "prediction"), _read_side(truth, "truth")
    shapes = [(len(scenes), scenes.num_views, *scenes.size) for scenes in (found, true)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"{found.name} has (scenes, views, height, width) = {shapes[0]}, but {true.name} has {shapes[1]}; "
            "score a prediction against the data that it was made from"
        )
    asked = sorted(view_indices(range(true.num_views) if views is None else views, true.num_views))
    is_apart = "view_presence" in found_fields  # Each view was taken apart on its own, and counts as a scene.
    names = wanted_fields(true_fields, true.size, found_fields)
    scoring = Scoring(true.size)
    observed: set[int] = set()
    marked: dict[str, list[int]] = {"misfit": [], "slots_full": []}
    for rows in true.batches():
        is_observed = found.arrays(rows, ["observed"]).get("observed", np.zeros((len(rows), true.num_views), bool))
        observed.update(np.flatnonzero(is_observed.any(0)).tolist())
        for name, is_marked in found.arrays(rows, marked).items():
            marked[name] += np.array(rows)[is_marked].tolist()
        has_found, has_true = (_valid(side, rows) for side in (found, true))
        is_scored = has_found & has_true & np.isin(range(true.num_views), asked)
        if views is not None and (lacking := (has_true & ~has_found)[:, asked].any(0)).any():
            raise InputError(f"{found.name} has only padding for view {asked[lacking.argmax()]}; leave that view out")
        if views is None and not is_apart:
            is_scored &= ~is_observed | is_observed.all(1, keepdims=True)

        pieces = (
            (
                {**found.arrays(rows, [*names, "view_presence"], some), "valid": is_scored[:, some]},
                true.arrays(rows, [*names, "ignore"], some),
                np.tile(some, (len(rows), 1)),
            )
            for some in in_pieces(true, np.flatnonzero(is_scored.any(0)).tolist() or asked[:1])
        )
        if is_apart:
            for piece in pieces:
                scoring.add([_views_as_scenes(*piece)])
        else:
            scoring.add(pieces)
    report = scoring.report(asked, sorted(observed) if "observed" in found_fields else None)
    return replace(report, misfits=marked["misfit"], slots_full=marked["slots_full"])


def _valid(scenes: SceneSet, rows: range) -> np.ndarray:
    return scenes.arrays(rows, ["valid"]).get("valid", np.ones((len(rows), scenes.num_views), bool))


def _views_as_scenes(found: Arrays, true: Arrays, views: np.ndarray) -> tuple[Arrays, Arrays, np.ndarray]:
    scene, view = np.nonzero(found["valid"])
    presence = found["view_presence"][scene, view]
    own = {"presence": presence, "count": (presence > 0.5).sum(1)}
    return views_apart(found, scene, view) | own, views_apart(true, scene, view), views[scene, view, None]


def _read_side(source: Scored, role: str) -> tuple[SceneSet, set[str]]:
    """The set, and the fields that it really has. Every set needs an `image`, so labels alone get a blank one."""
    arrays: Any = source
    name = f"the {role}"
    if isinstance(source, str | PathLike):
        arrays = _stored_arrays(expanded(source))
        name = str(source)
    if isinstance(arrays, Rendering):
        arrays = arrays.batched().tensors()
    if isinstance(arrays, np.ndarray | Tensor):
        arrays = {"label": arrays}
    if not isinstance(arrays, Mapping):
        scenes = read(source)  # type: ignore[arg-type]
        return scenes, set(scenes.fields)
    if "image" in arrays or "label" not in arrays:
        scenes = read_arrays(arrays, name)
        return scenes, set(scenes.fields)
    if len(shape := tuple(np.shape(arrays["label"]))) != 4:
        raise InputError(f"{name}: 'label' has shape {shape}; expected (S, V, H, W), with V = 1 for single images")
    scenes = read_arrays({**arrays, "image": np.broadcast_to(np.uint8(0), (*shape, 3))}, name)
    return scenes, scenes.fields.keys() - {"image"}


def _stored_arrays(path: Path) -> Any:
    """Those of a file that only `score` can take, and None for any other."""
    if path.suffix.lower() in (".npy", ".npz") and path.is_file():
        try:
            stored = np.load(path, mmap_mode="r", allow_pickle=False)
            return stored if isinstance(stored, np.ndarray) else dict(stored)
        except (ValueError, EOFError) as error:
            raise InputError(f"cannot read {path} as NumPy arrays of numbers ({error})") from error
    if not path.is_file() or not h5py.is_hdf5(path):
        return None
    arrays = open_arrays(path, ["image", "label"])
    if list(arrays) != ["label"]:
        return None
    arrays = open_arrays(path, LAYOUT)
    check_written(path, arrays["label"], arrays["valid"][()].astype(bool) if "valid" in arrays else None)
    return {name: by_scene(array) for name, array in arrays.items()}
