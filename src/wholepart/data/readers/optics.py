"""Other programs' cameras in our convention, and the undoing of their distortion."""

import numpy as np
import torch

from wholepart.images import read_maps

DISTORTION = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "fisheye")  # OpenCV's, and whether it is its fisheye
OPENCV_AXES = np.diag([1.0, -1, -1, 1])  # a pose times this changes between OpenCV's axes and OpenGL's


def pose_of(right: np.ndarray, forward: np.ndarray, eye: np.ndarray) -> np.ndarray:
    pose = np.zeros((*eye.shape[:-1], 4, 4), np.float32)
    pose[..., :3, :], pose[..., 3, 3] = np.stack([right, np.cross(right, forward), -forward, eye], -1), 1
    return pose


def facing_origin(eye: np.ndarray) -> np.ndarray:
    """Upright cameras at (..., 3) in a world with z up."""
    forward = -eye / (np.linalg.norm(eye, axis=-1, keepdims=True) + 1e-30)
    yaw = np.arctan2(forward[..., 1], forward[..., 0])
    return pose_of(np.stack([np.sin(yaw), -np.cos(yaw), 0 * yaw], -1), forward, eye)


def clevr_intrinsics(scenes: int, views: int, height: int, width: int) -> np.ndarray:
    """A 35 mm lens on a sensor 32 mm wide."""
    return np.broadcast_to(np.array([35 / 32 * width] * 2 + [width / 2, height / 2], np.float32), (scenes, views, 4))


def undistorted(image: np.ndarray, intrinsics: np.ndarray, distortion: np.ndarray) -> np.ndarray:
    """What a pinhole camera with the same intrinsics would see. Where the lens saw nothing, the edge is extended."""
    (height, width), (fx, fy, cx, cy) = image.shape[:2], intrinsics.tolist()
    k1, k2, p1, p2, k3, k4, k5, k6, fisheye = distortion.tolist()
    x, y = (torch.arange(width) + 0.5 - cx) / fx, (torch.arange(height)[:, None] + 0.5 - cy) / fy
    r2 = x * x + y * y
    if fisheye:
        radius = r2.sqrt().clamp(min=1e-8)
        t2 = radius.atan().square()
        radial = t2.sqrt() / radius * (1 + t2 * (k1 + t2 * (k2 + t2 * (k3 + t2 * k4))))
    else:
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
    u = fx * (x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x)) + cx
    v = fy * (y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y)) + cy
    at = torch.stack([2 * u / width - 1, 2 * v / height - 1], -1).flatten(0, 1).nan_to_num(0, 1, -1)
    colours = read_maps(torch.tensor(image).permute(2, 0, 1)[None].float(), at)[0]
    return colours.round().byte().T.reshape(image.shape).numpy()
