"""uORF's folders: the pictures of all scenes side by side, each with its pose in a text file."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wholepart.data.readers.captures import Capture, Shot
from wholepart.data.readers.files import reading
from wholepart.data.readers.folder import Folder
from wholepart.data.readers.lenses import Lens
from wholepart.data.readers.optics import OPENCV_AXES
from wholepart.data.readers.photo import Photo
from wholepart.errors import InputError

KIND = "a uORF folder"
SCENE = re.compile(r"sc(\d{4,})", re.IGNORECASE)
POSE_SUFFIX = "_RT.txt"
FOCAL_X, FOCAL_Y = 350 / 320, 350 / 240  # In widths and in heights. They are from uORF's code: no file has them.


def is_uorf(folder: Folder) -> bool:
    return any(name.lower().endswith(POSE_SUFFIX.lower()) and SCENE.search(name) for name in folder.names)


def uorf_captures(folder: Folder) -> list[Capture]:
    """Masks are left out: nothing says that an object keeps its colour from view to view."""
    pose_files = defaultdict(list)
    for file in folder.matching(r".*sc\d{4,}.*_rt\.txt"):
        pose_files[int(SCENE.findall(file.name)[0])].append(file)
    for photo in folder.matching(r".*sc\d{4,}_az\d+\.png"):
        if not folder.file(photo.stem + POSE_SUFFIX):
            raise InputError(f"{photo} has no pose: {photo.stem}{POSE_SUFFIX} is missing")
    return [_capture(folder, f"sc{number:04}", pose_files[number]) for number in sorted(pose_files)]


def _capture(folder: Folder, name: str, pose_files: Sequence[Path]) -> Capture:
    shots = []
    missing = []
    for file in pose_files:
        stem = file.name[: -len(POSE_SUFFIX)]
        if (path := folder.file(stem, (".png", ".jpg"))) is None:
            missing.append(f"{stem}.png")
            continue
        with reading(file, "a 4x4 pose"):
            pose = np.array(re.split(r"[\s,;]+", file.read_text("utf-8-sig").strip()), float).reshape(4, 4)
        photo = Photo.open(path)
        height, width = photo.size
        shots.append(Shot(photo, Lens(FOCAL_X * width, FOCAL_Y * height, width / 2, height / 2), pose @ OPENCV_AXES))
    return Capture(name, f"{folder.path}, {name}", shots, pose_files, missing)
