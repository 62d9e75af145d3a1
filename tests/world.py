"""A world with one known point, or a ball on a floor, photographed with OpenCV's axes: right, down, forward."""

import numpy as np
from PIL import Image

import wholepart
from wholepart.geometry.pinholes import Pinholes

POINT = np.array([0.9, -0.5, 0.6])
EYES = np.array([[6.0, 1, 3], [-2, 6, 2.5], [-4, -5, 4]])
RADIUS = 0.8  # of the ball, whose centre is the point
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


def ball(eye, lens=LENS, size=SIZE, distort=lambda x, y: (x, y), centre=POINT):
    """A white ball on a grey floor: the colours, the depth along the axis, and where the ball is."""
    rows, columns = np.mgrid[: size[1], : size[0]] + 0.5
    seen = np.stack([(columns - lens[2]) / lens[0], (rows - lens[3]) / lens[1]])
    ideal = seen
    for _ in range(40):
        ideal = ideal + seen - distort(*ideal)
    rays = np.stack([*ideal, np.ones_like(rows)], -1) @ camera_to_world(eye)[:3, :3].T
    a, b, c = (rays**2).sum(-1), rays @ (eye - centre), ((eye - centre) ** 2).sum() - RADIUS**2
    to_ball = np.where(b * b > a * c, (-b - np.sqrt(np.abs(b * b - a * c))) / a, np.inf)
    to_floor = -eye[2] / np.minimum(rays[..., 2], -1e-9)
    is_ball = to_ball < to_floor
    depth = np.minimum(to_ball, to_floor)
    return np.where(is_ball, 255, 60).astype(np.uint8)[..., None].repeat(3, 2), np.where(depth < 20, depth, 0), is_ball


def assert_shows_the_ball(scenes, unit=1.0, scene=0, to_world=None):
    """The pixels that are white lie on the ball, by their depth and their camera, and the grey ones on the floor."""
    views = scenes[scene]
    points = Pinholes.of(views.cameras).unproject(views.depth).numpy() * unit
    if to_world is not None:
        points = points @ to_world[:3, :3].T + to_world[:3, 3]
    known, brightness = views.depth.numpy() > 0, views.image[..., 0].numpy()
    from_ball, from_floor = np.abs(np.linalg.norm(points - POINT, axis=-1) - RADIUS), np.abs(points[..., 2])
    assert known.mean((1, 2)).min() > 0.25
    assert np.minimum(from_ball, from_floor)[known].max() < 0.2  # Nothing floats between the two.
    assert np.median(from_ball[known & (brightness > 0.95)]) < 0.03
    assert np.median(from_floor[known & (brightness < 0.25)]) < 0.03
