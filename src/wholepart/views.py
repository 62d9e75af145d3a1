"""Images of a scene with their cameras: all that a model ever sees."""

import copy
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data._utils.collate import default_collate_fn_map

from wholepart.cameras import Cameras, view_indices
from wholepart.errors import InputError
from wholepart.images import inpainted
from wholepart.poses import Convention
from wholepart.tensors import Array, Bundle, as_tensor, first_place


class Views(Bundle):
    """V views of one scene, or a batch of S such scenes. Takes NumPy arrays or tensors.

    Args:
        image: (V, H, W, 3) or (S, V, H, W, 3) in sRGB, as uint8 or as floats in [0, 1]; (H, W, 3) is one view.
            It is kept as float32 in [0, 1].
        pose, intrinsics, viewpoint, valid, K, convention: as in `Cameras`.
        depth: (V, H, W) or (S, V, H, W), along the camera's axis and in the poses' units. 0 or NaN is unknown, and is
            kept as 0. A single view with depth needs no pose: the camera's own frame is then the world.
        ignore: (V, H, W) or (S, V, H, W), true at pixels that do not show the scene, such as a passing hand or padding.
    """

    all_cameras: Cameras | None = None
    """If these views were chosen from more: the cameras of them all, which tell a model what world they are in."""

    def __init__(
        self,
        image: Array,
        pose: Array | None = None,
        intrinsics: Array | None = None,
        viewpoint: Array | None = None,
        valid: Array | None = None,
        depth: Array | None = None,
        ignore: Array | None = None,
        *,
        K: Array | None = None,
        convention: Convention = "opengl",
    ) -> None:
        image = as_tensor("image", image)
        if image.ndim not in (3, 4, 5) or image.shape[-1] != 3 or not image.numel():
            raise InputError(f"image has shape {tuple(image.shape)}; expected (V, H, W, 3) or (S, V, H, W, 3)")
        if image.ndim == 3:
            image = image[None]
        leading = image.shape[:-3]
        valid = torch.ones(leading, dtype=torch.bool) if valid is None else as_tensor("valid", valid, torch.bool)
        if valid.shape != leading:
            raise InputError(f"valid has shape {tuple(valid.shape)}; expected {tuple(leading)}")
        valid = valid.to(image.device)
        has_lens = intrinsics is not None or K is not None
        if depth is not None and pose is None and has_lens and leading[-1] == 1:
            pose = torch.eye(4).expand(*leading, 4, 4)

        self.image = _unit_range(image, valid)
        self.depth = None if depth is None else _known_depth(_registered("depth", depth, image), valid)
        self.ignore = None if ignore is None else _registered("ignore", ignore, image).bool()
        self.cameras = Cameras(pose, intrinsics, viewpoint, self.size, valid, K=K, convention=convention)

    @property
    def valid(self) -> Tensor:
        return self.cameras.valid

    @property
    def batch_size(self) -> int | None:
        return self.cameras.batch_size

    @property
    def num_views(self) -> int:
        return self.cameras.num_views

    @property
    def size(self) -> tuple[int, int]:
        """(height, width)."""
        return self.image.shape[-3], self.image.shape[-2]

    @property
    def layout(self) -> dict[str, tuple[int, ...]]:
        """The shape in one view of each field that all the scenes of a batch must share."""
        shared = {"image": self.image} | self.cameras.tensors()
        return {name: tuple(tensor.shape[self.valid.ndim :]) for name, tensor in shared.items()}

    def select(self, views: Iterable[int]) -> Self:
        """The given views of every scene, in that order."""
        index = torch.tensor(view_indices(views, self.num_views), device=self.image.device)
        chosen = copy.copy(self)
        chosen.all_cameras = None
        chosen = chosen.map(lambda tensor: tensor.index_select(self.valid.ndim - 1, index))
        chosen.all_cameras = self.all_cameras or self.cameras
        return chosen

    def filled(self) -> Self:
        """With the pixels to `ignore` painted over from their surroundings, so that what they showed has no effect."""
        if self.ignore is None or not self.ignore.any():
            return self
        has_holes = self.ignore.flatten(-2).any(-1)
        is_kept = ~self.ignore[has_holes][:, None]  # (N, 1, H, W)
        image = self.image[has_holes].movedim(-1, 1)
        other = copy.copy(self)
        other.image = self.image.clone()
        other.image[has_holes] = inpainted(image * is_kept, is_kept.float()).movedim(1, -1).clamp(0, 1)
        return other

    def fields(self) -> dict[str, Tensor]:
        """The tensors that are present, under the constructor's and the scene file's names."""
        return self.tensors() | self.cameras.tensors()

    @staticmethod
    def stack(scenes: Sequence["Views"]) -> "Views":
        """A batch of single scenes. Those with fewer views are padded, and those without depth have it unknown."""
        for scene in scenes:
            if scene.batch_size is not None:
                raise InputError("only single scenes can be stacked, but one of these Views is already a batch")
            if scene.layout != scenes[0].layout:
                raise InputError(
                    f"scenes must share an image size and fields, not {scenes[0].layout} and {scene.layout}"
                )
        batch = scenes[0].map(lambda tensor: tensor)  # A copy, whose parts need no second check.
        batch.image = _padded([scene.image for scene in scenes])
        batch.cameras = _stacked([scene.cameras for scene in scenes])
        every = [scene.all_cameras or scene.cameras for scene in scenes]
        is_alike = all(cameras.tensors().keys() == every[0].tensors().keys() for cameras in every)
        batch.all_cameras = _stacked(every) if is_alike and any(scene.all_cameras for scene in scenes) else None
        for name in ("depth", "ignore"):
            if any(getattr(scene, name) is not None for scene in scenes):
                setattr(batch, name, _padded([_map_or_blank(scene, name) for scene in scenes]))
        return batch


def _stacked(scenes: Sequence[Cameras]) -> Cameras:
    batch = copy.copy(scenes[0])
    for name in batch.tensors():
        setattr(batch, name, _padded([getattr(cameras, name) for cameras in scenes]))
    return batch


def _padded(tensors: Sequence[Tensor]) -> Tensor:
    """Stacked in the widest of their types, so that one scene far from the origin keeps its poses exact."""
    widest = reduce(torch.promote_types, (tensor.dtype for tensor in tensors))
    return pad_sequence([tensor.to(widest) for tensor in tensors], batch_first=True)


def _map_or_blank(scene: Views, name: str) -> Tensor:
    values = getattr(scene, name)
    return scene.valid.new_zeros(scene.image.shape[:-1]) if values is None else values


def _registered(name: str, array: Array, image: Tensor) -> Tensor:
    """A value for each pixel of `image`. That of a single view may lack the view axis."""
    values = as_tensor(name, array).to(image.device)
    expected = tuple(image.shape[:-1])
    if (1, *values.shape) == expected and values.ndim == 2:
        return values[None]
    if values.shape != expected:
        raise InputError(f"{name} has shape {tuple(values.shape)}; expected {expected}, registered to the image")
    return values


def _unit_range(image: Tensor, valid: Tensor) -> Tensor:
    if not valid.all():
        image = image.masked_fill(~valid[..., None, None, None], 0)
    if image.dtype == torch.uint8:
        return image.float().div_(255)
    if not image.is_floating_point():
        raise InputError(f"image has type {image.dtype}; expected uint8, or floats in [0, 1]")
    inside = ((image >= -1e-3) & (image <= 1 + 1e-3)).flatten(-3).all(-1)
    if not inside.all():
        raise InputError(f"image of {first_place(~inside)} is NaN or outside [0, 1]; pass uint8, or divide by 255")
    return image.float()


def _known_depth(depth: Tensor, valid: Tensor) -> Tensor:
    """Sensors also write infinity where nothing came back."""
    depth = depth.float().nan_to_num(0, 0, 0) * valid[..., None, None]
    if (is_negative := (depth < 0).flatten(-2).float().mean(-1) > 0.5).any():
        raise InputError(f"depth of {first_place(is_negative)} is negative; it is the distance in front of the camera")
    return depth.clamp(min=0)


# PyTorch's documented hook, so that a plain DataLoader batches Views.
default_collate_fn_map[Views] = lambda batch, collate_fn_map=None: Views.stack(batch)
