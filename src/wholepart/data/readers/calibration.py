"""Calibration files that OpenCV's ``FileStorage`` writes, as YAML, XML or JSON.

OpenCV fixes how a matrix is written, but not what it is called. So a key is known by the words that it starts or
ends with, and the rest of it names the camera: K1, camera_matrix_0, left_distortion, or R under cam2.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import scipy
import yaml
from jaxtyping import Float
from numpy import ndarray

from wholepart.data.readers.files import read_json, reading
from wholepart.data.readers.folder import natural
from wholepart.data.readers.lenses import Distortion, Lens
from wholepart.data.readers.naming import words
from wholepart.data.readers.optics import OPENCV_AXES, lens_from_matrix, pose_from_extrinsics

# For each quantity: how many numbers it may have (none for a word), and what people call it.
QUANTITIES: dict[str, tuple[tuple[int, ...], str]] = {
    "K": ((9,), "camera matrix, intrinsic matrix, intrinsics, intrinsic, mtx, k, m"),
    "D": (
        tuple(range(2, 15)),
        "distortion coefficients, distortion coeffs, dist coeffs, dist coeff, camera distortion, distortion, dist, d",
    ),
    "R": ((3, 9), "rotation matrix, rotation vector, rotation, rvec, rot, r"),
    "T": ((3,), "translation vector, translation, tvec, t"),
    "to camera": ((12, 16), "world to camera, extrinsic matrix, extrinsics, extrinsic, rt"),
    "to world": ((12, 16), "camera to world, camera pose, pose"),
    "width": ((1,), "image width, width"),
    "height": ((1,), "image height, height"),
    "size": ((2,), "image size, resolution"),
    "fisheye": ((1,), "fisheye model, fisheye"),
    "model": ((0,), "distortion model"),
    "xi": ((1,), "xi"),
    "cameras": ((1,), "n cameras"),
    "depth scale": ((1,), "depth scale"),
    "metres per unit": ((1,), "metres per unit, meters per unit"),
}
PHRASES = [(words(phrase), name) for name, (_, phrases) in QUANTITIES.items() for phrase in phrases.split(", ")]
CAMERA_WORDS = frozenset({"cam", "cams", "camera", "cameras"})
OPENCV_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4")
SHARED = ()  # The name of no camera. What is written under it holds for all of them.

Name = tuple[str, ...]
Values = dict[str, Any]


@dataclass(frozen=True)
class CalibratedCamera:
    lens: Lens
    pose: Float[ndarray, "4 4"]
    size: tuple[float, float] | None
    """(height, width), if the file states it."""


@dataclass(frozen=True)
class Calibration:
    cameras: dict[Name, CalibratedCamera]
    """By the plain words of their names, in natural order. It is empty if the files hold no camera matrix."""
    depth_scale: float | None
    metres_per_unit: float | None


def read_calibration(files: Sequence[Path]) -> Calibration:
    """Intrinsics and extrinsics may be in separate files."""
    found: dict[Name, Values] = defaultdict(dict)
    for file in files:
        with reading(file, "a calibration"):
            for camera, quantity, value in _quantities(_parsed(file), ()):
                found[camera][quantity] = value
    shared = found.pop(SHARED, {})
    names = [name for name, values in found.items() if "K" in values]
    if not names and "K" in shared:
        names = [name for name, values in found.items() if values.keys() & {"T", "to camera", "to world"}] or [SHARED]
    names.sort(key=lambda name: natural(" ".join(name)))

    with reading(" and ".join(map(str, files)), "a calibration"):
        poses = _poses([found[name] for name in names], shared, names)
        cameras = {name: _camera(shared | found[name], pose) for name, pose in zip(names, poses, strict=True)}
        return Calibration(cameras, _positive(shared, "depth scale"), _positive(shared, "metres per unit"))


def _parsed(file: Path) -> Any:
    if file.suffix.lower() == ".json":
        return read_json(file)
    try:
        if file.suffix.lower() == ".xml":
            return _from_xml(ElementTree.fromstring(file.read_bytes().lstrip()))
        # OpenCV's first line is not YAML's own, and old versions put no space after a colon.
        text = re.sub(r"^\s*%YAML.*", "", file.read_text("utf-8-sig"), flags=re.MULTILINE)
        return yaml.load(re.sub(r"(?<=\w):(?=[\d\[{-])", ": ", text), yaml.BaseLoader)  # It builds only text.
    except (ElementTree.ParseError, yaml.YAMLError) as error:
        raise ValueError(str(error)) from error


def _from_xml(element: ElementTree.Element) -> Any:
    if not len(element):
        return (element.text or "").replace('"', "").split()
    if all(child.tag == "_" for child in element):  # OpenCV's tag for the items of a list.
        return [_from_xml(child) for child in element]
    return {child.tag: _from_xml(child) for child in element}


def _quantities(node: Any, camera: Name) -> Iterator[tuple[Name, str, Any]]:
    """Whatever is recognised below a node, with the camera that it belongs to."""
    if isinstance(node, list):
        for index, item in enumerate(node):
            if isinstance(item, dict):
                own = next((item[key] for key in ("name", "camera_name", "id") if key in item), index)
                yield from _quantities(item, _camera_name(words(str(own))))
    elif isinstance(node, dict):
        for key, value in node.items():
            if recognised := _recognised(words(key), value):
                rest, quantity, content = recognised
                yield camera + _camera_name(rest), quantity, content
            else:
                is_section = any(words(key) == phrase for phrase, _ in PHRASES if len(phrase[0]) > 1)
                yield from _quantities(value, camera if is_section else _camera_name(words(key)))


def _recognised(key: Name, value: Any) -> tuple[Name, str, Any] | None:
    """What is left of a key, the quantity that it names, and the value as numbers or as a word."""
    numbers = _numbers(value)
    is_array = "data" in value if isinstance(value, dict) else isinstance(value, list) and len(value) > 2
    for phrase, quantity in PHRASES:
        if phrase not in (key[: len(phrase)], key[-len(phrase) :]):
            continue
        if numbers is None and is_array and not any(isinstance(item, dict) for item in value):
            raise ValueError(f"its '{' '.join(key)}' is no rectangular array of numbers")
        if (0 if numbers is None else numbers.size) in QUANTITIES[quantity][0]:
            rest = key[len(phrase) :] if key[: len(phrase)] == phrase else key[: -len(phrase)]
            return rest, quantity, str(value).lower() if numbers is None else numbers
    return None


def _numbers(value: Any) -> ndarray | None:
    content = value.get("data") if isinstance(value, dict) else value
    if isinstance(content, str) and content.lower() in ("true", "false"):
        content = content.lower() == "true"
    try:
        return None if content is None else np.array(content, float).ravel()
    except TypeError, ValueError:
        return None


def _camera_name(key: Name) -> Name:
    return tuple(word for word in key if word not in CAMERA_WORDS)


def _positive(values: Values, quantity: str) -> float | None:
    if quantity in values and not 0 < values[quantity][0] < np.inf:
        raise ValueError(f"its {quantity} must be positive, not {values[quantity][0]}")
    return float(values[quantity][0]) if quantity in values else None


def _poses(cameras: Sequence[Values], shared: Values, names: Sequence[Name]) -> list[ndarray]:
    """A camera without extrinsics is the one whose frame is the world. There can be only one such."""
    if len(cameras) == 2 and shared.keys() >= {"R", "T"}:
        # From stereoCalibrate: R and T lead from the first camera to the second. R1 and R2 only rectify.
        cameras = [{}, shared]
    elif len(cameras) == 1:
        cameras = [shared | cameras[0]]
    poses = [_pose(values, is_multicalib="cameras" in shared) for values in cameras]
    unposed = [" ".join(name) for name, pose in zip(names, poses, strict=True) if pose is None]
    if len(unposed) > 1:
        raise ValueError(f"the cameras {', '.join(unposed)} have no extrinsics; give each an R and a T")
    return [OPENCV_AXES if pose is None else pose for pose in poses]


def _pose(values: Values, *, is_multicalib: bool) -> ndarray | None:
    for quantity in ("to camera", "to world"):
        if quantity in values:
            matrix = np.vstack([values[quantity].reshape(-1, 4), [0, 0, 0, 1]])[:4]
            # What OpenCV's multicalib calls a camera's pose takes points to that camera.
            is_inverse = quantity == "to camera" or is_multicalib
            return (np.linalg.inv(matrix) if is_inverse else matrix) @ OPENCV_AXES
    if "R" not in values and "T" not in values:
        return None
    if values["R"].size == 9:
        rotation = values["R"].reshape(3, 3)
    else:
        rotation = scipy.spatial.transform.Rotation.from_rotvec(values["R"]).as_matrix()
    return pose_from_extrinsics(rotation, values["T"])


def _camera(values: Values, pose: ndarray) -> CalibratedCamera:
    size = None
    if "size" in values:
        size = float(values["size"][1]), float(values["size"][0])
    elif values.keys() >= {"width", "height"}:
        size = float(values["height"][0]), float(values["width"][0])
    return CalibratedCamera(lens_from_matrix(values["K"], _distortion(values)), pose, size)


def _distortion(values: Values) -> Distortion | None:
    coefficients = values.get("D", np.zeros(4))
    if "xi" in values or coefficients[len(OPENCV_COEFFICIENTS) :].any():
        raise ValueError("omnidirectional lenses and tilted sensors are not supported; undistort the pictures first")
    if values.get("fisheye", [0])[0] or re.search("fisheye|equidistant", values.get("model", "")):
        return Distortion.of("fisheye", dict(zip(("k1", "k2", "k3", "k4"), coefficients, strict=False)))
    return Distortion.of("opencv", dict(zip(OPENCV_COEFFICIENTS, coefficients, strict=False)))
