"""Reading and writing the HDF5 scene file."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from isal import isal_zlib

from wholepart.data.bands import in_bands
from wholepart.data.hdf5 import by_scene, check_written, open_arrays, reading_hdf5
from wholepart.data.layout import FORMAT, LAYOUT, Field, check_layout, has_views, stored_type
from wholepart.data.opacities import with_byte_opacities
from wholepart.data.provenance import Provenance, distinct_file_names
from wholepart.data.scene_set import SceneSet
from wholepart.data.window import Size
from wholepart.errors import DataWarning, InputError
from wholepart.files import Target, replacing, signature_of
from wholepart.interrupts import no_lost_signals

# Images stay raw, to be read at full speed.
COMPRESSED = ("label", "owner", "amodal", "appearance", "background", "ignore")
SCENE_NAME = "scene_name"
VIEW_NAME = "view_name"
METRES_PER_UNIT = "metres_per_unit"
NO_OBJECT = {"position": math.nan, "order": 255}  # What the row of an absent object holds, where it is not 0.
SMALL_CHUNK_VALUES = 1 << 10
BLANK_SCENES = {"image": 1, "label": 2}  # So many at a file's end are suspect. One scene may well have no objects.
NAME_ROWS = 4096  # Names are written for this many scenes at a time.


def read_scene_file(path: Path) -> SceneSet:
    with reading_hdf5(path), h5py.File(path, "r") as file:
        version = np.asarray(file.attrs.get("format", FORMAT)).ravel().tolist()
        unit = np.asarray(file.attrs.get(METRES_PER_UNIT, ())).ravel().tolist()
    if version != [FORMAT]:
        raise InputError(
            f"{path} has format {', '.join(map(repr, version))}, but this wholepart reads format {FORMAT}; "
            "if a newer wholepart wrote it, upgrade"
        )
    if unit and not (len(unit) == 1 and isinstance(unit[0], int | float) and 0 < unit[0] < math.inf):
        raise InputError(f"{path}: the attribute {METRES_PER_UNIT} must be one positive number, not {unit}")
    _check_complete(path)
    provenance = StoredProvenance([path], float(unit[0]) if unit else None)
    return SceneSet(str(path), partial(_open_fields, path.resolve()), "a scene file", provenance)


class StoredProvenance(Provenance):
    """The names in a scene file, read when they are asked for."""

    def scene_name(self, row: int) -> str | None:
        return (self._scene_names[row] or None) if self._scene_names else None

    def view_names(self, row: int) -> list[str] | None:
        return self._names(VIEW_NAME, 2, row)

    @cached_property
    def _scene_names(self) -> list[str]:
        return self._names(SCENE_NAME, 1, slice(None)) or []

    def _names(self, key: str, axes: int, where: int | slice) -> list[str] | None:
        """None unless the array holds a text for each scene or view: a user's file may use its name for anything."""
        with reading_hdf5(self.files[0]), h5py.File(self.files[0], "r") as file:
            names = file.get(key)
            if not isinstance(names, h5py.Dataset) or not h5py.check_string_dtype(names.dtype):
                return None
            if names.shape != file["image"].shape[:axes] or names.external or names.is_virtual:
                return None
            return distinct_file_names(names.asstr("utf-8", "replace")[where].tolist())


def write_set(path: Target, scenes: SceneSet) -> None:
    batches = (scenes.arrays(rows, None, views) for rows in scenes.batches() for views in scenes.view_batches())
    write_scene_file(path, batches, len(scenes), scenes.num_views, named_after=scenes)


def write_scene_file(
    path: Target,
    batches: Iterable[Mapping[str, np.ndarray]],
    scenes: int,
    views: int,
    *,
    size: Size | None = None,
    named_after: SceneSet | None = None,
) -> None:
    """A batch is the next scenes, or the next views of one. The file appears only when it is complete.

    Views that are smaller than `size` are enlarged to it. The file takes the names of its scenes and views,
    and its unit of length, from the set `named_after`.
    """
    with replacing(path) as target, no_lost_signals(), _created(target) as file:
        file.attrs["format"] = FORMAT
        file.attrs["written_by"] = signature_of(path)
        fields: dict[str, h5py.Dataset] = {}
        scene = view = 0
        for batch in batches:
            count, span, height, width = batch["image"].shape[:4]
            full_size = size or (height, width)
            lengths = {"S": scenes, "V": views, "H": full_size[0]}
            starts = {"S": scene, "V": view, "H": 0}
            for band in in_bands(batch, full_size):
                for name, array in band.items():
                    _write_part(file, fields, name, array, lengths, starts)
                starts["H"] += band["image"].shape[2]
            view = (view + span) % views
            if view == 0:
                scene += count
        if named_after is not None:
            _write_provenance(file, named_after)


def _write_part(
    file: h5py.File,
    fields: dict[str, h5py.Dataset],
    name: str,
    array: np.ndarray,
    lengths: Mapping[str, int],
    starts: Mapping[str, int],
) -> None:
    """`lengths` and `starts` are by axis: how long the whole field is, and where in it this part begins."""
    axes = LAYOUT[name][1]
    if name not in fields:
        shape = tuple(lengths.get(axis, length) for axis, length in zip(axes, array.shape, strict=True))
        fields[name] = _new_field(file, name, shape, array)
    elif stored_type(name, array.dtype) is np.float64 and fields[name].dtype != np.float64:
        fields[name] = _widened(file, name)
    array = _with_equal_objects(name, fields[name], array)
    first = [starts.get(axis, 0) for axis in axes]
    if name in COMPRESSED and _is_whole_chunks(fields[name], array, first):
        _write_chunks(fields[name], array, first)
    else:
        fields[name][tuple(map(slice, first, np.add(first, array.shape), strict=True))] = array


def _is_whole_chunks(field: h5py.Dataset, array: np.ndarray, first: list[int]) -> bool:
    """Whether each scene of an array, which begins at the index `first`, is exactly one chunk of the field."""
    return (
        field.chunks == (1, *array.shape[1:]) and array.dtype == field.dtype and not np.mod(first, field.chunks).any()
    )


def _write_chunks(field: h5py.Dataset, array: np.ndarray, first: list[int]) -> None:
    """ISA-L writes the same format as the zlib in HDF5, several times as fast."""
    for scene, chunk in enumerate(np.ascontiguousarray(array), first[0]):
        field.id.write_direct_chunk((scene, *first[1:]), isal_zlib.compress(chunk.data, 1))


def _new_field(file: h5py.File, name: str, shape: tuple[int, ...], first: np.ndarray) -> h5py.Dataset:
    kind = stored_type(name, first.dtype)
    options: dict[str, Any] = {}
    if name in COMPRESSED and first.size:
        options |= {"chunks": (1, *first.shape[1:]), "compression": "gzip", "compression_opts": 1}
    if "K" in (axes := LAYOUT[name][1]) and first.size:
        growing = tuple(None if axis == "K" else size for axis, size in zip(axes, shape, strict=True))
        rows = min(shape[0], max(1, SMALL_CHUNK_VALUES // first[0].size))
        options = {
            "chunks": (rows, *first.shape[1:]),
            "maxshape": growing,
            "fillvalue": NO_OBJECT.get(name, 0),
        } | options
    return file.create_dataset(name, shape, kind, **options)


def _with_equal_objects(name: str, field: h5py.Dataset, array: np.ndarray) -> np.ndarray:
    """A model without slots gives each scene its own number of objects. The field grows, or the array is padded."""
    axis = LAYOUT[name][1].find("K")
    if axis < 0 or field.shape[axis] == array.shape[axis]:
        return array
    if field.shape[axis] < array.shape[axis]:
        field.resize(array.shape[axis], axis)
    padding = [(0, (field.shape[axis] - array.shape[axis]) * (other == axis)) for other in range(array.ndim)]
    return np.pad(array, padding, constant_values=NO_OBJECT.get(name, 0))


def _widened(file: h5py.File, name: str) -> h5py.Dataset:
    """The field again as float64, for a scene far from the origin that comes after others near it."""
    so_far = file[name][()].astype(np.float64)
    del file[name]
    field = _new_field(file, name, so_far.shape, so_far)
    field[()] = so_far
    return field


def _write_provenance(file: h5py.File, scenes: SceneSet) -> None:
    if scenes.metres_per_unit is not None:
        file.attrs[METRES_PER_UNIT] = scenes.metres_per_unit
    if scenes.scene_name(0) is not None:
        names = [scenes.scene_name(scene) or "" for scene in range(len(scenes))]
        file.create_dataset(SCENE_NAME, data=names, dtype=h5py.string_dtype())
    if scenes.view_names(0) is not None:
        array = file.create_dataset(VIEW_NAME, (len(scenes), scenes.num_views), h5py.string_dtype())
        for first in range(0, len(scenes), NAME_ROWS):
            rows = range(len(scenes))[first : first + NAME_ROWS]
            array[rows.start : rows.stop] = np.array([scenes.view_names(scene) for scene in rows], object)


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


def _open_fields(path: Path) -> dict[str, Field]:
    fields = {name: by_scene(array) for name, array in open_arrays(path, LAYOUT).items()}
    return with_byte_opacities(fields, str(path))


def _check_complete(path: Path) -> None:
    """Padding may be left unwritten, and so may the objects of a scene that has none. Nothing else may."""
    arrays = open_arrays(path, LAYOUT)
    check_layout(arrays, str(path))
    for name in ("valid", "count"):
        if name in arrays:
            check_written(path, arrays[name])
    with reading_hdf5(path):
        shape = arrays["image"].shape[:2]
        valid = arrays["valid"][()].astype(bool) if "valid" in arrays else np.broadcast_to(True, shape)
        has_objects = arrays["count"][()] > 0 if "count" in arrays else np.broadcast_to(True, shape[:1])
        for name, array in arrays.items():
            needed = valid & has_objects[:, None] if "K" in LAYOUT[name][1] else valid
            check_written(path, array, needed if has_views(name) else np.asarray(needed.any(1)))
        for name, count in BLANK_SCENES.items():
            if name in arrays and _ends_blank(arrays[name], valid, count):
                message = f"'{name}' is all zeros in the last scenes of {path}: it may have been written only in part"
                warnings.warn(message, DataWarning, stacklevel=2)


def _ends_blank(array: h5py.Dataset, valid: np.ndarray, count: int) -> bool:
    """Only a chunk for each scene records which were written. Otherwise all that shows is zeros after other values."""
    rows = np.flatnonzero(valid.any(1))
    if (array.chunks is not None and array.chunks[0] == 1) or len(rows) < 2:
        return False

    def is_blank(row: int) -> bool:
        return not any(array[row, view].any() for view in np.flatnonzero(valid[row]))

    return all(map(is_blank, rows[1:][-count:].tolist())) and not is_blank(int(rows[0]))
