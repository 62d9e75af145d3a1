"""What every model makes of its views, a `Scene`, and what a scene looks like from a camera, a `Rendering`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.parts.layers import fit_inside
from wholepart.tensors import Bundle

CHUNK_PIXELS = 1 << 15  # pixels rendered at once on a CPU: few enough for the intermediate results to stay in cache
GPU_CHUNK_PIXELS = 1 << 20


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
    """(V, K, H, W, 3): colour of each complete object."""
    background: Tensor
    """(V, H, W, 3): the scene without its objects."""
    order: Tensor | None = None
    """(V, K), int64: depth rank, 0 in front and absent objects last; None if the model has no order."""
    depth: Tensor | None = None
    """(V, H, W), in world units; None if the model has no metric geometry."""

    @property
    def batch_size(self) -> int | None:
        return len(self.image) if self.image.ndim == 5 else None

    def _repr_png_(self) -> bytes:
        from wholepart.evaluation.pictures import rendering_png  # only a notebook calls this

        return rendering_png(self)


@dataclass(repr=False, eq=False)
class Scene(Bundle, ABC):
    """Objects that can be rendered from any camera; a batch has a leading scene axis."""

    presence: Tensor
    """(K,): the probability that each object exists."""
    latent: Tensor
    """(K, Z): each object's code."""
    global_latent: Tensor | None
    """(G,): the code of the whole scene, if the model has one."""
    cameras: Cameras
    """The cameras that observed the scene; for an invented one, those remembered from training."""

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

    def render(self, cameras: Cameras | None = None) -> Rendering:
        """The scene from `cameras`, by default its own. One scene's cameras serve a whole batch."""
        if cameras is None:
            cameras = self.cameras
        if not isinstance(cameras, Cameras):
            raise InputError(f"render takes Cameras, such as views.cameras, not {type(cameras).__name__}")
        if cameras.batch_size not in (None, self.batch_size):
            raise InputError(f"the cameras of {cameras.batch_size} scenes cannot render {self.batch_size or 'one'}")
        scenes, views, device = self.batched(), cameras.num_views, self.presence.device
        cameras = cameras.to(device).batched().map(lambda t: t.expand(len(scenes), *t.shape[1:]))
        height, width = cameras.size or self.cameras.size or (1, 1)

        # Every pair of a scene and a camera is rendered as a scene with one view, a few pairs at a time.
        cameras = cameras.map(lambda t: t.flatten(0, 1)[:, None])
        cameras.size = height, width
        chunk = max(1, (CHUNK_PIXELS if device.type == "cpu" else GPU_CHUNK_PIXELS) // (height * width))
        whole: dict[str, Tensor] = {}
        owners = torch.arange(len(cameras), device=device) // views
        for start in range(0, len(cameras), chunk):
            pairs = slice(start, start + chunk)
            with torch.inference_mode():
                drawn = scenes[owners[pairs]]._draw(cameras[pairs])
            for name, part in vars(drawn).items():
                if part is not None:
                    if name not in whole:
                        whole[name] = torch.empty(len(cameras), *part.shape[2:], dtype=part.dtype, device=device)
                    whole[name][pairs] = part[:, 0]
        shape = (views,) if self.batch_size is None else (len(scenes), views)
        return Rendering(**{name: tensor.unflatten(0, shape) for name, tensor in whole.items()})

    def _repr_png_(self) -> bytes:
        scenes = self.batched()[:8]
        size, views = scenes.cameras.size or (64, 64), range(scenes.cameras.num_views)[:4]
        return scenes.render(scenes.cameras.select(views).resized(*fit_inside(size, min(max(size), 192))))._repr_png_()

    @abstractmethod
    def _draw(self, cameras: Cameras) -> Rendering:
        """Renders a batch of scenes from a batch of cameras, which have a size."""
