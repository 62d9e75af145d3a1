"""A Dataset of `Views` over the fields of a scene file, wherever they are stored."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from wholepart.cameras import Cameras, view_indices
from wholepart.data.camera_survey import survey_cameras, without_scale
from wholepart.data.layout import CAMERA_FIELDS, MAX_SCENE_VALUES, Field, PerView, check_layout, conform, has_views
from wholepart.data.provenance import Provenance
from wholepart.data.resizing import resized_fields
from wholepart.data.window import Window, is_same_aspect
from wholepart.errors import InputError, amount
from wholepart.images import at_most
from wholepart.tensors import Array, as_tensor
from wholepart.views import Views

NAMED_SET = "a named set"
BATCH_PIXELS = 1 << 19
LEAST_VIEW_PIXELS = 48 * 48  # A model enlarges a smaller view, so a batch counts it as this large.
WHOLE_VALUES = 1 << 20  # A smaller field of a scene is read whole, even for one of its views.


class SceneSet(Dataset[Views]):
    """Scenes that are read when asked for. An index gives `Views`, which carry no labels; a slice gives a batch."""

    def __init__(
        self,
        name: str,
        open_fields: Callable[[], Mapping[str, Field]],
        kind: str = NAMED_SET,
        provenance: Provenance | None = None,
    ) -> None:
        """`kind` says what the source was taken for. `open_fields` must survive pickling; its result need not."""
        self.name = name
        self.kind = kind
        self._open_fields = open_fields
        self._provenance = provenance or Provenance()
        check_layout(self.fields, name)
        self._rows: Sequence[int] = range(self.fields["image"].shape[0])
        self._source_size = self.size
        self._window = Window.whole(self.size)  # The part of the source's views that this set shows.
        self._survey = survey_cameras(self.fields, self._read, lambda row: self._provenance.origin(row) or name)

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

    @property
    def metres_per_unit(self) -> float | None:
        """The length of one unit of the poses and depths, where the source states it."""
        return self._provenance.metres_per_unit

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int | slice) -> Views:
        scenes = range(len(self))[index]
        return self.views([scenes])[0] if isinstance(scenes, int) else self.views(scenes)

    def __iter__(self) -> Iterator[Views]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        contents = f"{amount(len(self), 'scene')} of {amount(self.num_views, 'view')}"
        return f"SceneSet({self.name!r}: {contents}, {self.size[1]}x{self.size[0]})"

    def __getstate__(self) -> dict[str, Any]:
        """Open files stay behind, so that a DataLoader's workers can be sent a set."""
        return {name: value for name, value in vars(self).items() if name != "fields"}

    def source_number(self, scene: int) -> int:
        """A scene's number in the source, before any `subset`."""
        return self._rows[scene]

    def scene_name(self, scene: int) -> str | None:
        """What the source calls a scene. It can name a file, and no other scene of the source has it."""
        return self._provenance.scene_name(self._rows[scene])

    def view_names(self, scene: int) -> list[str] | None:
        """Each view's name, as a rule its photo's without the suffix. They all differ; padding has the name ''."""
        names = self._provenance.view_names(self._rows[scene])
        return None if names is None else names + [""] * (self.num_views - len(names))

    def rgbd(self, scene: int) -> dict[str, Any] | None:
        """Of an RGB-D pair, fit for JSON: what `read_rgbd` took beside the photo, and the photo's `sha256`."""
        return self._provenance.rgbd(self._rows[scene])

    def source_paths(self) -> list[Path]:
        """Every file that the source is read from, those of scenes that `subset` left out included."""
        return self._provenance.paths()

    def to_photo(self, scene: int, view: int, label: Array) -> np.ndarray:
        """A map (H, W) of a view, such as its labels, on the pixels of the view's photo as its file stores them.

        This undoes resizing, padding, undistortion and EXIF rotation. Values are never mixed, and what the view does
        not show is 0. The map may be a scaled copy of the view.
        """
        view_indices([view], self.num_views)
        if view not in self.valid_views(scene):
            raise InputError(f"view {view} of scene {scene} is padding, so it has no photo")
        values = as_tensor("label", label).detach().cpu().numpy()
        if values.ndim != 2 or not values.size or not is_same_aspect(values.shape, self.size):
            raise InputError(f"label has shape {values.shape}; expected {self.size}, as the view has")
        window = Window(self._window.box, (values.shape[0], values.shape[1]))
        return self._provenance.to_photo(self._rows[scene], view, values, window, self._source_size)

    def subset(self, scenes: Iterable[int]) -> "SceneSet":
        """Some of the scenes, such as a validation part."""
        part = copy.copy(self)
        part.fields = self.fields
        part._rows = [self._rows[i] for i in scenes]
        return part

    def whole(self) -> "SceneSet":
        """All the scenes of the source, those that `subset` left out included."""
        other = self.subset([])
        other._rows = range(self.fields["image"].shape[0])
        return other

    def resized(self, height: int, width: int) -> "SceneSet":
        """The same scenes, cropped about their middle to this aspect ratio and scaled. The intrinsics follow."""
        if (height, width) == self.size:
            return self
        if min(height, width) < 1:
            raise InputError(f"a size must be positive, not {width}x{height}")
        window = Window.middle(self.size, (height, width))
        other = copy.copy(self)
        other._window = self._window.then(window)
        other._open_fields = partial(_resized, self, window)
        other.fields = other._open_fields()
        check_layout(other.fields, self.name)
        return other

    def shrunk(self, longest: int) -> "SceneSet":
        """With neither side of an image longer than `longest`."""
        return self.resized(*at_most(self.size, longest))

    def views(self, scenes: Sequence[int], views: Sequence[int] | None = None, *, depth: bool = True) -> Views:
        """A batch of some views of some scenes, with any `depth` that they have. No other pictures are decoded."""
        names = ["image", *CAMERA_FIELDS, "ignore", "depth"] if depth else ["image", *CAMERA_FIELDS, "ignore"]
        arrays = self.arrays(scenes, names, views)
        batch = Views(**arrays, convention="opengl")
        self._keep_precision(batch.cameras, arrays)
        if views is not None and len(views) < self.num_views and "pose" in arrays:
            batch.all_cameras = self.cameras(scenes)
        return batch

    def cameras(self, scenes: Sequence[int], views: Sequence[int] | None = None) -> Cameras:
        """The same, without the images."""
        arrays = self.arrays(scenes, CAMERA_FIELDS, views)
        arrays.setdefault("valid", np.ones((len(scenes), self.num_views if views is None else len(views)), bool))
        cameras = Cameras(size=self.size, **arrays, convention="opengl")
        self._keep_precision(cameras, arrays)
        return cameras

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
        arrays = {}
        for name in self.fields if names is None else names:
            if name in self.fields:
                stored = np.stack([self._read_views(name, self._rows[i], views) for i in scenes])
                arrays[name] = conform(name, stored, self.name, keep_float64=self._survey.is_far)
        return arrays

    def batches(self) -> list[range]:
        """The scenes in order, in groups small enough to hold in memory."""
        return _runs(len(self), BATCH_PIXELS // (self.num_views * max(LEAST_VIEW_PIXELS, math.prod(self.size))))

    def view_batches(self) -> list[range]:
        """The same for the views of such a group. There are several only if it is one large scene."""
        return _runs(self.num_views, BATCH_PIXELS // max(LEAST_VIEW_PIXELS, math.prod(self.size)))

    @property
    def is_large(self) -> bool:
        """Whether one scene is more than a batch."""
        return self.num_views * math.prod(self.size) > BATCH_PIXELS

    def _keep_precision(self, cameras: Cameras, arrays: Mapping[str, np.ndarray]) -> None:
        """`Cameras` judges by the views that it is given whether float32 will do. The set has seen them all."""
        if self._survey.is_far and cameras.pose is not None:
            exact = torch.from_numpy(arrays["pose"])
            cameras.pose = torch.where(cameras.valid[..., None, None], exact, cameras.pose)

    def _read_views(self, name: str, row: int, views: Sequence[int] | None) -> np.ndarray:
        field = self.fields[name]
        if not has_views(name):
            return self._read(name, row)
        if math.prod(field.shape[2:]) * (field.shape[1] if views is None else len(views)) > MAX_SCENE_VALUES:
            raise InputError(
                f"{self.name}: '{name}' has shape {field.shape}, too large to hold a scene in memory; "
                "shrink it with --size, or with resized() in Python"
            )
        if name == "pose" and self._survey.has_scaled_poses:
            valid = self._read("valid", row) if "valid" in self.fields else np.ones(self.num_views, bool)
            pose = without_scale(self._read(name, row), valid)
            return pose if views is None else pose[np.asarray(views)]
        if views is None:
            return self._read(name, row)
        if isinstance(field, PerView) or math.prod(field.shape[1:]) > WHOLE_VALUES:
            return np.stack([self._read(name, (row, view)) for view in views])
        return self._read(name, row)[np.asarray(views)]

    def _read(self, name: str, where: int | slice | tuple[int, int]) -> np.ndarray:
        try:
            return np.asarray(self.fields[name][where])
        except OSError as error:
            row = where[0] if isinstance(where, tuple) else where
            part = f"'{name}'" if isinstance(row, slice) else f"'{name}' of scene {row}"
            raise InputError(f"{self.name} is damaged: cannot read {part} ({error}); get a fresh copy") from error


def _resized(source: SceneSet, window: Window) -> dict[str, Field]:
    def read(name: str, scene: int, view: int) -> np.ndarray:
        return conform(name, source._read_views(name, scene, [view])[0], source.name)

    return resized_fields(source.fields, read, window)


def _runs(count: int, step: int) -> list[range]:
    return [range(start, min(start + max(1, step), count)) for start in range(0, count, max(1, step))]
