"""A world with one known point, photographed in OpenCV's convention: x right, y down, z forward."""

import numpy as np
from PIL import Image

import wholepart

POINT = np.array([0.9, -0.5, 0.6])
EYES = np.array([[6.0, 1, 3], [-2, 6, 2.5], [-4, -5, 4]])
SIZE, LENS = (64, 48), (70.0, 66.0, 30.0, 25.0)


def camera_to_world(eye):
    forward = -eye / np.linalg.norm(eye)
    right = np.cross(forward, [0, 0, 1])
    right /= np.linalg.norm(right)
    return np.vstack([np.column_stack([right, np.cross(forward, right), forward, eye]), [0, 0, 0, 1]])


def photo(eye, lens=LENS, size=SIZE, distort=lambda x, y: (x, y)):
    """A white spot where the point is."""
    x, y, z, _ = np.linalg.inv(camera_to_world(eye)) @ [*POINT, 1]
    x, y = distort(x / z, y / z)
    rows, columns = np.mgrid[: size[1], : size[0]] + 0.5
    spot = np.exp(-((columns - lens[0] * x - lens[2]) ** 2 + (rows - lens[1] * y - lens[3]) ** 2) / (size[0] / 32) ** 2)
    return Image.fromarray((255 * spot).round().astype(np.uint8)).convert("RGB")


def reprojection_error(data):
    """The furthest, in pixels, that any view's spot is from where its camera, as read, puts the point."""
    errors = []
    for views in wholepart.read(data):
        for view in views.valid.nonzero()[:, 0]:
            x, y, z, _ = np.linalg.inv(views.cameras.pose[view].numpy()) @ [*POINT, 1]
            (fx, fy, cx, cy), spot = (
                views.cameras.intrinsics[view].numpy(),
                (views.image[view, ..., 1].numpy() - 0.1).clip(0),
            )
            row, column = ((np.mgrid[: spot.shape[0], : spot.shape[1]] + 0.5) * spot).sum((1, 2)) / spot.sum()
            errors.append(np.hypot(cx + fx * x / -z - column, cy - fy * y / -z - row))
    return np.max(errors)
