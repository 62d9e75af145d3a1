"""Reading and writing the HDF5 scene file."""

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from wholepart.data.layout import FORMAT, LAYOUT, Field, has_views
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError
from wholepart.files import replacing

COMPRESSED = ("label", "owner", "amodal", "appearance", "background")  # images stay raw, to be read at full speed
MAX_PACKING, SMALL_BYTES = 10_000, 1 << 28  # gzip packs a blank array about 1,000 times; a small one may be unwritten


def read_scene_file(path: Path) -> SceneSet:
    return SceneSet(str(path), partial(_open_fields, path.resolve()), "a scene file")


def write_scene_file(path: Path, batches: Iterable[Mapping[str, np.ndarray]], scenes: int, views: int) -> None:
    """A batch is the next scenes, or the next views of one. The file appears only when it is complete."""
    with replacing(path) as target, _created(target) as file:
        file.attrs["format"], scene, view = FORMAT, 0, 0
        fields: dict[str, h5py.Dataset] = {}
        for batch in batches:
            count, span = batch["image"].shape[:2]
            for name, array in batch.items():
                where = (slice(scene, scene + count), slice(view, view + span))[: 1 + has_views(name)]
                if name not in fields:
                    shape = (scenes, views)[: len(where)] + array.shape[len(where) :]
                    packing = {"chunks": (1, *array.shape[1:]), "compression": "gzip", "compression_opts": 1}
                    fields[name] = file.create_dataset(
                        name, shape, LAYOUT[name][0], **(packing if name in COMPRESSED and array.size else {})
                    )
                fields[name][where] = array
            view = (view + span) % views
            scene += 0 if view else count


@contextmanager
def _created(path: Path) -> Iterator[h5py.File]:
    """Unbuffered, since HDF5 crashes at exit if a full disk kept it from writing an array's buffer as it closed."""
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_cache(0, 0, 0, 0)
    access.set_sieve_buf_size(0)
    file = h5py.File(h5py.h5f.create(os.fsencode(path), h5py.h5f.ACC_TRUNC, fapl=access))
    try:
        yield file
    except BaseException:
        with suppress(RuntimeError, OSError):
            file.close()
        raise
    try:
        file.close()
    except RuntimeError as error:
        raise OSError(f"cannot finish {path}; the disk may be full ({error})") from error


def write_set(path: Path, scenes: SceneSet) -> None:
    batches = (scenes.arrays(rows, None, views) for rows in scenes.batches() for views in scenes.view_batches())
    write_scene_file(path, batches, len(scenes), scenes.num_views)


def open_hdf5(path: Path, names: Iterable[str]) -> tuple[dict[str, h5py.Dataset], list[object]]:
    """Those of the named arrays that a file has, and its ``format``."""
    try:
        file = h5py.File(path, "r")
        version = np.asarray(file.attrs.get("format", FORMAT)).ravel().tolist()
        arrays = {name: file[name] for name in names if name in file}
        faults = {name: _fault(name, array) for name, array in arrays.items()}
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {path}: it is truncated, damaged or not HDF5 ({error})") from error
    for name in filter(faults.get, faults):
        raise InputError(f"{path}: '{name}' {faults[name]}")
    return arrays, version


def _fault(name: str, array: object) -> str | None:
    """HDF5 reads what was never written, and the missing sources of a virtual array, as zeros."""
    if not isinstance(array, h5py.Dataset):
        return "is a group; expected an array"
    if array.external or array.is_virtual:
        return "keeps its values in other files; copy them into this one"
    claimed, held = math.prod(array.shape or ()) * array.dtype.itemsize, array.id.get_storage_size()
    if claimed > max(MAX_PACKING * held, 0 if "image" in name else SMALL_BYTES):
        return f"claims the shape {array.shape}, but the file holds only {held:,} bytes of it; write it again in full"
    return None


def _open_fields(path: Path) -> dict[str, Field]:
    fields, version = open_hdf5(path, LAYOUT)
    if version != [FORMAT]:
        raise InputError(
            f"{path} has format {', '.join(map(repr, version))}, but this wholepart reads format {FORMAT}; "
            "if a newer wholepart wrote it, upgrade"
        )
    return dict(fields)
