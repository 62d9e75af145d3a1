"""Where views are taken from: poses with intrinsics, viewpoint vectors, or both.

A pose maps camera to world, with OpenGL axes (right, up, back). Intrinsics are (fx, fy, cx, cy) in pixels, and the
first pixel's centre is (0.5, 0.5).
"""

import copy
from collections.abc import Iterable
from numbers import Integral
from typing import Literal, Self

import torch
from torch import Tensor

from wholepart.errors import InputError
from wholepart.poses import Convention, intrinsics_of, needs_float64, rigid, with_opengl_axes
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
        pose: (V, 4, 4) or (S, V, 4, 4), camera to world; (4, 4) is one view. It is kept without any scale, and as
            float32, unless it is given as float64 and lies so far from the origin that float32 would move it.
        intrinsics: (V, 4) or (S, V, 4); one row of 4 serves every view.
        viewpoint: (V, D) or (S, V, D), the papers' viewpoint vectors.
        size: (height, width) of the images; by default the size that the model was trained on.
        valid: (V,) or (S, V); false marks padding, whose values are ignored.
        K: OpenCV's camera matrix, in place of `intrinsics`: (3, 3), (V, 3, 3) or (S, V, 3, 3). As in OpenCV, the
            first pixel's centre is (0, 0).
        convention: the axes of `pose`: "opengl" (right, up, back) or "opencv" (right, down, forward).
    """

    def __init__(
        self,
        pose: Array | None = None,
        intrinsics: Array | None = None,
        viewpoint: Array | None = None,
        size: tuple[int, int] | None = None,
        valid: Array | None = None,
        *,
        K: Array | None = None,
        convention: Convention = "opengl",
    ) -> None:
        if K is not None:
            if intrinsics is not None:
                raise InputError("K and intrinsics both describe the lens; give one of them")
            intrinsics = intrinsics_of(as_tensor("K", K, torch.float32))
        pose = None if pose is None else _pose_tensor(pose)
        intrinsics = None if intrinsics is None else as_tensor("intrinsics", intrinsics, torch.float32)
        viewpoint = None if viewpoint is None else as_tensor("viewpoint", viewpoint, torch.float32)
        valid = _validity(valid, pose, viewpoint)

        self.pose = None if pose is None else _canonical(_checked("pose", pose, valid), valid, convention)
        self.intrinsics = None if intrinsics is None else _checked("intrinsics", intrinsics, valid)
        self.viewpoint = None if viewpoint is None else _checked("viewpoint", viewpoint, valid)
        self.valid = valid
        self.size = None if size is None else _checked_size(size)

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
        other = copy.copy(self)
        other.size = _checked_size((height, width))
        if self.intrinsics is not None and self.size is not None:
            factors = self.intrinsics.new_tensor([width / self.size[1], height / self.size[0]] * 2)
            other.intrinsics = self.intrinsics * factors
        return other


def _pose_tensor(pose: Array) -> Tensor:
    """With a view axis, and with all the precision that it was given in."""
    tensor = as_tensor("pose", pose)
    if tensor.dtype != torch.float64:
        tensor = tensor.float()
    return tensor[None] if tensor.shape == (4, 4) else tensor


def _canonical(pose: Tensor, valid: Tensor, convention: Convention) -> Tensor:
    pose = rigid(with_opengl_axes(pose, convention), valid)
    return pose if needs_float64(pose[..., :3, 3], valid) else pose.float()


def _validity(valid: Array | None, pose: Tensor | None, viewpoint: Tensor | None) -> Tensor:
    """`valid` as a tensor. Without it, every view that has a pose or a viewpoint vector is valid."""
    if valid is not None:
        mask = as_tensor("valid", valid, torch.bool)
    elif pose is not None:
        mask = pose.new_ones(pose.shape[:-2], dtype=torch.bool)
    elif viewpoint is not None:
        mask = viewpoint.new_ones(viewpoint.shape[:-1], dtype=torch.bool)
    else:
        raise InputError("Cameras need a pose or a viewpoint vector for each view")
    if mask.ndim not in (1, 2) or not mask.numel():
        raise InputError(
            "Cameras need a view axis: pose is (V, 4, 4) and viewpoint (V, D), or (S, V, ...) for S scenes"
        )
    return mask


def _checked_size(size: tuple[int, int]) -> tuple[int, int]:
    if len(size) != 2 or min(size) < 1:
        raise InputError(f"size must be a positive (height, width), not {size}")
    if size[0] * size[1] > MAX_PIXELS:
        raise InputError(f"a view of {size[1]}x{size[0]} is past the limit of {MAX_PIXELS:,} pixels")
    return int(size[0]), int(size[1])


def _checked(name: str, tensor: Tensor, valid: Tensor) -> Tensor:
    """One field of `Cameras`, with its shape and values checked, and harmless values in its padding."""
    tail = {"pose": (4, 4), "intrinsics": (4,), "viewpoint": tuple(tensor.shape[-1:])}[name]
    expected = (*valid.shape, *tail)
    tensor = tensor.to(valid.device)
    if name == "intrinsics" and tensor.shape == tail:
        tensor = tensor.expand(expected)
    if tensor.shape != expected or not tensor.numel():
        advice = "; pass a 3x3 matrix as K=" if name == "intrinsics" and tensor.shape[-2:] == (3, 3) else ""
        raise InputError(f"{name} has shape {tuple(tensor.shape)}; expected {expected}{advice}")
    if not valid.all():
        filler = torch.eye(4, device=tensor.device) if name == "pose" else tensor.new_ones(tail)
        tensor = torch.where(valid.view(*valid.shape, *[1] * len(tail)), tensor, filler)
    is_finite = tensor.float().isfinite()
    if not is_finite.all():
        place = first_place(~is_finite.flatten(valid.ndim).all(-1))
        raise InputError(f"{name} of {place} is NaN or infinite; fix it, or mark the view false in 'valid'")
    return tensor


def viewpoints(pose: Tensor, rule: ViewpointRule) -> Tensor:
    """Viewpoint vectors from poses: MulMON's 3 numbers for a ring, else GQN's 7."""
    pose = pose.float()
    position = pose[..., :3, 3]
    if rule == "ring":
        azimuth = torch.atan2(position[..., 1], position[..., 0])
        return torch.stack([azimuth.cos() - 1, azimuth.sin(), torch.zeros_like(azimuth)], -1)
    x, y, z = torch.nn.functional.normalize(-pose[..., :3, 2], dim=-1).unbind(-1)
    yaw = torch.atan2(-y, x)
    pitch = z.clamp(-1, 1).asin()
    return torch.cat([position, torch.stack([yaw.sin(), yaw.cos(), pitch.sin(), pitch.cos()], -1)], -1)


def is_ring(pose: Tensor) -> bool:
    """Whether the (N, 4, 4) poses are one camera turned about the world's z axis, so that azimuth says it all."""
    azimuth = torch.atan2(pose[:, 1, 3], pose[:, 0, 3])[:, None]
    x, y, z = pose[:, :3].unbind(1)
    unturned = torch.stack([azimuth.cos() * x + azimuth.sin() * y, azimuth.cos() * y - azimuth.sin() * x, z], 1)
    spread = (unturned - unturned[0]).abs().amax((0, 1))
    return bool(spread[:3].max() < 0.01 and spread[3] < 0.01 * unturned[0, 0, 3])
