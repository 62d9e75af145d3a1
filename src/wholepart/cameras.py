"""Where views are taken from: poses with intrinsics, viewpoint vectors, or both.

A pose maps camera to world, with OpenGL axes (right, up, back). Intrinsics are (fx, fy, cx, cy) in pixels, and the
first pixel's centre is (0.5, 0.5).
"""

from collections.abc import Iterable
from numbers import Integral
from typing import Literal, Self

import torch
from torch import Tensor

from wholepart.errors import InputError
from wholepart.tensors import Array, Bundle, as_tensor, first_place

ViewpointRule = Literal["ring", "free"]
MAX_PIXELS = (1 << 29) // 3  # of one view: 178 megapixels


def view_indices(views: Iterable[int], count: int) -> list[int]:
    """`views` as a list, checked against the number of views that there are."""
    indices = views.tolist() if isinstance(views, Tensor) else list(views)
    if not indices:
        raise InputError("no view was chosen; give at least one index")
    for index in indices:
        if isinstance(index, bool) or not isinstance(index, Integral):
            raise InputError(f"view indices must be whole numbers, not {index!r}")
        if not 0 <= int(index) < count:
            raise InputError(f"view {index} is out of range: there are {count} views, numbered 0 to {count - 1}")
    if len(set(indices)) < len(indices):
        raise InputError(f"a view is listed twice in {indices}; list each once")
    return [int(index) for index in indices]


class Cameras(Bundle):
    """The cameras of V views, or of S scenes of V views each.

    Args:
        pose: (V, 4, 4) or (S, V, 4, 4).
        intrinsics: (V, 4) or (S, V, 4); one row of 4 serves every view.
        viewpoint: (V, D) or (S, V, D), the papers' viewpoint vectors.
        size: (height, width) of the images; by default the size that the model was trained on.
        valid: (V,) or (S, V); false marks padding, whose values are ignored.
    """

    def __init__(
        self,
        pose: Array | None = None,
        intrinsics: Array | None = None,
        viewpoint: Array | None = None,
        size: tuple[int, int] | None = None,
        valid: Array | None = None,
    ) -> None:
        given = {"pose": pose, "intrinsics": intrinsics, "viewpoint": viewpoint}
        fields = {name: as_tensor(name, array, torch.float32) for name, array in given.items() if array is not None}
        if valid is not None:
            valid = as_tensor("valid", valid, torch.bool)
        elif "pose" in fields:
            valid = fields["pose"].new_ones(fields["pose"].shape[:-2], dtype=torch.bool)
        elif "viewpoint" in fields:
            valid = fields["viewpoint"].new_ones(fields["viewpoint"].shape[:-1], dtype=torch.bool)
        else:
            raise InputError("Cameras need a pose or a viewpoint vector for each view")
        if valid.ndim not in (1, 2) or not valid.numel():
            raise InputError(
                "Cameras need a view axis: pose is (V, 4, 4) and viewpoint (V, D), or (S, V, ...) for S scenes"
            )
        if size is not None and (len(size) != 2 or min(size) < 1):
            raise InputError(f"size must be a positive (height, width), not {size}")
        if size is not None and size[0] * size[1] > MAX_PIXELS:
            raise InputError(f"a view of {size[1]}x{size[0]} is past the limit of {MAX_PIXELS:,} pixels")
        fields = {name: _checked(name, tensor.to(valid.device), valid) for name, tensor in fields.items()}
        self.pose, self.intrinsics, self.viewpoint = (fields.get(name) for name in given)
        self.valid = valid
        self.size = None if size is None else (int(size[0]), int(size[1]))

    @property
    def batch_size(self) -> int | None:
        return len(self.valid) if self.valid.ndim == 2 else None

    @property
    def num_views(self) -> int:
        return self.valid.shape[-1]

    def select(self, views: Iterable[int]) -> Self:
        """The cameras of the given views, in that order."""
        index = torch.tensor(view_indices(views, self.num_views), device=self.valid.device)
        return self.map(lambda tensor: tensor.index_select(self.valid.ndim - 1, index))

    def resized(self, height: int, width: int) -> "Cameras":
        """The same cameras, for images of another size."""
        intrinsics = self.intrinsics
        if intrinsics is not None and self.size is not None:
            intrinsics = intrinsics * intrinsics.new_tensor([width / self.size[1], height / self.size[0]] * 2)
        return Cameras(self.pose, intrinsics, self.viewpoint, (height, width), self.valid)


def _checked(name: str, tensor: Tensor, valid: Tensor) -> Tensor:
    """One field of `Cameras`, with its shape and values checked, and harmless values in its padding."""
    tail = {"pose": (4, 4), "intrinsics": (4,), "viewpoint": tuple(tensor.shape[-1:])}[name]
    expected = (*valid.shape, *tail)
    if name == "intrinsics" and tensor.shape == tail:
        tensor = tensor.expand(expected)
    if tensor.shape != expected or not tensor.numel():
        raise InputError(f"{name} has shape {tuple(tensor.shape)}; expected {expected}")
    if not valid.all():
        filler = torch.eye(4, device=tensor.device) if name == "pose" else tensor.new_ones(tail)
        tensor = torch.where(valid.view(*valid.shape, *[1] * len(tail)), tensor, filler)
    if not tensor.isfinite().all():
        place = first_place(~tensor.isfinite().flatten(valid.ndim).all(-1))
        raise InputError(f"{name} of {place} is NaN or infinite; fix it, or mark the view false in 'valid'")
    return tensor


def viewpoints(pose: Tensor, rule: ViewpointRule) -> Tensor:
    """Viewpoint vectors from poses: MulMON's 3 numbers for a ring, else GQN's 7."""
    position = pose[..., :3, 3]
    if rule == "ring":
        azimuth = torch.atan2(position[..., 1], position[..., 0])
        return torch.stack([azimuth.cos() - 1, azimuth.sin(), torch.zeros_like(azimuth)], -1)
    x, y, z = torch.nn.functional.normalize(-pose[..., :3, 2], dim=-1).unbind(-1)
    yaw, pitch = torch.atan2(-y, x), z.clamp(-1, 1).asin()
    return torch.cat([position, torch.stack([yaw.sin(), yaw.cos(), pitch.sin(), pitch.cos()], -1)], -1)


def is_ring(pose: Tensor) -> bool:
    """Whether the (N, 4, 4) poses are one camera turned about the world's z axis, so that azimuth says it all."""
    azimuth = torch.atan2(pose[:, 1, 3], pose[:, 0, 3])[:, None]
    x, y, z = pose[:, :3].unbind(1)
    unturned = torch.stack([azimuth.cos() * x + azimuth.sin() * y, azimuth.cos() * y - azimuth.sin() * x, z], 1)
    spread = (unturned - unturned[0]).abs().amax((0, 1))
    return bool(spread[:3].max() < 0.01 and spread[3] < 0.01 * unturned[0, 0, 3])
