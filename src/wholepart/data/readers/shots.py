"""Scenes whose views are picture files, with or without cameras."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from wholepart.data.layout import MAX_VIEWS, Field, PerView
from wholepart.data.readers.files import load, measure
from wholepart.data.readers.optics import DISTORTION, undistorted
from wholepart.data.scene_set import SceneSet
from wholepart.errors import DataWarning, InputError

ROW = np.dtype(
    [
        ("size", "i4", 2),
        ("upright", "?"),
        ("pose", "f4", (4, 4)),
        ("intrinsics", "f4", 4),
        ("distortion", "f4", len(DISTORTION)),
    ]
)


@dataclass
class Shots:
    """The views of one scene, packed so that many thousands of scenes take little memory."""

    origin: str
    paths: list[str]
    rows: np.ndarray
    has_cameras: bool
    missing: Sequence[str] = ()
    """The views that were listed but not found."""

    @staticmethod
    def of_pictures(origin: Path, paths: Iterable[Path]) -> "Shots":
        names = [str(path.absolute()) for path in paths]
        rows = np.zeros(len(names), ROW)
        rows["size"], rows["upright"] = [picture_size(name, None)[0] for name in names], True
        return Shots(str(origin), names, rows, False)


def picture_size(path: str | Path, declared: tuple[float, float] | None) -> tuple[tuple[int, int], bool]:
    """The (width, height) that a picture will have, and whether it is to be turned upright for that.

    Programs that compute poses ignore EXIF rotation. So a picture is left as stored if that fits the `declared` size.
    """
    stored, orientation = measure(path)
    turned = stored[::-1] if orientation in (5, 6, 7, 8) else stored
    if declared is None:
        return turned, True
    for size, upright in ((stored, False), (turned, True)):
        if abs(size[0] * declared[1] - size[1] * declared[0]) <= 1.5 * max(*size, *declared):
            return size, upright
    raise InputError(
        f"{path} is {stored[0]}x{stored[1]}, but its camera is for {declared[0]:g}x{declared[1]:g}: it was cropped or "
        "stretched since; use the pictures that the cameras were computed from"
    )


def read_shots(name: str, scenes: Sequence[Shots], kind: str) -> SceneSet:
    """Scenes share a size, so pictures of another than the commonest are scaled to fit it, and their edges extended."""
    missing = [f"{view} in {scene.origin}" for scene in scenes for view in scene.missing]
    if missing:
        message = f"{len(missing)} listed pictures are missing, and were dropped with their poses: {_some(missing)}"
        warnings.warn(message, DataWarning, stacklevel=2)
    scenes = [scene for scene in scenes if scene.paths]
    if not scenes:
        raise InputError(f"none of the pictures that {name} lists was found: {_some(missing) or 'it lists none'}")
    for scene in scenes:
        if scene.has_cameras != scenes[0].has_cameras:
            raise InputError(f"of {scenes[0].origin} and {scene.origin}, only one has cameras; move one kind elsewhere")
        if len(scene.paths) > MAX_VIEWS:
            raise InputError(f"{scene.origin} has {len(scene.paths)} views, past the limit of {MAX_VIEWS:,}")
    sizes = Counter(tuple(size) for scene in scenes for size in scene.rows["size"].tolist())
    (size, usual), *_ = sizes.most_common()
    if usual < sizes.total():
        message = (
            f"{sizes.total() - usual} of the {sizes.total()} pictures were scaled and padded to {size[0]}x{size[1]}"
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    return SceneSet(name, partial(_open_fields, scenes, size), kind, [scene.origin for scene in scenes])


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + ", ..." * (len(names) > 3)


def _open_fields(scenes: Sequence[Shots], size: tuple[int, int]) -> dict[str, Field]:
    lengths = np.array([len(scene.paths) for scene in scenes])
    valid = np.arange(lengths.max()) < lengths[:, None]
    fields: dict[str, Field] = {"image": PerView((*valid.shape, size[1], size[0], 3), partial(_view, scenes, size))}
    if scenes[0].has_cameras:
        pose, intrinsics = np.zeros((*valid.shape, 4, 4), np.float32), np.zeros((*valid.shape, 4), np.float32)
        for i, scene in enumerate(scenes):
            inner, corner = _fitted(scene.rows["size"], size)
            pose[i, valid[i]] = scene.rows["pose"]
            intrinsics[i, valid[i]] = scene.rows["intrinsics"] * np.tile(inner / scene.rows["size"], 2)
            intrinsics[i, valid[i], 2:] += corner
        fields |= {"pose": pose, "intrinsics": intrinsics}
    return fields if valid.all() else fields | {"valid": valid}


def _fitted(own: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The sizes and corners (..., 2) of pictures that are fitted into `size`."""
    inner = np.maximum(1, (own * (np.array(size) / own).min(-1, keepdims=True)).round()).astype(int)
    return inner, (np.array(size) - inner) // 2


def _view(scenes: Sequence[Shots], size: tuple[int, int], scene: int, view: int) -> np.ndarray:
    if view >= len(scenes[scene].paths):
        return np.zeros((size[1], size[0], 3), np.uint8)
    row = scenes[scene].rows[view]
    image = np.asarray(load(scenes[scene].paths[view], upright=row["upright"]))
    if row["distortion"].any():
        image = undistorted(image, row["intrinsics"], row["distortion"])
    if image.shape[1::-1] == size:
        return image
    (width, height), (left, top) = (part.tolist() for part in _fitted(row["size"], size))
    image = np.asarray(Image.fromarray(image).resize((width, height), Image.Resampling.LANCZOS))
    return np.pad(image, [(top, size[1] - height - top), (left, size[0] - width - left), (0, 0)], "edge")
