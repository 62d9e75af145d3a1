"""Guesses which way is up from how the cameras were held."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from wholepart.geometry.pinholes import Pinholes

RIDGE = 0.01
HAND_ROLL = 0.14  # radians, by which a camera that is meant to be level may be rolled
RIG_ROLL = 1e-3  # Cameras that are so nearly level stand on a rig, whose up is the table's.
LEAST_TURN = 0.05  # the variance of the level axes in their second direction, from which they fix a plane


def likely_up(cameras: Pinholes) -> Float[Tensor, " 3"]:
    """Cameras are mostly held level, so up is across their level axes. Where that leaves a choice, they look down."""
    level, upward = _image_axes(cameras)
    back = -cameras.forward
    moments = level.T @ level / len(level) + RIDGE * torch.eye(3).to(level)
    if (upward @ normalize(torch.linalg.solve(moments, back.mean(0)), dim=0)).mean() < -0.2:  # Held upside down.
        upward = -upward
    return normalize(torch.linalg.solve(moments, (0.7 * upward + back).mean(0)), dim=0)


def level_normal(cameras: Pinholes, roll: float) -> Float[Tensor, " 3"] | None:
    """The direction across all the cameras' level axes, if there is exactly one to within an angle of `roll`."""
    level = _image_axes(cameras)[0].double()
    variances, directions = torch.linalg.eigh(level.T @ level / len(level))
    if len(level) < 3 or variances[0] > roll**2 or variances[1] < LEAST_TURN:
        return None
    normal = directions[:, 0].to(cameras.pose)
    return normal if normal @ likely_up(cameras) > 0 else -normal


def _image_axes(cameras: Pinholes) -> tuple[Float[Tensor, "V 3"], Float[Tensor, "V 3"]]:
    """The images' level axes, which lie in one plane, and their others. Rows are level unless photos lie sideways."""
    right, up = cameras.pose[:, :3, 0], cameras.pose[:, :3, 1]
    right_variance, up_variance = (torch.linalg.eigvalsh(axes.T @ axes / len(axes))[0] for axes in (right, up))
    is_sideways = right_variance > max(4 * up_variance, HAND_ROLL**2 / 4)
    return (up, right) if is_sideways else (right, up)
