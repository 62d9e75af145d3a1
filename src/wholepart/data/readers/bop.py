"""The BOP benchmark's scene folders: ``scene_camera.json`` beside rgb/, depth/ and the objects' masks.

Lengths are in millimetres, and cameras have OpenCV's axes and pixel centres.
"""

import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float
from numpy import ndarray

from wholepart.data.readers.captures import Capture, Shot
from wholepart.data.readers.files import SUFFIXES, lowered, read_json, reading, some
from wholepart.data.readers.folder import Folder, own_name
from wholepart.data.readers.layers import MILLIMETRE, DepthFile, ObjectMasks
from wholepart.data.readers.optics import OPENCV_AXES, lens_from_matrix, pose_from_extrinsics
from wholepart.data.readers.photo import Photo
from wholepart.errors import DataWarning

KIND = "a BOP scene"
CAMERA_FILE = r"scene_camera(_\w+)?\.json"  # Sets with several sensors have one for each.
SAME_PLACE = 30  # In millimetres. The annotations of an object that stands still wander by less.
MAX_OBJECTS = 255


@dataclass
class Frame:
    shot: Shot
    number: int
    has_pose: bool
    kinds: list[int] | None = None
    """Each annotated object's model, in the order of its masks' numbers."""
    places: Float[ndarray, "N 3"] = field(default_factory=lambda: np.zeros((0, 3)))


@dataclass
class Arrangement:
    """Frames that show the same objects in the same places. An object's label is its index here, plus one."""

    frames: list[Frame] = field(default_factory=list)
    labels: list[tuple[int, ...]] = field(default_factory=list)
    kinds: list[int] = field(default_factory=list)
    places: Float[ndarray, "K 3"] = field(default_factory=lambda: np.zeros((0, 3)))

    def matches(self, frame: Frame) -> dict[int, int]:
        """For those of the frame's objects that are here already, their indices."""
        distance = np.linalg.norm(frame.places[:, None] - self.places, axis=-1)
        is_candidate = np.equal.outer(frame.kinds or [], self.kinds) & (distance < SAME_PLACE)
        own, known = scipy.optimize.linear_sum_assignment(np.where(is_candidate, distance, 1e6 * SAME_PLACE))
        return {int(i): int(k) for i, k in zip(own, known, strict=True) if is_candidate[i, k]}

    def continues_in(self, frame: Frame) -> bool:
        if not frame.has_pose or not self.frames[-1].has_pose:
            return False
        return (
            not frame.kinds or not self.kinds or 2 * len(self.matches(frame)) > min(len(frame.kinds), len(self.kinds))
        )

    def add(self, frame: Frame) -> None:
        indices = self.matches(frame)
        for i, kind in enumerate(frame.kinds or []):
            if i not in indices:
                indices[i] = len(self.kinds)
                self.kinds.append(kind)
                self.places = np.vstack([self.places, frame.places[i]])
        self.frames.append(frame)
        self.labels.append(tuple(indices[i] + 1 for i in range(len(indices))))


def camera_files_in(folder: Folder) -> list[Path]:
    return folder.matching(r"scene_camera\.json") or folder.matching(CAMERA_FILE)


def bop_captures(folder: Folder, camera_files: Sequence[Path]) -> list[Capture]:
    """A folder is several scenes if its objects are rearranged, as they are every 25 frames of BOP's rendered sets.

    Frames without a camera pose are scenes of one view each, in the camera's own frame.
    """
    camera_file = _choose_sensor(folder, camera_files)
    sensor = camera_file.stem[len("scene_camera") :]
    truth_file = folder.file(f"scene_gt{sensor}.json")
    frames, missing = _frames(folder, camera_file, truth_file, sensor)
    arrangements: list[Arrangement] = []
    for frame in frames:
        if not arrangements or not arrangements[-1].continues_in(frame):
            arrangements.append(Arrangement())
        arrangements[-1].add(frame)

    name = own_name(folder.path)
    files = [camera_file, truth_file] if truth_file else [camera_file]
    visible = _MaskFolder(folder, f"mask_visib{sensor}")
    complete = _MaskFolder(folder, f"mask{sensor}")
    captures = []
    for arrangement in arrangements:
        shots = [
            replace(frame.shot, labels=visible.of(frame, labels), complete_masks=complete.of(frame, labels))
            for frame, labels in zip(arrangement.frames, arrangement.labels, strict=True)
        ]
        own = name if len(arrangements) == 1 else f"{name}-{shots[0].photo.stem}"
        capture = Capture(own, str(camera_file), shots, files, metres_per_unit=MILLIMETRE, has_sure_depth_unit=False)
        if all(frame.kinds is not None for frame in arrangement.frames):
            capture.count = len(arrangement.kinds)
            capture.position = arrangement.places
        captures.append(capture)
    if missing or not captures:
        captures.append(Capture(name, str(camera_file), [], files, missing))
    return captures


class _MaskFolder:
    """Masks are named IMAGE_OBJECT.png. The annotations say which there are, so the folder is listed only without."""

    def __init__(self, scene: Folder, name: str) -> None:
        self.path = next((scene.path.absolute() / inner for inner in scene.subfolders if inner.lower() == name), None)
        self.counts: Counter[str] | None = None

    def of(self, frame: Frame, labels: tuple[int, ...]) -> ObjectMasks | None:
        if self.path is None:
            return None
        if frame.kinds is None:
            if self.counts is None:
                self.counts = Counter(name.partition("_")[0] for name in Folder(self.path).pictures)
            labels = tuple(range(1, 1 + self.counts[f"{frame.number:06}"]))
        if max(labels, default=0) > MAX_OBJECTS:
            return None
        return ObjectMasks(os.path.join(self.path, f"{frame.number:06}_"), labels)


def _choose_sensor(folder: Folder, camera_files: Sequence[Path]) -> Path:
    """One with depth if there is any, and then one with colour."""

    def merit(file: Path) -> list[bool]:
        sensor = file.stem[len("scene_camera") :].lower()
        return [f"{layer}{sensor}" in map(str.lower, folder.subfolders) for layer in ("depth", "rgb")]

    chosen = max(camera_files, key=merit)
    if others := [file.name for file in camera_files if file != chosen]:
        message = f"of BOP's sensors, {chosen.name} is read; name a scene's file to read another: {some(others)}"
        warnings.warn(message, DataWarning, stacklevel=2)
    return chosen


def _frames(folder: Folder, camera_file: Path, truth_file: Path | None, sensor: str) -> tuple[list[Frame], list[str]]:
    """In the order of their numbers; and those that are listed but have no picture."""
    cameras = _by_frame(camera_file)
    truth = _by_frame(truth_file) if truth_file else {}
    photos = _numbered(folder.folder(f"rgb{sensor}") or folder.folder(f"gray{sensor}"))
    depths = _numbered(folder.folder(f"depth{sensor}"))
    frames = []
    for number in sorted(cameras.keys() & photos.keys()):
        with reading(f"frame {number} of {camera_file}", "a BOP camera"):
            frame = _frame(number, lowered(cameras[number]), photos[number], depths.get(number))
        if number in truth:
            with reading(f"frame {number} of {truth_file}", "BOP's annotations"):
                _annotate(frame, [lowered(thing) for thing in truth[number]])
        frames.append(frame)
    return frames, [f"{number:06}" for number in sorted(cameras.keys() - photos.keys())]


def _by_frame(file: Path) -> dict[int, Any]:
    with reading(file, "a BOP file, with an entry for each frame's number"):
        return {int(number): entry for number, entry in read_json(file).items()}


def _numbered(folder: Folder | None) -> dict[int, Path]:
    pattern = rf"\d+({'|'.join(map(re.escape, SUFFIXES))})"
    return {} if folder is None else {int(path.stem): path.absolute() for path in folder.matching(pattern)}


def _frame(number: int, camera: dict[str, Any], photo: Path, depth: Path | None) -> Frame:
    has_pose = "cam_r_w2c" in camera or "cam_t_w2c" in camera
    pose = OPENCV_AXES
    if has_pose:
        rotation = np.array(camera["cam_r_w2c"], float).reshape(3, 3)
        pose = pose_from_extrinsics(rotation, np.array(camera["cam_t_w2c"], float).reshape(3))
    depth_file = None
    if depth is not None:
        depth_file = DepthFile(str(depth), float(camera["depth_scale"]))
        if not 0 < float(camera["depth_scale"]) < np.inf:
            raise ValueError(f"its depth_scale is {camera['depth_scale']}; it is one stored unit in millimetres")
    return Frame(Shot(Photo.open(photo), lens_from_matrix(camera["cam_k"]), pose, depth_file), number, has_pose)


def _annotate(frame: Frame, objects: Sequence[dict[str, Any]]) -> None:
    assert frame.shot.pose is not None
    to_world = frame.shot.pose @ OPENCV_AXES
    in_camera = np.array([thing["cam_t_m2c"] for thing in objects], float).reshape(-1, 3)
    if not np.isfinite(in_camera).all():
        raise ValueError("an object's cam_t_m2c is not finite")
    frame.kinds = [int(thing["obj_id"]) for thing in objects]
    frame.places = in_camera @ to_world[:3, :3].T + to_world[:3, 3]
