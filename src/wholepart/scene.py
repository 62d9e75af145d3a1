"""What every model makes of its views, a `Scene`, and what a scene looks like from a camera, a `Rendering`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import ClassVar, Self

import torch
from jaxtyping import Bool, Float, Float64, Int
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.images import at_most
from wholepart.sheets import MAX_ROWS, as_png, colour_labels, evenly_spaced, sheet
from wholepart.tensors import Bundle, blank, ordinary

CHUNK_PIXELS = 1 << 15  # pixels rendered at once on a CPU: few enough for the intermediate results to stay in cache
LARGE_CHUNK_PIXELS = 1 << 20  # on a GPU, and by a scene that `draws_in_tiles`


@dataclass(repr=False, eq=False)
class Rendering(Bundle):
    """V views of a scene with K objects; a batch has a leading scene axis. Colours and opacities are in [0, 1]."""

    image: Tensor
    """(V, H, W, 3)."""
    label: Tensor
    """(V, H, W), int64: 0 is the background, and k is object k - 1 in every view."""
    owner: Tensor
    """(V, H, W), int64: the label of the likeliest object, the background left out."""
    amodal: Tensor
    """(V, K, H, W): opacity of each complete object; 0 for an absent one."""
    appearance: Tensor
    """(V, K, H, W, 3): colour of each complete object. It means nothing where `amodal` is 0."""
    background: Tensor
    """(V, H, W, 3): the scene without its objects."""
    order: Tensor | None = None
    """(V, K), int64: depth rank, 0 in front and absent objects last; None if the model has no order."""
    depth: Tensor | None = None
    """(V, H, W), in world units; None if the model has no metric geometry."""

    @property
    def batch_size(self) -> int | None:
        return len(self.image) if self.image.ndim == 5 else None

    def single_objects(self, present: Tensor, *, on_background: bool = False) -> Tensor:
        """Of a batch: each complete object of the first view alone, by default on white, the nearest first.

        Takes which objects are `present`, (S, K), and gives (S, most present, H, W, 3).
        """
        alpha = self.amodal[:, 0, ..., None]
        behind = self.background[:, :1] if on_background else 1
        rank = (~present).byte() if self.order is None else self.order[:, 0]
        first = rank.argsort(dim=1, stable=True)[:, : max(1, int(present.sum(1).max()))]
        return (alpha * self.appearance[:, 0] + (1 - alpha) * behind).take_along_dim(first[..., None, None, None], 1)

    def _repr_png_(self) -> bytes:
        """For a notebook: some views of the first scenes, with their masks and objects."""
        shown = self.batched()[:MAX_ROWS]
        views = evenly_spaced(range(shown.image.shape[1]), 4)
        panels = {"image": shown.image[:, views], "masks": colour_labels(shown.label[:, views])}
        if shown.amodal.numel():
            panels["single objects"] = shown.single_objects(shown.amodal.flatten(3).any(3).any(1), on_background=True)
        return as_png(sheet(panels))


class Cause(IntEnum):
    """Why a scene does not explain its views. Saved scenes store these numbers."""

    UNKNOWN = 0
    UNFAMILIAR = 1
    DARK = 2
    BRIGHT = 3
    LENS = 4
    CAMERAS = 5
    CONVENTION = 6
    WORLD = 7


CAUSES: dict[int, str] = {
    Cause.UNKNOWN: "the cameras may be wrong, or the capture unlike those that the model knows",
    Cause.UNFAMILIAR: "a picture is unlike those that the model was trained on",
    Cause.DARK: "a picture is much darker than those that the model was trained on",
    Cause.BRIGHT: "a picture is much brighter than those that the model was trained on",
    Cause.LENS: "the intrinsics do not fit the pictures; they are fx, fy, cx and cy in pixels of these images",
    Cause.CAMERAS: "the views contradict each other: cameras may be swapped or wrong, or something has moved",
    Cause.CONVENTION: "the cameras do not face one place; poses must be camera-to-world, with OpenGL axes",
    Cause.WORLD: "its one camera may be in another world than the model's; give the scene's other cameras too",
}


@dataclass(repr=False, eq=False)
class Fit(Bundle):
    """How well a scene explains the views that it was inferred from; a batch has a leading scene axis."""

    error: Float[Tensor, "*S"]
    """The model's own measure of misfit. 0 is perfect."""
    limit: Float[Tensor, "*S"]
    """The greatest error at which the model is known to work."""
    diagnosis: Int[Tensor, "*S"] | None = None
    """A `Cause`, if the model looks for one."""

    @property
    def batch_size(self) -> int | None:
        return len(self.error) if self.error.ndim else None

    @property
    def ok(self) -> Tensor:
        """(), bool."""
        return self.error <= self.limit

    @property
    def cause(self) -> str | None:
        """Of one scene: the likely cause of its misfit, or None if it fits."""
        if self.ok:
            return None
        return CAUSES.get(Cause.UNKNOWN if self.diagnosis is None else int(self.diagnosis), CAUSES[Cause.UNKNOWN])


@dataclass(repr=False, eq=False)
class Scene(Bundle, ABC):
    """Objects that can be rendered from any camera; a batch has a leading scene axis."""

    presence: Float[Tensor, "*S K"]
    """The probability that each object exists."""
    latent: Float[Tensor, "*S K Z"]
    """Each object's code."""
    global_latent: Float[Tensor, "*S G"] | None
    """The code of the whole scene, if the model has one."""
    cameras: Cameras
    """The cameras that observed the scene; for a sampled one, those remembered from training."""
    fit: Fit | None = field(default=None, kw_only=True)
    """None for a scene that was not inferred from views."""
    full: Bool[Tensor, "*S"] | None = field(default=None, kw_only=True)
    """Whether the model used every slot, so that objects may be missing. None if it has no limit of slots."""

    is_flat: ClassVar[bool] = False
    """Whether it is one picture's layers, which look the same from every camera."""
    draws_in_tiles: ClassVar[bool] = False
    """Whether `_draw` divides its work itself. If not, it is given few pixels, and one camera for each scene."""

    @property
    def batch_size(self) -> int | None:
        return len(self.presence) if self.presence.ndim == 2 else None

    @property
    def present(self) -> Tensor:
        """(K,), bool."""
        return self.presence > 0.5

    @property
    def count(self) -> Tensor:
        """The number of objects."""
        return self.present.sum(-1)

    def recoded(self, latent: Tensor) -> "Scene":
        """The same scene, with its objects decoded from other latents."""
        raise InputError("this model's objects cannot be decoded from other latents")

    def placed(self, to_model: Float64[Tensor, "*S 4 4"], cameras: Cameras) -> Self:
        """The same scene in the world of `cameras`, from which the similarity `to_model` leads to its present one."""
        raise NotImplementedError(f"a {type(self).__name__} cannot be moved to another world")

    def render(self, cameras: Cameras | None = None, *, layers: bool = True) -> Rendering:
        """The scene from `cameras`, by default its own. One scene's cameras serve a whole batch.

        It follows the caller's grad mode: gradients reach whatever in the scene or the cameras requires them. Without
        `layers`, `amodal` and `appearance` hold no objects, which saves memory and time.
        """
        cameras = self._checked(self.cameras if cameras is None else cameras)
        scenes = self.batched()
        draw = type(self)._draw if layers else type(self)._draw_without_layers
        # A frozen scene gives a frozen rendering, even where a decoder with trainable weights draws it.
        is_frozen = not (torch.is_grad_enabled() and (self.requires_grad or cameras.requires_grad))
        with torch.inference_mode(is_frozen):
            chunks = scenes._in_chunks(cameras)
            rendering = _joined((draw(*chunk) for chunk in chunks), len(scenes) * cameras.num_views)
        shape = (cameras.num_views,) if self.batch_size is None else (len(scenes), cameras.num_views)
        return rendering.map(lambda tensor: ordinary(tensor).unflatten(0, shape))

    @classmethod
    @torch.no_grad()
    def images(cls, variants: Sequence[Self], cameras: Cameras) -> list[Tensor]:
        """Only the `image` of each of several scenes or batches, without gradients.

        This may be much faster than `render`, above all for scenes that differ only in their objects.
        """
        return [scene.render(cameras, layers=False).image for scene in variants]

    def _repr_png_(self) -> bytes:
        scenes = self.batched()[:8]
        size = scenes.cameras.size or (64, 64)
        views = range(scenes.cameras.num_views)[:4]
        return scenes.render(scenes.cameras.select(views).resized(*at_most(size, 192)))._repr_png_()

    def _checked(self, cameras: Cameras) -> Cameras:
        """The cameras as a batch like the scenes', on their device and with a size."""
        if not isinstance(cameras, Cameras):
            raise InputError(f"render takes Cameras, such as views.cameras, not {type(cameras).__name__}")
        if cameras.batch_size not in (None, self.batch_size):
            raise InputError(f"the cameras of {cameras.batch_size} scenes cannot render {self.batch_size or 'one'}")
        cameras = cameras.to(self.presence.device).batched().map(lambda t: t.expand(self.batch_size or 1, *t.shape[1:]))
        cameras.size = cameras.size or self.cameras.size or (1, 1)
        return cameras

    def _in_chunks(self, cameras: Cameras) -> Iterator[tuple[Self, Cameras]]:
        """A batch and its cameras, a few at a time. Each view counts as a scene, unless a chunk holds a scene's all."""
        assert cameras.size is not None
        is_roomy = self.draws_in_tiles or self.presence.device.type != "cpu"
        chunk = max(1, (LARGE_CHUNK_PIXELS if is_roomy else CHUNK_PIXELS) // math.prod(cameras.size))
        views = cameras.num_views if self.draws_in_tiles and cameras.num_views <= chunk else 1
        if views == cameras.num_views and len(self) * views <= chunk:
            yield self, cameras
            return
        rows = cameras.map(lambda tensor: tensor.reshape(-1, views, *tensor.shape[2:]))
        scene_of_row = torch.arange(len(rows), device=self.presence.device) // (cameras.num_views // views)
        for start in range(0, len(rows), chunk // views):
            some = slice(start, start + chunk // views)
            yield self[scene_of_row[some]], rows[some]

    @abstractmethod
    def _draw(self, cameras: Cameras) -> Rendering:
        """Renders a batch of scenes from a batch of cameras, which have a size."""

    def _draw_without_layers(self, cameras: Cameras) -> Rendering:
        """A scene that can skip computing the layers overrides this."""
        rendering = self._draw(cameras)
        return replace(rendering, amodal=rendering.amodal[:, :, :0], appearance=rendering.appearance[:, :, :0])


def _joined(chunks: Iterator[Rendering], views: int) -> Rendering:
    """Batches with so many views in all, as one row of views. Only one of them is held at a time."""
    fields: dict[str, Tensor] = {}
    start = 0
    for chunk in chunks:
        row = chunk.map(lambda tensor: tensor.flatten(0, 1))
        if len(row.image) == views:
            return row.map(Tensor.contiguous)
        for name, part in row.tensors().items():
            if name not in fields:
                fields[name] = blank((views, *part.shape[1:]), part.dtype, part.device)
            fields[name][start : start + len(part)] = part
        start += len(row.image)
    return Rendering(**fields)
