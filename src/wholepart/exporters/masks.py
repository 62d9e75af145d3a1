"""Label pictures, a view at a time."""

import math
from pathlib import Path

import numpy as np
import torch
from jaxtyping import UInt8
from numpy import ndarray
from PIL import Image

from wholepart.cameras import Cameras
from wholepart.exporters.photos import Photos
from wholepart.geometry.pinholes import NEAREST_DEPTH, Pinholes
from wholepart.geometry.similarity import inverted
from wholepart.images import at_most
from wholepart.progress import Progress, counted, silent
from wholepart.scene3d.scene import Scene3D

MAX_SIDE = 2560  # A larger view is drawn at this size, which is finer than any model's detail, and then enlarged.
SMALL_VIEW = 1 << 17  # pixels. Of a larger view, only the part that holds objects is drawn.
REACH = 3.0  # A Gaussian shows no farther than so many times the norm of its axes,
MARGIN = 4  # plus so many pixels.


def mask_files(photos: Photos) -> dict[int, str]:
    return {view: f"masks/{name}.png" for view, name in photos.names.items()}


def write_masks(folder: Path, scene: Scene3D, photos: Photos, progress: Progress = silent) -> None:
    """As 8-bit grey. A palette would be prettier, but OpenCV and imageio would then read colours and not labels."""
    cameras = photos.cameras.resized(*at_most(photos.size, MAX_SIDE))
    (folder / "masks").mkdir()
    for view, name in counted(list(mask_files(photos).items()), "drawing masks", progress):
        label = photos.as_stored(view, labels_of(scene, cameras.select([view])))
        Image.fromarray(label).save(folder / name, "PNG", compress_level=3)


def labels_of(scene: Scene3D, camera: Cameras) -> UInt8[ndarray, "H W"]:
    """As `scene.render` gives them for one camera, but for a few pixels of their outlines."""
    pinhole = Pinholes.of(camera)
    label = np.zeros(pinhole.size, np.uint8)
    rows, columns = _window_round_objects(scene, pinhole)
    window = label[rows, columns]
    if window.size:
        part = camera.resized(*window.shape)
        part.intrinsics = pinhole.intrinsics - torch.tensor([0, 0, columns.start, rows.start])
        window[:] = scene.render(part, layers=False).label[0].cpu().numpy()
    return label


def _window_round_objects(scene: Scene3D, camera: Pinholes) -> tuple[slice, slice]:
    height, width = camera.size
    is_owned = (scene.gaussians.owner >= 0).cpu()
    if not is_owned.any():
        return slice(0, 0), slice(0, 0)
    if height * width <= SMALL_VIEW:
        return slice(0, height), slice(0, width)
    projection = camera.transformed(inverted(scene.to_world.cpu())).project(scene.gaussians.mean.cpu()[is_owned])
    reach = REACH * scene.gaussians.axes.cpu()[is_owned].flatten(1).norm(dim=1)
    nearest = projection.depth[0] - reach
    if nearest.min() < NEAREST_DEPTH:
        return slice(0, height), slice(0, width)

    focal, principal = camera.intrinsics[0].chunk(2)
    centre = (projection.uv[0] + 1) / 2 * torch.tensor([width, height])
    # Away from the axis, perspective stretches a ball.
    radius = (reach / nearest)[:, None] * focal.hypot(centre - principal) + MARGIN
    left, top = (max(0, math.floor(low)) for low in (centre - radius).amin(0).tolist())
    right, bottom = (max(0, math.ceil(high)) for high in (centre + radius).amax(0).tolist())
    return slice(top, bottom), slice(left, right)
