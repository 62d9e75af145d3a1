"""What a model remembers of its training cameras, and the check that new cameras can be read the same way."""

import copy
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, get_args

import torch
from jaxtyping import Bool, Float, Float64
from torch import Tensor

from wholepart.cameras import Cameras, ViewpointRule, is_ring, viewpoints
from wholepart.errors import InputError
from wholepart.geometry.alignment import TrainingWorld
from wholepart.geometry.frame import Frame
from wholepart.geometry.similarity import transformed_poses

REMEMBERED_VIEWS = 10


@dataclass(frozen=True)
class Rig:
    """Plain values only, so that a rig is stored as JSON."""

    height: int
    width: int
    viewpoint_rule: ViewpointRule | None
    """How a viewpoint vector follows from a pose; None if the training data's vectors follow no known rule."""
    remembered: dict[str, list]
    """The `pose`, `intrinsics` and `viewpoint` of one training scene, as far as it had them."""
    frame: dict[str, Any] | None
    """The fields of the cameras' `Frame`, if they have poses and intrinsics."""

    def __post_init__(self) -> None:
        """It may come from someone else's file."""
        if not isinstance(self.height, int) or not isinstance(self.width, int):
            raise ValueError(f"the size {self.size} is not in whole pixels")
        if self.viewpoint_rule not in (None, *get_args(ViewpointRule)) or not isinstance(self.remembered, dict):
            raise ValueError("the viewpoint rule or the remembered cameras are not valid")
        if (cameras := self.cameras()).batch_size is not None or cameras.num_views > REMEMBERED_VIEWS:
            raise ValueError(f"the remembered cameras are not up to {REMEMBERED_VIEWS} of one scene")

    @staticmethod
    def of(cameras: Cameras, first: Cameras, rule: ViewpointRule | None = None) -> "Rig":
        """The rig of a large batch of training scenes. It remembers the one with the most views among `first`.

        `rule` overrides the choice of a viewpoint rule for cameras that carry no vectors of their own.
        """
        assert cameras.size is not None
        every = cameras.map(lambda tensor: tensor[cameras.valid])
        if rule is None or every.viewpoint is not None:
            rule = _rule(every.pose, every.viewpoint)
        fullest = first[int(first.valid.sum(1).argmax())]
        kept = fullest.select(fullest.valid.nonzero()[:REMEMBERED_VIEWS, 0].tolist())
        fields = {"pose": kept.pose, "intrinsics": kept.intrinsics, "viewpoint": kept.viewpoint}
        if kept.viewpoint is None and kept.pose is not None and rule is not None:
            fields["viewpoint"] = viewpoints(kept.pose, rule)
        remembered = {name: value.tolist() for name, value in fields.items() if value is not None}
        if every.pose is None or every.intrinsics is None:
            return Rig(*cameras.size, rule, remembered, None)
        return Rig(
            *cameras.size, rule, remembered, asdict(Frame.of(every.pose.cpu(), every.intrinsics.cpu(), cameras.size))
        )

    @property
    def size(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def viewpoint_size(self) -> int:
        if "viewpoint" not in self.remembered:
            raise InputError("this model needs a 'viewpoint' vector or a 'pose' for each view; the data has neither")
        return len(self.remembered["viewpoint"][0])

    def cameras(self) -> Cameras:
        """The remembered cameras."""
        pose, intrinsics, viewpoint = (self.remembered.get(name) for name in ("pose", "intrinsics", "viewpoint"))
        if viewpoint is None and pose is None:
            return Cameras(valid=[True], size=self.size)
        return Cameras(pose, intrinsics, viewpoint, self.size)

    @cached_property
    def world(self) -> TrainingWorld:
        """Only a rig with poses has one."""
        pose = torch.tensor(self.remembered["pose"], dtype=torch.float64)
        return TrainingWorld(Frame(**self.frame) if self.frame else Frame.of(pose, torch.ones(1, 4), self.size), pose)

    def lens(self, size: tuple[int, int]) -> Float[Tensor, " 4"] | None:
        """The intrinsics that the remembered cameras share, if they do, and if images of `size` have their shape."""
        if "intrinsics" not in self.remembered or not self._has_aspect(size):
            return None
        intrinsics = torch.tensor(self.remembered["intrinsics"])
        if not intrinsics.allclose(intrinsics[0], rtol=1e-3):
            return None
        return intrinsics[0] * torch.tensor([size[1] / self.width, size[0] / self.height] * 2)

    def moved(self, cameras: Cameras, to_model: Float64[Tensor, "S 4 4"]) -> Cameras:
        """A batch of cameras in the training world. Those that move get the viewpoint vectors of their new poses."""
        assert cameras.pose is not None
        other = copy.copy(cameras)
        other.pose = transformed_poses(to_model, cameras.pose.double())
        if cameras.viewpoint is not None and self.viewpoint_rule is not None:
            derived = viewpoints(other.pose, self.viewpoint_rule)
            if derived.shape == cameras.viewpoint.shape:
                other.viewpoint = torch.where(is_moved(to_model)[:, None, None], derived, cameras.viewpoint)
        return other

    def viewpoint(self, cameras: Cameras) -> Tensor:
        """The cameras' viewpoint vectors, derived from their poses if they carry none."""
        if cameras.viewpoint is not None:
            if cameras.viewpoint.shape[-1] != self.viewpoint_size:
                raise InputError(
                    f"these viewpoint vectors have {cameras.viewpoint.shape[-1]} numbers, but the model was trained "
                    f"on vectors of {self.viewpoint_size}; use data with cameras like its own, or train on this data"
                )
            return cameras.viewpoint
        if cameras.pose is None:
            raise InputError("this model needs a 'viewpoint' vector or a 'pose' for each view; the data has neither")
        if self.viewpoint_rule is None:
            raise InputError("this model was trained on viewpoint vectors that poses do not give; add 'viewpoint'")
        return viewpoints(cameras.pose, self.viewpoint_rule)

    def check_aspect(self, size: tuple[int, int]) -> None:
        """Images may have any size, but stretching them would misplace every object."""
        if not self._has_aspect(size):
            raise InputError(
                f"these images are {size[1]}x{size[0]}, but the model was trained on {self.width}x{self.height}; "
                f"crop them to the same aspect ratio, as --size {self.width}x{self.height} does"
            )

    def _has_aspect(self, size: tuple[int, int]) -> bool:
        return abs(size[0] * self.width - size[1] * self.height) <= max(*size, *self.size)


def is_moved(to_model: Float64[Tensor, "S 4 4"]) -> Bool[Tensor, " S"]:
    return (to_model != torch.eye(4, device=to_model.device)).flatten(1).any(1)


def _rule(pose: Tensor | None, viewpoint: Tensor | None) -> ViewpointRule | None:
    if pose is None:
        return None
    if viewpoint is None:
        return "ring" if is_ring(pose) else "free"
    for rule in get_args(ViewpointRule):
        derived = viewpoints(pose, rule)
        if derived.shape == viewpoint.shape and torch.allclose(derived, viewpoint, atol=1e-3):
            return rule
    return None
