"""A Dataset of `Views` over the fields of a scene file, wherever they are stored."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from wholepart.data.layout import CAMERA_FIELDS, Field, check_layout, conform
from wholepart.errors import InputError
from wholepart.views import Views

BATCH_PIXELS = 1 << 19


class SceneSet(Dataset[Views]):
    """Scenes that are read when asked for. An index gives `Views`, which carry no labels; a slice gives a batch."""

    def __init__(self, name: str, open_fields: Callable[[], Mapping[str, Field]]) -> None:
        self.name, self._open_fields = name, open_fields
        check_layout(self.fields, name)
        self._rows: Sequence[int] = range(self.fields["image"].shape[0])
        self._check_cameras()

    @cached_property
    def fields(self) -> Mapping[str, Field]:
        return self._open_fields()

    @property
    def num_views(self) -> int:
        return self.fields["image"].shape[1]

    @property
    def size(self) -> tuple[int, int]:
        """(height, width)."""
        return self.fields["image"].shape[2], self.fields["image"].shape[3]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int | slice) -> Views:
        scenes = range(len(self))[index]
        arrays = self.arrays([scenes] if isinstance(scenes, int) else scenes, ("image", *CAMERA_FIELDS))
        return Views(**{name: array[0] if isinstance(scenes, int) else array for name, array in arrays.items()})

    def __iter__(self) -> Iterator[Views]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"SceneSet({self.name!r}: {len(self)} scenes of {self.num_views} views, {self.size[1]}x{self.size[0]})"

    def __getstate__(self) -> dict[str, Any]:
        """Open files stay behind, so that a DataLoader's workers can be sent a set."""
        return {name: value for name, value in vars(self).items() if name != "fields"}

    def subset(self, scenes: Iterable[int]) -> "SceneSet":
        """Some of the scenes, such as a validation part."""
        part = copy.copy(self)
        part.fields, part._rows = self.fields, [self._rows[i] for i in scenes]
        return part

    def arrays(self, scenes: Sequence[int], names: Iterable[str] | None = None) -> dict[str, np.ndarray]:
        """The stored arrays of some scenes, labels included. Of `names`, those that the set has."""
        if not scenes:
            raise InputError(f"no scene of {self.name} was chosen")
        wanted = [name for name in (self.fields if names is None else names) if name in self.fields]
        return {
            name: conform(name, np.stack([self._read(name, self._rows[i]) for i in scenes]), self.name)
            for name in wanted
        }

    def batches(self) -> list[range]:
        """The scenes in order, in groups small enough to hold in memory."""
        step = max(1, BATCH_PIXELS // (self.num_views * self.size[0] * self.size[1]))
        return [range(start, min(start + step, len(self))) for start in range(0, len(self), step)]

    def _read(self, name: str, rows: int | slice) -> np.ndarray:
        try:
            return np.asarray(self.fields[name][rows])
        except OSError as error:
            raise InputError(f"{self.name} is damaged: cannot read '{name}' ({error}); get a fresh copy") from error

    def _check_cameras(self) -> None:
        """Finds a bad camera now, and names its place in the file, instead of in the middle of a job."""
        step = max(1, (1 << 16) // self.num_views)
        for start in range(0, len(self), step):
            block = {
                name: self._read(name, slice(start, start + step)) for name in CAMERA_FIELDS if name in self.fields
            }
            valid = block.pop("valid", np.ones(1)).astype(bool)
            for name, array in block.items():
                bad = np.argwhere(~np.isfinite(array).all(tuple(range(2, array.ndim))) & valid)
                if len(bad):
                    raise InputError(
                        f"{self.name}: {name} of scene {start + bad[0, 0]}, view {bad[0, 1]} is NaN or infinite; "
                        "fix it, or mark the view false in 'valid'"
                    )
