"""COLMAP's sparse models, in text or binary."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy.spatial.transform import Rotation

from wholepart.data.readers.files import Folder, natural, reading
from wholepart.data.readers.optics import DISTORTION, OPENCV_AXES
from wholepart.data.readers.shots import ROW, Shots, picture_size

KIND = "a COLMAP model"
# Each lens model's number in binary files, and its parameters.
LENSES = {
    "SIMPLE_PINHOLE": (0, "f cx cy"),
    "PINHOLE": (1, "fx fy cx cy"),
    "SIMPLE_RADIAL": (2, "f cx cy k1"),
    "RADIAL": (3, "f cx cy k1 k2"),
    "OPENCV": (4, "fx fy cx cy k1 k2 p1 p2"),
    "OPENCV_FISHEYE": (5, "fx fy cx cy k1 k2 k3 k4"),
    "FULL_OPENCV": (6, "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6"),
    "SIMPLE_RADIAL_FISHEYE": (8, "f cx cy k1"),
    "RADIAL_FISHEYE": (9, "f cx cy k1 k2"),
}
PLACES = [(), ("sparse", "0"), ("sparse",), ("0",), ("colmap", "sparse", "0")]
MAX_NAME = 4096

Camera = tuple[int, str, int, int, list[float]]  # number, lens model, width, height, parameters
Photo = tuple[list[float], int, str]  # quaternion and translation, camera, name


def model_in(folder: Folder) -> list[Path]:
    """The files of cameras and of images, if there is a model."""
    first = folder.folder("0")
    is_scene = first is not None and (first.pictures or first.folder("images"))  # and not a model numbered 0
    for inner in filter(None, (folder.folder(*place) for place in PLACES if not (is_scene and place == ("0",)))):
        for suffix in ("bin", "txt"):
            if len(files := inner.matching(rf"(cameras|images)\.{suffix}")) == 2:
                return files
    return []


def colmap_shots(folder: Folder, files: list[Path]) -> Shots:
    """In the natural order of the pictures' names: COLMAP's own is arbitrary."""
    binary = files[0].suffix.lower() == ".bin"
    with reading(files[0], "COLMAP's cameras"):
        cameras = {camera[0]: _lens(*camera[1:]) for camera in (_binary_cameras if binary else _text_cameras)(files[0])}
    paths, rows, missing = [], [], []
    with reading(files[1], "COLMAP's images"):
        photos = sorted((_binary_photos if binary else _text_photos)(files[1]), key=lambda photo: natural(photo[2]))
        homes = (folder.folder(*[".."] * up, *inner) for up in range(4) for inner in _PICTURE_PLACES)
        home = next((home for home in homes if home and any(home.file(name) for *_, name in photos)), folder)
        for numbers, camera, name in photos:
            if (path := home.file(name)) is None:
                missing.append(name)
                continue
            if camera not in cameras or not np.isfinite(numbers).all() or not any(numbers[:4]):
                raise ValueError(f"the view {name} has no camera {camera}, or no finite pose")
            declared, intrinsics, distortion = cameras[camera]
            size, upright = picture_size(path, declared)
            pose, turn = np.eye(4), Rotation.from_quat(numbers[:4], scalar_first=True).as_matrix()
            pose[:3, :3], pose[:3, 3] = turn.T, -turn.T @ numbers[4:]
            rows.append(
                (size, upright, pose @ OPENCV_AXES, intrinsics * np.tile(np.divide(size, declared), 2), distortion)
            )
            paths.append(str(path.absolute()))
    with np.errstate(over="ignore"):  # what float32 cannot hold is named later, as an infinite pose
        return Shots(str(files[1]), paths, np.array(rows, ROW), True, missing)


_PICTURE_PLACES = [("images",), (), ("input",), ("images_2",), ("images_4",), ("images_8",)]


def _lens(model: str, width: int, height: int, numbers: list[float]) -> tuple[tuple[int, int], np.ndarray, list[float]]:
    if model not in LENSES:
        raise ValueError(f"the lens model {model} is not supported; run 'colmap image_undistorter' first")
    names = LENSES[model][1].split()
    if len(numbers) != len(names) or min(width, height) < 1 or not np.isfinite(numbers).all():
        raise ValueError(f"a {model} camera needs a size and {len(names)} numbers, not {width}x{height} and {numbers}")
    values = dict(zip(names, numbers, strict=True)) | {"fisheye": float("FISHEYE" in model)}
    intrinsics = [values[name if name in values else "f"] for name in ("fx", "fy", "cx", "cy")]
    return (width, height), np.array(intrinsics), [values.get(name, 0) for name in DISTORTION]


def _lines(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        yield from (line for line in map(str.strip, file) if line and not line.startswith("#"))


def _text_cameras(path: Path) -> Iterator[Camera]:
    for number, model, width, height, *numbers in map(str.split, _lines(path)):
        yield int(number), model.upper(), int(width), int(height), [float(value) for value in numbers]


def _text_photos(path: Path) -> Iterator[Photo]:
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
    models = {code: (model, len(names.split())) for model, (code, names) in LENSES.items()}
    with path.open("rb") as file:
        for _ in range(*_unpack(file, "<Q")):
            number, code, width, height = _unpack(file, "<IiQQ")
            model, count = models.get(code, (f"number {code}", 0))
            yield number, model, width, height, list(_unpack(file, f"<{count}d"))


def _binary_photos(path: Path) -> Iterator[Photo]:
    end = path.stat().st_size
    with path.open("rb") as file:
        for _ in range(*_unpack(file, "<Q")):
            _, *numbers, camera = _unpack(file, "<I7dI")
            start, name = file.tell(), file.read(MAX_NAME).partition(b"\0")[0]
            file.seek(start + len(name) + 1)
            if (after := 24 * _unpack(file, "<Q")[0] + file.tell()) > end:
                raise ValueError("it is truncated")
            file.seek(after)
            yield numbers, camera, name.decode()
