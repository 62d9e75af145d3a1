"""Opening arrays in HDF5 files: refusing those that were never written, and reading compressed ones quickly."""

import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from jaxtyping import Bool
from numpy import ndarray

from wholepart.data.layout import Field
from wholepart.errors import InputError

MAX_PACKING = 10_000  # gzip packs a blank array about 1,000 times.
SMALL_BYTES = 1 << 28  # An array that claims less than this does no harm before `check_written` looks at it.
MEMORY_BYTES = 1 << 29  # An array that is larger once inflated is kept in a temporary file.


@contextmanager
def reading_hdf5(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError) as error:
        raise InputError(f"cannot read {path}: it is truncated, damaged or not HDF5 ({error})") from error


def open_arrays(path: Path, names: Iterable[str]) -> dict[str, h5py.Dataset]:
    """Those of the named arrays that a file has. They keep it open."""
    with reading_hdf5(path):
        file = h5py.File(path, "r")
        arrays = {name: file[name] for name in names if name in file}
        for name, array in arrays.items():
            if fault := _storage_fault(name, array):
                raise InputError(f"{path}: '{name}' {fault}")
    return arrays


def check_written(path: Path, array: h5py.Dataset, needed: Bool[ndarray, "..."] | None = None) -> None:
    """Refuses an array that has nothing stored for a scene or a view, which HDF5 would read as zeros.

    `needed` is (S,) or (S, V), and marks those that must be there. By default every scene must.
    """
    if not array.shape or not array.size:
        return
    with reading_hdf5(path):
        is_missing = ~_is_written(array, 1 if needed is None else needed.ndim)
    if needed is not None:
        is_missing = is_missing & needed
    if is_missing.any():
        place = ", view ".join(map(str, np.unravel_index(is_missing.argmax(), is_missing.shape)))
        raise InputError(
            f"{path}: '{array.name[1:]}' was declared with the shape {array.shape}, but nothing was written for "
            f"scene {place}; write it again in full"
        )


def by_scene(array: h5py.Dataset) -> Field:
    """The array, quick to read one scene at a time however it is compressed."""
    if array.chunks is None or array.chunks[0] == 1 or array.compression is None or not array.size:
        return array
    if array.nbytes > MEMORY_BYTES and shutil.disk_usage(tempfile.gettempdir()).free < 2 * array.nbytes:
        return array
    return Inflated(array)


class Inflated:
    """A compressed array whose chunks span many scenes, as those that h5py chooses do.

    To read one scene, HDF5 inflates thousands. So each block of scenes is inflated once, when first needed, and kept.
    """

    def __init__(self, array: h5py.Dataset) -> None:
        self.array = array
        self.shape: tuple[int, ...] = array.shape
        self.dtype: np.dtype = array.dtype
        self.block_scenes = array.chunks[0]
        self.kept_blocks: set[int] = set()
        self.values: ndarray | None = None

    def __getitem__(self, where: Any) -> ndarray:
        first_index = where[0] if isinstance(where, tuple) and where else where
        if not isinstance(first_index, int | np.integer):
            return self.array[where]
        if self.values is None:
            self.values = self._room()
        block = int(first_index) % len(self.values) // self.block_scenes
        if block not in self.kept_blocks:
            scenes = np.s_[block * self.block_scenes : (block + 1) * self.block_scenes]
            self.array.read_direct(self.values[scenes], scenes)
            self.kept_blocks.add(block)
        return np.array(self.values[where])

    def _room(self) -> ndarray:
        """Either kind takes up space only where it is written to."""
        if self.array.nbytes <= MEMORY_BYTES:
            return np.empty(self.shape, self.dtype)
        with tempfile.TemporaryFile(prefix="wholepart-") as file:
            return np.memmap(file, self.dtype, "w+", shape=self.shape)


def _storage_fault(name: str, array: object) -> str | None:
    if not isinstance(array, h5py.Dataset):
        return "is a group; expected an array"
    if array.external or array.is_virtual:  # A missing source of a virtual array would be read as zeros.
        return "keeps its values in other files; copy them into this one"
    claimed = math.prod(array.shape or ()) * array.dtype.itemsize
    held = array.id.get_storage_size()
    if claimed > max(MAX_PACKING * held, 0 if "image" in name else SMALL_BYTES):
        return f"claims the shape {array.shape}, but the file holds only {held:,} bytes of it; write it again in full"
    return None


def _is_written(array: h5py.Dataset, axes: int) -> Bool[ndarray, "..."]:
    """Whether anything is stored at each index of the first `axes` axes. Only chunks can be absent one by one."""
    shape = array.shape[:axes]
    if array.chunks is None:
        return np.broadcast_to(array.id.get_storage_size() > 0, shape)
    all_chunks = math.prod(math.ceil(side / chunk) for side, chunk in zip(array.shape, array.chunks, strict=True))
    if array.id.get_num_chunks() == all_chunks:
        return np.broadcast_to(True, shape)
    is_written = np.zeros(shape, bool)

    def mark(chunk: Any) -> None:
        spans = zip(chunk.chunk_offset[:axes], array.chunks, strict=False)
        is_written[tuple(slice(start, start + length) for start, length in spans)] = True

    array.id.chunk_iter(mark)
    return is_written
