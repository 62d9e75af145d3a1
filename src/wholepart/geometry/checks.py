"""Whether poses and intrinsics describe real cameras."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.geometry.similarity import rotation_of
from wholepart.tensors import first_place

GREATEST_SKEW = 0.02  # the cosine between two of a pose's axes, which leaves room for poses typed with few digits


def holds_rotation(pose: Float[Tensor, "*batch 4 4"]) -> Bool[Tensor, "*batch"]:
    """Whether the axes are at right angles. They may have any length but 0."""
    axes = rotation_of(pose)
    return (axes.mT @ axes - torch.eye(3, device=pose.device)).abs().amax((-1, -2)) <= GREATEST_SKEW


def has_focal_lengths(intrinsics: Float[Tensor, "*batch 4"]) -> Bool[Tensor, "*batch"]:
    return (intrinsics[..., :2] > 0).all(-1)


def checked_pinholes(cameras: Cameras) -> tuple[Float[Tensor, "*batch 4 4"], Float[Tensor, "*batch 4"]]:
    """The poses and intrinsics, with a harmless camera in place of each that is padding. Refuses impossible ones."""
    pose = cameras.pose
    intrinsics = cameras.intrinsics
    if pose is None or intrinsics is None:
        raise InputError("a 3D scene needs cameras: a 'pose' and 'intrinsics' for each view")
    if not cameras.valid.all():
        pose = torch.where(cameras.valid[..., None, None], pose, torch.eye(4, device=pose.device))
        intrinsics = torch.where(cameras.valid[..., None], intrinsics, 1)
    is_possible = holds_rotation(pose) & has_focal_lengths(intrinsics)
    if not is_possible.all():
        raise InputError(
            f"the camera of {first_place(~is_possible)} is impossible: "
            "its pose must hold a rotation, and fx and fy must be positive"
        )
    return pose, intrinsics
