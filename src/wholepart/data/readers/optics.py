"""Other programs' cameras and depths in our convention."""

from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numpy import ndarray

from wholepart.data.readers.lenses import Distortion, Lens
from wholepart.data.window import Size
from wholepart.errors import InputError
from wholepart.geometry.look_at import pose_of
from wholepart.poses import intrinsics_of

OPENCV_AXES = np.diag([1.0, -1, -1, 1])  # A pose times this changes between OpenCV's axes and OpenGL's.
CLEVR_FOCAL = 35 / 32  # In widths of the image: a 35 mm lens on a sensor 32 mm wide.


def pose_from_extrinsics(rotation: Float[ndarray, "3 3"], translation: Float[ndarray, " 3"]) -> Float[ndarray, "4 4"]:
    """From OpenCV's R and t, which take points of the world to the camera's frame."""
    # The transpose would not do. R is printed with few digits, and far from the origin their error moves the camera.
    to_camera = np.eye(4)
    to_camera[:3, :3] = rotation
    to_camera[:3, 3] = translation
    return np.linalg.inv(to_camera) @ OPENCV_AXES


def lens_from_matrix(matrix: Any, distortion: Distortion | None = None) -> Lens:
    """From the nine numbers of OpenCV's K."""
    try:
        fx, fy, cx, cy = intrinsics_of(torch.from_numpy(np.array(matrix, float).reshape(3, 3))).tolist()
    except InputError as error:
        raise ValueError(str(error)) from error  # For `reading`, which adds the file's name.
    return Lens(fx, fy, cx, cy, distortion)


def facing_origin(eye: Float[ndarray, "*batch 3"]) -> Float[ndarray, "*batch 4 4"]:
    """Upright cameras in a world with z up."""
    forward = -eye / (np.linalg.norm(eye, axis=-1, keepdims=True) + 1e-30)
    yaw = np.arctan2(forward[..., 1], forward[..., 0])
    right = np.stack([np.sin(yaw), -np.cos(yaw), np.zeros_like(yaw)], -1)
    return pose_of(right, -forward, eye).astype(np.float32)


def centred_intrinsics(focal: float, scenes: int, views: int, size: Size) -> Float[ndarray, "S V 4"]:
    """One lens for every view, with its focal length in widths of the image."""
    height, width = size
    row = np.array([focal * width, focal * width, width / 2, height / 2], np.float32)
    return np.broadcast_to(row, (scenes, views, 4))


def along_axis(distance: Float[ndarray, "H W"], focal: float) -> Float[ndarray, "H W"]:
    """Depth from the distance along each pixel's ray, for a centred lens with `focal` in widths of the image."""
    height, width = distance.shape
    x = (np.arange(width) + 0.5 - width / 2) / (focal * width)
    y = (np.arange(height)[:, None] + 0.5 - height / 2) / (focal * width)
    return (distance / np.sqrt(1 + x * x + y * y)).astype(np.float32)
