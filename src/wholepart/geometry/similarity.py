"""Similarity transforms, as 4x4 matrices: a rotation, a uniform scale and a shift."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize, pad


def similarity(
    rotation: Float[Tensor, "*batch 3 3"], scale: float, shift: Float[Tensor, "*batch 3"]
) -> Float[Tensor, "*batch 4 4"]:
    """The transform x -> scale * rotation x + shift."""
    return _homogeneous(torch.cat([scale * rotation, shift[..., None]], -1))


def scale_of(transform: Float[Tensor, "*batch 4 4"]) -> Float[Tensor, "*batch"]:
    return transform[..., :3, 0].norm(dim=-1)


def rotation_of(transform: Float[Tensor, "*batch 4 4"]) -> Float[Tensor, "*batch 3 3"]:
    return normalize(transform[..., :3, :3], dim=-2, eps=1e-30)


def inverted(transform: Float[Tensor, "*batch 4 4"]) -> Float[Tensor, "*batch 4 4"]:
    linear = transform[..., :3, :3].mT / scale_of(transform)[..., None, None].square()
    return _homogeneous(torch.cat([linear, -linear @ transform[..., :3, 3:]], -1))


def transformed_points(
    transform: Float[Tensor, "*batch 4 4"], points: Float[Tensor, "*batch P 3"]
) -> Float[Tensor, "*batch P 3"]:
    return points @ transform[..., :3, :3].mT + transform[..., None, :3, 3]


def transformed_poses(
    transform: Float[Tensor, "*batch 4 4"], pose: Float[Tensor, "*batch V 4 4"]
) -> Float[Tensor, "*batch V 4 4"]:
    """Camera-to-world poses in the frame that `transform` leads to. Their rotations are cleared of any scale."""
    rotation = rotation_of(transform)[..., None, :, :] @ rotation_of(pose)
    eyes = transformed_points(transform, pose[..., :3, 3])
    return _homogeneous(torch.cat([rotation, eyes[..., None]], -1))


def about_z(angle: Float[Tensor, "*batch"]) -> Float[Tensor, "*batch 3 3"]:
    """Rotations about the z axis, anticlockwise seen from above."""
    cos = angle.cos()
    sin = angle.sin()
    zero = torch.zeros_like(angle)
    return torch.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], -1).unflatten(-1, (3, 3))


def level_axes(up: Float[Tensor, " 3"], across: Float[Tensor, " 3"]) -> Float[Tensor, "3 3"]:
    """The rotation whose third column is along `up`, and whose first is as near to `across` as that allows."""
    z = normalize(up, dim=0)
    y = torch.linalg.cross(z, across)
    if y.norm() < 1e-3 * across.norm():
        y = torch.linalg.cross(z, torch.eye(3, dtype=up.dtype, device=up.device)[z.abs().argmin()])
    y = normalize(y, dim=0)
    return torch.stack([torch.linalg.cross(y, z), y, z], 1)


def _homogeneous(top_rows: Float[Tensor, "*batch 3 4"]) -> Float[Tensor, "*batch 4 4"]:
    return torch.cat([top_rows, pad(torch.ones_like(top_rows[..., :1, :1]), (3, 0))], -2)
