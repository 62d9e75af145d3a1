"""A Dataset of `Views` over the fields of a scene file, wherever they are stored."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from wholepart.cameras import Cameras
from wholepart.data.layout import (
    CAMERA_FIELDS,
    MAX_SCENE_VALUES,
    Field,
    PerView,
    check_cameras,
    check_layout,
    conform,
    has_views,
)
from wholepart.data.resizing import resized_fields
from wholepart.errors import InputError
from wholepart.images import fit_inside
from wholepart.views import Views

BATCH_PIXELS = 1 << 19
WHOLE_VALUES = 1 << 20  # a smaller field of a scene is read whole, even for one of its views


class SceneSet(Dataset[Views]):
    """Scenes that are read when asked for. An index gives `Views`, which carry no labels; a slice gives a batch."""

    def __init__(
        self,
        name: str,
        open_fields: Callable[[], Mapping[str, Field]],
        kind: str = "a named set",
        origins: Sequence[str] = (),
    ) -> None:
        """`kind` says what the source was taken for, and `origins` where each scene came from."""
        self.name, self.kind, self._open_fields = name, kind, open_fields
        check_layout(self.fields, name)
        self._rows: Sequence[int] = range(self.fields["image"].shape[0])
        step, names = max(1, (1 << 16) // self.num_views), [name for name in CAMERA_FIELDS if name in self.fields]
        for start in range(0, len(self), step):
            check_cameras(
                {name: self._read(name, slice(start, start + step)) for name in names}, self.name, start, origins
            )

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
        return self.views([scenes])[0] if isinstance(scenes, int) else self.views(scenes)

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

    def resized(self, height: int, width: int) -> "SceneSet":
        """The same scenes, cropped about their middle to this aspect ratio and scaled. The intrinsics follow."""
        if (height, width) == self.size:
            return self
        if min(height, width) < 1:
            raise InputError(f"a size must be positive, not {width}x{height}")
        other = copy.copy(self)
        other._open_fields = partial(_resized, self, (height, width))
        other.fields = other._open_fields()
        check_layout(other.fields, self.name)
        return other

    def shrunk(self, longest: int) -> "SceneSet":
        """With neither side of an image longer than `longest`."""
        return self.resized(*fit_inside(self.size, min(longest, max(self.size))))

    def views(self, scenes: Sequence[int], views: Sequence[int] | None = None, *, depth: bool = True) -> Views:
        """A batch of some views of some scenes, with any `depth` that they have. No other pictures are decoded."""
        names = ["image", *CAMERA_FIELDS, "depth"] if depth else ["image", *CAMERA_FIELDS]
        return Views(**self.arrays(scenes, names, views))

    def cameras(self, scenes: Sequence[int], views: Sequence[int] | None = None) -> Cameras:
        """The same, without the images."""
        valid = np.ones((len(scenes), self.num_views if views is None else len(views)), bool)
        return Cameras(size=self.size, **{"valid": valid} | self.arrays(scenes, CAMERA_FIELDS, views))

    def valid_views(self, scene: int) -> np.ndarray:
        if "valid" not in self.fields:
            return np.arange(self.num_views)
        return np.flatnonzero(self._read("valid", self._rows[scene]))

    def arrays(
        self, scenes: Sequence[int], names: Iterable[str] | None = None, views: Sequence[int] | None = None
    ) -> dict[str, np.ndarray]:
        """The stored arrays of some scenes, labels included. Of `names`, those that the set has."""
        if not scenes:
            raise InputError(f"no scene of {self.name} was chosen")
        wanted = [name for name in (self.fields if names is None else names) if name in self.fields]
        return {
            name: conform(name, np.stack([self._read_views(name, self._rows[i], views) for i in scenes]), self.name)
            for name in wanted
        }

    def batches(self) -> list[range]:
        """The scenes in order, in groups small enough to hold in memory."""
        return _runs(len(self), BATCH_PIXELS // (self.num_views * math.prod(self.size)))

    def view_batches(self) -> list[range]:
        """The same for the views of such a group. There are several only if it is one large scene."""
        return _runs(self.num_views, BATCH_PIXELS // math.prod(self.size))

    def _read_views(self, name: str, row: int, views: Sequence[int] | None) -> np.ndarray:
        field = self.fields[name]
        if not has_views(name):
            return self._read(name, row)
        if math.prod(field.shape[2:]) * (field.shape[1] if views is None else len(views)) > MAX_SCENE_VALUES:
            raise InputError(
                f"{self.name}: '{name}' has shape {field.shape}, too large to hold a scene in memory; "
                "shrink it with --size, or with resized() in Python"
            )
        if views is None:
            return self._read(name, row)
        if isinstance(field, PerView) or math.prod(field.shape[1:]) > WHOLE_VALUES:
            return np.stack([self._read(name, (row, view)) for view in views])
        return self._read(name, row)[np.asarray(views)]

    def _read(self, name: str, where: int | slice | tuple[int, int]) -> np.ndarray:
        try:
            return np.asarray(self.fields[name][where])
        except OSError as error:
            raise InputError(f"{self.name} is damaged: cannot read '{name}' ({error}); get a fresh copy") from error


def _resized(source: SceneSet, size: tuple[int, int]) -> dict[str, Field]:
    def read(name: str, scene: int, view: int) -> np.ndarray:
        return conform(name, source._read_views(name, scene, [view])[0], source.name)

    return resized_fields(source.fields, read, size)


def _runs(count: int, step: int) -> list[range]:
    return [range(start, min(start + max(1, step), count)) for start in range(0, count, max(1, step))]
