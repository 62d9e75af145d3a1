"""One picture by which to judge a result: photos, the masks on them, and the scene from new sides."""

import math
from pathlib import Path

import numpy as np
import torch
from jaxtyping import Float, Int
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.exporters.photos import Photos
from wholepart.geometry.look_at import pose_of
from wholepart.geometry.similarity import transformed_poses
from wholepart.images import fit_inside
from wholepart.scene3d.scene import Scene3D
from wholepart.sheets import captioned, colour_labels, evenly_spaced, save_sheets, sheet

COLUMNS = 4
TILE_SIDES = (192, 360)  # A tile is as large as the photos, within these limits.
TINT = 0.55
NEW_VIEWS = ((20, 35), (140, 35), (260, 20), (0, 85))  # azimuth and elevation, in degrees
NEW_DISTANCE = 3.0  # of their cameras, in radii of a ball round the objects


def write_overview(path: Path, title: str, scene: Scene3D | None, photos: Photos) -> None:
    """Without a scene it has only the photos."""
    side = int(np.clip(max(photos.size), *TILE_SIDES))
    size = fit_inside(photos.size, side)
    views = evenly_spaced(list(photos.names), COLUMNS)
    images = photos.images(views, size)
    rows = {} if images is None else {"photos: " + ", ".join(photos.names[view] for view in views): images}
    if scene is not None:
        seen = scene.render(photos.cameras.select(views).resized(*size), layers=False).to("cpu")
        rows["masks"] = _with_masks(seen.image if images is None else images, seen.label)
        rows["the scene, from the same cameras"] = seen.image
        if scene.count:
            rows["novel views"] = scene.render(_new_cameras(scene.to("cpu"), size), layers=False).image.cpu()
    first, *others = (sheet({caption: tiles[None]}, side) for caption, tiles in rows.items())
    # The title needs its room, even above a single photo.
    wide = Image.new("RGB", (max(first.width, COLUMNS * TILE_SIDES[0]), first.height), first.getpixel((0, 0)))
    wide.paste(first)
    save_sheets(path, captioned(title, wide), *others)


def _with_masks(images: Float[Tensor, "V H W 3"], label: Int[Tensor, "V H W"]) -> Float[Tensor, "V H W 3"]:
    """Each object is tinted, and has its label written where it is widest."""
    tinted = images.lerp(colour_labels(label), TINT)
    font = ImageFont.load_default(13)
    tiles = []
    for pixels, labels in zip((255 * tinted).byte().numpy(), label.numpy(), strict=True):
        tile = Image.fromarray(pixels)
        for number in np.unique(labels[labels > 0]):
            inside = ndimage.distance_transform_cdt(np.pad(labels == number, 1))[1:-1, 1:-1]
            row, column = np.unravel_index(inside.argmax(), inside.shape)
            place = int(column), int(row)
            ImageDraw.Draw(tile).text(place, str(number), "white", font, "mm", stroke_width=1, stroke_fill="black")
        tiles.append(np.array(tile))
    return torch.from_numpy(np.stack(tiles)) / 255


def _new_cameras(scene: Scene3D, size: tuple[int, int]) -> Cameras:
    """They are filled by the objects, however small those are in the photos."""
    boxes = scene.extent(torch.eye(3))[scene.present].double().numpy()
    low, high = boxes[:, 0].min(0), boxes[:, 1].max(0)
    azimuth, elevation = np.radians(NEW_VIEWS).T
    back = np.stack([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)], 1)
    right = np.stack([-np.sin(azimuth), np.cos(azimuth), np.zeros_like(azimuth)], 1)
    eyes = (low + high) / 2 + NEW_DISTANCE * math.dist(low, high) / 2 * back
    pose = transformed_poses(scene.to_world, torch.from_numpy(pose_of(right, back, eyes)))
    focal = NEW_DISTANCE * min(size) / 2
    return Cameras(pose, torch.tensor([focal, focal, size[1] / 2, size[0] / 2]), size=size)
