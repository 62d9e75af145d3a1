"""COLMAP's sparse models, in text or binary."""

import os
import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import scipy

from wholepart.data.readers.captures import Capture, Shot
from wholepart.data.readers.files import reading, some
from wholepart.data.readers.folder import Folder, natural, own_name
from wholepart.data.readers.lenses import Distortion, Lens, Model
from wholepart.data.readers.optics import pose_from_extrinsics
from wholepart.data.readers.photo import Photo
from wholepart.errors import DataWarning

KIND = "a COLMAP model"
# Each lens model's number in binary files, and its parameters under the names that `Distortion` has for them.
LENSES: dict[str, tuple[int, Model | None, str]] = {
    "SIMPLE_PINHOLE": (0, "opencv", "f cx cy"),
    "PINHOLE": (1, "opencv", "fx fy cx cy"),
    "SIMPLE_RADIAL": (2, "opencv", "f cx cy k1"),
    "RADIAL": (3, "opencv", "f cx cy k1 k2"),
    "OPENCV": (4, "opencv", "fx fy cx cy k1 k2 p1 p2"),
    "OPENCV_FISHEYE": (5, "fisheye", "fx fy cx cy k1 k2 k3 k4"),
    "FULL_OPENCV": (6, "opencv", "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
    "FOV": (7, "field of view", "fx fy cx cy omega"),
    "SIMPLE_RADIAL_FISHEYE": (8, "fisheye", "f cx cy k1"),
    "RADIAL_FISHEYE": (9, "fisheye", "f cx cy k1 k2"),
    "THIN_PRISM_FISHEYE": (10, "fisheye", "fx fy cx cy k1 k2 p1 p2 k3 k4 s1 s3"),
    "RAD_TAN_THIN_PRISM_FISHEYE": (11, "aria fisheye", "fx fy cx cy k1 k2 k3 k4 k5 k6 p2 p1 s1 s2 s3 s4"),
    "SIMPLE_DIVISION": (12, "division", "f cx cy k1"),
    "DIVISION": (13, "division", "fx fy cx cy k1"),
    "SIMPLE_FISHEYE": (14, "fisheye", "f cx cy"),
    "FISHEYE": (15, "fisheye", "fx fy cx cy"),
    "EUCM": (16, "unified", "fx fy cx cy alpha beta"),
    "EQUIRECTANGULAR": (17, None, "w h"),
}
MODEL_PLACES = [(), ("sparse",), ("colmap", "sparse"), ("distorted", "sparse")]
MAX_LEVELS_UP = 3  # from a model to its project's folder, as in colmap/sparse/0
MAX_NAME = 4096
KEYPOINT_BYTES = 24

Camera = tuple[int, str, int, int, list[float]]  # number, lens model, width, height, parameters
Registration = tuple[list[float], int, str]  # quaternion and translation, camera, the photo's name


class ModelFiles(NamedTuple):
    folder: Folder
    cameras: Path
    images: Path

    @property
    def is_binary(self) -> bool:
        return self.cameras.suffix.lower() == ".bin"


def models_in(folder: Folder) -> list[ModelFiles]:
    """COLMAP numbers its models, and makes several when it cannot join all the photos of a capture."""
    for place in filter(None, (folder.folder(*parts) for parts in MODEL_PLACES)):
        if place is folder and (own := _model_files(folder)):
            return [own]
        numbered = place.children(lambda path: path.name.isdigit())
        # A numbered folder that has pictures is a scene, and not one of several models of a scene.
        is_scenes = place is folder and any(inner.pictures or inner.folder("images") for inner in numbered)
        if not is_scenes and (models := list(filter(None, map(_model_files, numbered)))):
            return models
        if own := _model_files(place):
            return [own]
    return []


def colmap_capture(models: Sequence[ModelFiles]) -> Capture:
    """The model with most photos, in the natural order of their names: COLMAP's own is arbitrary."""
    registered = [(model, _registrations(model)) for model in models]
    model, registrations = max(registered, key=lambda pair: len(pair[1]))
    if others := [f"{other.folder.path} ({len(views)} views)" for other, views in registered if other is not model]:
        message = (
            f"COLMAP made {len(models)} models, each in a world of its own. The largest is read, {model.folder.path} "
            f"({len(registrations)} views); name another to read it instead: {some(others)}"
        )
        warnings.warn(message, DataWarning, stacklevel=2)

    with reading(model.cameras, "COLMAP's cameras"):
        listed = (_binary_cameras if model.is_binary else _text_cameras)(model.cameras)
        cameras = {camera[0]: _size_and_lens(*camera[1:]) for camera in listed}
    project, home = _photo_home(model.folder, [name for *_, name in registrations])
    shots = []
    missing = []
    with reading(model.images, "COLMAP's images"):
        for numbers, camera, name in registrations:
            if (path := home.file(name)) is None:
                missing.append(name)
                continue
            if camera not in cameras or not np.isfinite(numbers).all() or not any(numbers[:4]):
                raise ValueError(f"the view {name} has no camera {camera}, or no finite pose")
            declared, lens = cameras[camera]
            photo = Photo.open(path).fitting(declared)
            rotation = scipy.spatial.transform.Rotation.from_quat(numbers[:4], scalar_first=True).as_matrix()
            pose = pose_from_extrinsics(rotation, np.array(numbers[4:]))
            shots.append(Shot(photo, lens.rescaled(declared, photo.size), pose))
    return Capture(own_name(project.path), str(model.images), shots, [model.cameras, model.images], missing)


def _model_files(folder: Folder) -> ModelFiles | None:
    for suffix in ("bin", "txt"):
        cameras = folder.file(f"cameras.{suffix}")
        images = folder.file(f"images.{suffix}")
        if cameras and images:
            return ModelFiles(folder, cameras, images)
    return None


def _registrations(model: ModelFiles) -> list[Registration]:
    with reading(model.images, "COLMAP's images"):
        listed = (_binary_photos if model.is_binary else _text_photos)(model.images)
        return sorted(listed, key=lambda registration: natural(registration[2]))


def _photo_home(model: Folder, names: Sequence[str]) -> tuple[Folder, Folder]:
    """The project's folder, and the folder in it that the photos' names start from."""
    # In Gaussian splatting's layout, the model in distorted/ is of the photos in input/. Those in images/ are not.
    is_distorted = "distorted" in Path(os.path.abspath(model.path).lower()).parts[-MAX_LEVELS_UP:]
    usual = [("input",), ("images",), ()] if is_distorted else [("images",), (), ("input",)]
    for levels in range(MAX_LEVELS_UP + 1):
        project = model.folder(*[".."] * levels)
        assert project is not None
        reduced = [(name,) for name in project.subfolders if re.fullmatch(r"images_\d+", name, re.IGNORECASE)]
        for home in filter(None, (project.folder(*place) for place in usual + reduced)):
            if any(home.file(name) for name in names):
                return project, home
    return model, model


def _size_and_lens(name: str, width: int, height: int, numbers: list[float]) -> tuple[tuple[int, int], Lens]:
    _, model, parameters = LENSES.get(name, (0, None, ""))
    if model is None:
        raise ValueError(f"the lens model {name} is not supported; run 'colmap image_undistorter' first")
    names = parameters.split()
    if len(numbers) != len(names) or min(width, height) < 1 or not np.isfinite(numbers).all():
        raise ValueError(f"a {name} camera needs a size and {len(names)} numbers, not {width}x{height} and {numbers}")
    values = dict(zip(names, numbers, strict=True))
    fx, fy, cx, cy = (values[key if key in values else "f"] for key in ("fx", "fy", "cx", "cy"))
    return (height, width), Lens(fx, fy, cx, cy, Distortion.of(model, values))


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        yield from (line for line in map(str.strip, file) if line and not line.startswith("#"))


def _text_cameras(path: Path) -> Iterator[Camera]:
    for number, model, width, height, *numbers in map(str.split, _lines(path)):
        yield int(number), model.upper(), int(width), int(height), [float(value) for value in numbers]


def _text_photos(path: Path) -> Iterator[Registration]:
    """A photo's second line lists its keypoints. People leave it out, so it is known by holding only triples."""
    for line in _lines(path):
        words = line.split()
        if len(words) % 3 or not words[-1].lstrip("-").isdigit():
            if len(words) < 10:
                raise ValueError(f"the line {line[:80]!r} is neither an image nor its keypoints")
            yield [float(word) for word in words[1:8]], int(words[8]), line.split(maxsplit=9)[9]


def _unpack(file: IO[bytes], layout: str) -> tuple[Any, ...]:
    content = file.read(struct.calcsize(layout))
    if len(content) < struct.calcsize(layout):
        raise ValueError("it is truncated")
    return struct.unpack(layout, content)


def _binary_cameras(path: Path) -> Iterator[Camera]:
    models = {code: (name, len(parameters.split())) for name, (code, _, parameters) in LENSES.items()}
    with path.open("rb") as file:
        for _ in range(*_unpack(file, "<Q")):
            number, code, width, height = _unpack(file, "<IiQQ")
            model, count = models.get(code, (f"number {code}", 0))
            yield number, model, width, height, list(_unpack(file, f"<{count}d"))


def _binary_photos(path: Path) -> Iterator[Registration]:
    end = path.stat().st_size
    with path.open("rb") as file:
        for _ in range(*_unpack(file, "<Q")):
            _, *numbers, camera = _unpack(file, "<I7dI")
            start = file.tell()
            name = file.read(MAX_NAME).partition(b"\0")[0]
            file.seek(start + len(name) + 1)
            (keypoints,) = _unpack(file, "<Q")
            after = file.tell() + KEYPOINT_BYTES * keypoints
            if after > end:
                raise ValueError("it is truncated")
            file.seek(after)
            yield numbers, camera, name.decode()
