"""Finds the scenes that a path or a name stands for."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path

from wholepart.data import bundled
from wholepart.data.generators import recipe, simulated, sprites
from wholepart.data.readers.detect import read_file, read_folder
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError

Source = str | PathLike[str] | SceneSet
SPLIT_KINDS = ("TFRecords", "ObSuRF")  # their readers keep the name of the whole
NAMED = ", ".join([*bundled.NAMES, *simulated.NAMES, *sprites.TEN])


def read(data: Source, *, split: str = "test") -> SceneSet:
    """A named set (``clevr-mv:train``), or any file or folder that a reader knows, as a Dataset of `Views`.

    `split` serves data that has splits and does not name one.
    A file wins over a set of the same name, and that over a folder; but a folder named ``jaco``, as GQN's is, wins.
    """
    if isinstance(data, SceneSet):
        return data
    if not isinstance(data, str | PathLike):
        raise InputError(f"expected a path, a set's name or what read() returns, not {type(data).__name__}")
    path = Path(data).expanduser()
    if path.is_file():
        return read_file(path, split)
    if found := named(str(data), bundled.NAMES, bundled.SPLITS, split):
        return bundled.read_bundled(*found)
    if found := named(str(data), sprites.NAMES, sprites.SPLITS, split):
        return sprites.read_sprites(*found)
    if path.is_dir():
        return read_folder(path, split)
    if (found := named(str(data), simulated.NAMES, recipe.SPLITS, split)) and not Path(found[0]).is_dir():
        return simulated.read_simulated(*found)
    stem, _, split = str(path).rpartition(":")
    if not stem or not Path(stem).exists():
        raise InputError(f"{data} was not found: there is no such file, and the named sets are {NAMED}")
    scenes = read(stem, split=split.lower())
    if not scenes.kind.startswith(SPLIT_KINDS) and Path(scenes.name) == Path(stem):
        raise InputError(f"{stem} has no splits, so it has no {split!r}; name it without one")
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
