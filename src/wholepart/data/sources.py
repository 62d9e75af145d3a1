"""Finds the scenes that a path or a name stands for."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset, Subset

from wholepart.data import bundled, household
from wholepart.data.generators import recipe, simulated, sprites, toy_set
from wholepart.data.in_memory import read_arrays, read_dataset
from wholepart.data.readers.detect import NoDataError, read_file, read_folder
from wholepart.data.readers.folder import Folder
from wholepart.data.readers.splits import Split
from wholepart.data.scene_set import SceneSet
from wholepart.errors import DataWarning, InputError
from wholepart.files import expanded
from wholepart.views import Views

Source = str | PathLike[str] | Dataset[Views] | Sequence[Views] | Views | Mapping[str, Any]

# Each family of named sets: its names, its splits, and what reads one by name and split.
NAMED_SETS: list[tuple[Collection[str], Collection[str], Callable[[str, str], SceneSet]]] = [
    (bundled.NAMES, bundled.SPLITS, bundled.read_bundled),
    (household.NAMES, household.SPLITS, household.read_household),
    (sprites.NAMES, sprites.SPLITS, sprites.read_sprites),
    (simulated.NAMES, recipe.SPLITS, simulated.read_simulated),
    (toy_set.NAMES, recipe.SPLITS, toy_set.read_toys),
]
NAMED = ", ".join([*bundled.NAMES, *household.NAMES, *simulated.NAMES, *toy_set.NAMES, *sprites.TEN])


def read(data: Source, *, split: str = "test") -> SceneSet:
    """A named set (``clevr-mv:train``), or any file or folder that a reader knows, as a Dataset of `Views`.

    `split` serves data that has splits and does not name one. The user's own data wins over a set of the same name.
    It also takes any Dataset or list of `Views`, and a dictionary of the scene file's arrays.
    """
    if not isinstance(data, str | PathLike):
        return _read_object(data)
    path, chosen = _path_and_split(expanded(data), split)
    text = str(data)
    is_a_sets_name = any(text.lower().partition(":")[0] in names for names, _, _ in NAMED_SETS)
    if not is_a_sets_name:
        if path is None:
            raise InputError(f"{data} was not found: there is no such file, and the named sets are {NAMED}")
        return _read_path(path, chosen)

    if path is not None and not (path.is_dir() and Folder(path).is_result):
        with suppress(NoDataError):
            scenes = _read_path(path, chosen)
            message = f"{path.absolute()} is read, and not the named set {path}; to read that, rename yours"
            warnings.warn(message, DataWarning, stacklevel=2)
            return scenes
    return next(reader(*found) for names, splits, reader in NAMED_SETS if (found := named(text, names, splits, split)))


def _read_object(data: object) -> SceneSet:
    if isinstance(data, SceneSet):
        return data
    if isinstance(data, Subset) and isinstance(data.dataset, SceneSet):  # As from `random_split`. It keeps its labels.
        return data.dataset.subset(map(int, data.indices))
    if isinstance(data, Mapping):
        return read_arrays(data)
    if not hasattr(data, "__len__") or not hasattr(data, "__getitem__"):
        raise InputError(f"expected a path, a set's name or a Dataset of Views, not {type(data).__name__}")
    return read_dataset(data)


def _path_and_split(given: Path, preferred: str) -> tuple[Path | None, Split]:
    """The file or folder in ``PATH`` or ``PATH:SPLIT``, if there is one."""
    if given.exists():
        return given, Split(preferred.lower())
    stem, _, split = str(given).rpartition(":")
    return Path(stem) if stem and Path(stem).exists() else None, Split(split.lower(), is_named=True)


def _read_path(path: Path, split: Split) -> SceneSet:
    scenes = read_folder(path, split) if path.is_dir() else read_file(path, split)
    # A reader that has chosen a split names the set after it, or after its file or folder.
    if split.is_named and Path(scenes.name) in (path, path.parent):
        raise InputError(f"{path} has no splits, so it has no {split.name!r}; name it without one")
    return scenes


def read_splits(data: str) -> tuple[SceneSet, SceneSet]:
    """The scenes to train on and those to test on. Of data without splits, the last fifth is held out."""
    training, test = read(data, split="train"), read(data, split="test")
    if len(training) != len(test) or not training.views([0], [0]).image.equal(test.views([0], [0]).image):
        return training, test
    if len(test) < 5:
        raise InputError(f"{data} has no test split, and too few scenes ({len(test)}) to hold a fifth of them out")
    cut = len(test) * 4 // 5
    return training.subset(range(cut)), test.subset(range(cut, len(test)))


def named(text: str, names: Collection[str], splits: Collection[str], split: str) -> tuple[str, str] | None:
    """The name and the split in ``NAME`` or ``NAME:SPLIT``, if the name is one of `names`."""
    name, _, named_split = text.lower().partition(":")
    if name not in names:
        return None
    if (named_split or split) not in splits:
        raise InputError(f"{name} has no split {named_split or split!r}; choose from {', '.join(splits)}")
    return name, named_split or split
