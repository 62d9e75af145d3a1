"""The views that an export has masks for, whether they come from files, from arrays, or are only cameras."""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import abspath
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, UInt8
from numpy import ndarray
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.data.provenance import Provenance, distinct_file_names
from wholepart.data.scene_set import SceneSet
from wholepart.data.window import Size, Window
from wholepart.errors import InputError
from wholepart.geometry.checks import checked_pinholes
from wholepart.images import resize
from wholepart.views import Views

PhotoSource = SceneSet | Views | Cameras


@dataclass(frozen=True)
class Photos:
    source: PhotoSource
    cameras: Cameras
    names: dict[int, str]
    """Of each view that is not padding. They can name files."""

    @staticmethod
    def of(source: PhotoSource, names: Sequence[str] | None = None) -> "Photos":
        if not isinstance(source, PhotoSource):
            raise InputError(f"photos are Views, Cameras or what read() returns, not {type(source).__name__}")
        if isinstance(source, SceneSet):
            if len(source) != 1:
                raise InputError(f"the photos are of {len(source)} scenes; pick one, as in data.subset([0])")
            # A single view with depth may have no pose, and then `Views` supplies one.
            cameras = (source.cameras([0]) if "pose" in source.fields else source.views([0]).cameras)[0]
            names = source.view_names(0) if names is None else names
        else:
            cameras = (source.cameras if isinstance(source, Views) else source).to("cpu")
        if cameras.batch_size is not None:
            raise InputError("the photos are of a batch of scenes; pick one, as in views[0]")
        checked_pinholes(cameras)

        names = [""] * cameras.num_views if names is None else names
        if isinstance(names, str) or len(names) != cameras.num_views:
            raise InputError(f"there are {cameras.num_views} views, so names must list as many")
        distinct = distinct_file_names([str(name) or f"view-{view:04}" for view, name in enumerate(names)])
        return Photos(source, cameras, {view: distinct[view] for view in cameras.valid.nonzero()[:, 0].tolist()})

    @property
    def size(self) -> Size:
        assert self.cameras.size is not None
        return self.cameras.size

    @property
    def origin(self) -> dict[str, Any] | None:
        """What a reader takes to find these photos again, from any folder, and their scene's number there."""
        if not isinstance(self.source, SceneSet):
            return None
        name = self.source.name
        origin = {"data": abspath(name) if self.source.source_paths() else name, "scene": self.source.source_number(0)}
        rgbd = self.source.rgbd(0)
        return origin if rgbd is None else origin | {"rgbd": rgbd}

    def images(self, views: list[int], size: Size) -> Float[Tensor, "V H W 3"] | None:
        """None if there are only cameras."""
        if isinstance(self.source, Cameras):
            return None
        if isinstance(self.source, SceneSet):
            return torch.from_numpy(self.source.resized(*size).arrays([0], ["image"], views)["image"][0]) / 255
        return resize(self.source.image[views].detach().cpu().movedim(-1, 1), size).movedim(1, -1)

    def as_stored(self, view: int, label: UInt8[ndarray, "h w"]) -> UInt8[ndarray, "H W"]:
        """A view's labels, of any resolution, on the pixels of its photo."""
        if isinstance(self.source, SceneSet):
            return self.source.to_photo(0, view, label)
        whole = Window(Window.whole(self.size).box, (label.shape[0], label.shape[1]))
        return np.asarray(Provenance().to_photo(0, view, label, whole, self.size))
