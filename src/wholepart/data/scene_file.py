"""Reading and writing the HDF5 scene file."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from wholepart.data.layout import FORMAT, LAYOUT, Field
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError
from wholepart.files import replacing

COMPRESSED = (
    "label",
    "owner",
    "amodal",
    "appearance",
    "background",
)  # mostly plain; images stay raw, to be read at full speed


def read_scene_file(path: Path) -> SceneSet:
    return SceneSet(str(path), partial(_open_fields, path.resolve()))


def write_scene_file(path: Path, batches: Iterable[Mapping[str, np.ndarray]], scenes: int) -> None:
    """Writes `scenes` scenes, a batch at a time. The file appears only when it is complete."""
    with replacing(path) as target, h5py.File(target, "w") as file:
        file.attrs["format"], start = FORMAT, 0
        for batch in batches:
            for name, array in batch.items():
                if name not in file:
                    packing = {"chunks": (1, *array.shape[1:]), "compression": "gzip", "compression_opts": 1}
                    packed = name in COMPRESSED and array.size
                    file.create_dataset(
                        name, (scenes, *array.shape[1:]), LAYOUT[name][0], **(packing if packed else {})
                    )
                file[name][start : start + len(array)] = array
            start += len(batch["image"])


def _open_fields(path: Path) -> dict[str, Field]:
    try:
        file = h5py.File(path, "r")
        version = np.asarray(file.attrs.get("format", FORMAT)).ravel().tolist()
        fields = {name: file[name] for name in LAYOUT if name in file}
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(
            f"cannot read {path} as a scene file: it is truncated, damaged or not HDF5 ({error})"
        ) from error
    if version != [FORMAT]:
        raise InputError(
            f"{path} has format {', '.join(map(repr, version))}, but this wholepart reads format {FORMAT}; "
            "if a newer wholepart wrote it, upgrade"
        )
    for name, field in fields.items():
        if not isinstance(field, h5py.Dataset):
            raise InputError(f"{path}: '{name}' is a group; expected an array")
    return fields
