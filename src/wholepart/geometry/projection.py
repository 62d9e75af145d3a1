"""Batches of cameras as 3x4 projection matrices, which may also be learned.

They take a point to *image coordinates*, in which the image's centre is 0 and its longer side runs from -1 to 1, and to
a depth that is about 1 at the world's origin. The other convention in the package is `uv`, in which both sides run from
-1 to 1, as `grid_sample` takes them. Multiplying `uv` by `extent` gives image coordinates.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.tensors import constant

NEAREST_DEPTH = 0.2  # Nearer points, and those behind the camera, are projected as if they were at this depth.


def projection_matrices(
    rotation: Float[Tensor, "B V 3 3"],
    eye: Float[Tensor, "B V 3"],
    intrinsics: Float[Tensor, "B V 4"],
    size: tuple[int, int],
    depth_unit: float | Float[Tensor, "B 1 1 1"],
) -> Float[Tensor, "B V 3 4"]:
    """From the two parts of camera-to-world poses, in the conventions of `Cameras`."""
    to_camera = rotation.mT * rotation.new_tensor([[1], [-1], [-1]])  # The rows point right, down and forward.
    lateral, depth = (torch.cat([to_camera, -to_camera @ eye[..., None]], -1) / depth_unit).split([2, 1], -2)
    height, width = size
    centred = intrinsics - intrinsics.new_tensor([0, 0, width / 2, height / 2])
    focal, principal_point = (centred * 2 / max(size))[..., None].chunk(2, -2)
    return torch.cat([focal * lateral + principal_point * depth, depth], -2)


def project(
    camera: Float[Tensor, "B V 3 4"], points: Float[Tensor, "#B N 3"]
) -> tuple[Float[Tensor, "B V N 2"], Float[Tensor, "B V N 1"]]:
    """The points' image coordinates and depths."""
    # Arithmetic is vectorised along the last axis, so the points lie along it until the end.
    projected = camera[..., :3] @ points.mT[:, None] + camera[..., 3:]
    depth = projected[:, :, 2:].clamp(min=NEAREST_DEPTH)
    return (projected[:, :, :2] / depth).mT, depth.mT


def back_projection(camera: Float[Tensor, "B V 3 4"]) -> tuple[Float[Tensor, "B V 3 1"], Float[Tensor, "B V 3 3"]]:
    """The cameras' centres, and the matrices that take image coordinates (x, y, 1) to their ray's step of depth 1."""
    inverse = torch.linalg.inv_ex(camera[..., :3]).inverse
    return -inverse @ camera[..., 3:], inverse


@constant
def extent(size: tuple[int, ...], device: torch.device) -> Float[Tensor, " 2"]:
    """The image coordinates (x, y) of the far corner of an image of this (height, width)."""
    return torch.tensor([size[1] / max(size), size[0] / max(size)], device=device)
