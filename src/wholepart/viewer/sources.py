"""Where the viewer's scenes come from. A source is a value, so that an edited scene can be found again by it."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from jaxtyping import UInt8
from numpy import ndarray
from PIL import UnidentifiedImageError

from wholepart.data.readers.files import FORMATS, load
from wholepart.data.readers.folder import own_name
from wholepart.data.scene_set import SceneSet
from wholepart.errors import InputError, MisfitWarning, SlotsFullWarning
from wholepart.evaluation.predict import read_observed
from wholepart.exporters.reopening import reopen
from wholepart.images import at_most, resize
from wholepart.models.base import Model
from wholepart.models.slots.scene import SlotScene
from wholepart.runs.weights import best_device
from wholepart.scene import Scene
from wholepart.viewer.morphing import between
from wholepart.viewer.study import Original
from wholepart.views import Views

UPLOAD_SIDE = 512
THUMBNAIL_SIDE = 192


class Source(ABC):
    @property
    @abstractmethod
    def title(self) -> str:
        """What the page calls it."""

    @abstractmethod
    def open(self, model: Model | None) -> Original:
        """Only a saved scene needs no model."""


@dataclass(frozen=True)
class DataScene(Source):
    data: SceneSet
    number: int
    observed: tuple[int, ...]

    @property
    def title(self) -> str:
        views = "all views" if len(self.observed) == self.data.num_views else f"views {str(self.observed).strip('(,)')}"
        return f"scene {self.number}, {views}"

    def open(self, model: Model | None) -> Original:
        assert model is not None
        photos = self.data.subset([self.number])
        seen = self._seen(model)
        scene, sample = _inferred(model, seen)
        return Original(
            scene,
            "inferred",
            model=model,
            name=photos.scene_name(0) or f"scene-{self.number:04}",
            thumbnails=_thumbnails(seen),
            photos=photos if model.gives_3d else None,
            metres_per_unit=photos.metres_per_unit,
            # A calibration holds for the sampler's samples. Without one the photos are read again, since those of a
            # large capture would fill the memory if they were kept.
            sample_posterior=sample if model.calibration else lambda seed: _sampled(model, self._seen(model), seed),
        )

    def _seen(self, model: Model) -> Views:
        return read_observed(model, self.data, [self.number], list(self.observed))[0]


@dataclass(frozen=True)
class Upload(Source):
    name: str
    content: bytes = field(repr=False)

    @property
    def title(self) -> str:
        return self.name

    def open(self, model: Model | None) -> Original:
        assert model is not None
        try:
            picture = load(BytesIO(self.content), name=self.name)
        except InputError as error:
            if isinstance(error.__cause__, UnidentifiedImageError):
                raise InputError(f"Not a picture: {self.name}. The formats are {', '.join(FORMATS)}.") from error
            raise
        picture.thumbnail((UPLOAD_SIDE, UPLOAD_SIDE))
        seen = Views(np.asarray(picture))
        scene, sample = _inferred(model, seen)
        return Original(scene, "inferred", model=model, thumbnails=_thumbnails(seen), sample_posterior=sample)


@dataclass(frozen=True)
class SampledScene(Source):
    seed: int
    towards_next: float = 0.0

    @property
    def title(self) -> str:
        return f"seed {self.seed + self.towards_next:.12g}"

    def open(self, model: Model | None) -> Original:
        assert model is not None
        whole, share = divmod(self.towards_next, 1)
        seed = self.seed + int(whole)
        scene = model.sample(1, seed=seed)[0]
        if share:
            scene = between(scene, model.sample(1, seed=seed + 1)[0], share)
        return Original(scene, "sampled", model=model, name=f"seed-{seed}")


@dataclass(frozen=True)
class SavedScene(Source):
    folder: Path
    """One scene's export."""

    @property
    def title(self) -> str:
        return own_name(self.folder)

    def open(self, model: Model | None) -> Original:
        saved = reopen(self.folder, best_device())
        original = Original(
            saved.scene, "as exported", name=self.title, view_names=saved.names, metres_per_unit=saved.metres_per_unit
        )
        if saved.photos is None:
            note = "Its photos were not found as they were, so a new export's masks are for its own cameras."
            return replace(original, note=note)
        seen = saved.photos.shrunk(THUMBNAIL_SIDE).views([0], saved.observed, depth=False)[0]
        return replace(original, photos=saved.photos, thumbnails=_thumbnails(seen))


def _inferred(model: Model, seen: Views) -> tuple[Scene, Callable[[int], Scene]]:
    with warnings.catch_warnings():
        for category in (SlotsFullWarning, MisfitWarning):  # The page says both itself.
            warnings.simplefilter("ignore", category)
        scene, sample = model.infer_with_sampler(seen)
    return _as_shown(scene), lambda seed: _as_shown(sample(seed))


def _sampled(model: Model, seen: Views, seed: int) -> Scene:
    return _as_shown(model.infer(seen, seed=seed))


def _as_shown(scene: Scene) -> Scene:
    """Without a frame of its own, a scene is looked at from cameras like the training ones."""
    return scene.in_training_world() if isinstance(scene, SlotScene) else scene


def _thumbnails(seen: Views) -> UInt8[ndarray, "V H W 3"]:
    images = seen.image[seen.valid].movedim(-1, 1)
    size = images.shape[2], images.shape[3]
    small = resize(images, at_most(size, THUMBNAIL_SIDE))
    return (255 * small.movedim(1, -1).clamp(0, 1)).round().to(torch.uint8).numpy()
