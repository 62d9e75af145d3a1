"""Cameras and the point that they look at, in both directions."""

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor


def pose_of(
    right: Float[np.ndarray, "*batch 3"], back: Float[np.ndarray, "*batch 3"], eye: Float[np.ndarray, "*batch 3"]
) -> Float[np.ndarray, "*batch 4 4"]:
    """Camera-to-world poses, from two of their unit axes and their centres."""
    pose = np.zeros((*eye.shape[:-1], 4, 4), eye.dtype)
    pose[..., :3, :] = np.stack([right, np.cross(back, right), back, eye], -1)
    pose[..., 3, 3] = 1
    return pose


def meeting_point(
    eye: Float[Tensor, "N 3"], direction: Float[Tensor, "N 3"], default: Float[Tensor, " 3"], pull: float
) -> tuple[Float[Tensor, " 3"], float]:
    """The point nearest to lines with unit directions, and how firmly they fix it: from 0, if parallel, to 2/3.

    The squared distance from `default` counts too, with the weight `pull`, so that there is always an answer.
    """
    identity = torch.eye(3).to(eye)
    across = identity - direction[:, :, None] * direction[:, None]  # (N, 3, 3): each projects along its line
    target = (across @ eye[..., None]).mean(0)[:, 0] + pull * default
    point = torch.linalg.solve(across.mean(0) + pull * identity, target)
    return point, float(torch.linalg.eigvalsh(across.mean(0))[0])
