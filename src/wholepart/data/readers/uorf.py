"""uORF's folders: the pictures of all scenes side by side, each with its pose in a text file."""

import re
from pathlib import Path

import numpy as np

from wholepart.data.readers.files import Folder, reading
from wholepart.data.readers.optics import DISTORTION, OPENCV_AXES
from wholepart.data.readers.shots import ROW, Shots, picture_size
from wholepart.errors import InputError

KIND = "a uORF folder"
SCENE = re.compile(r"sc(\d{4,})", re.IGNORECASE)


def is_uorf(folder: Folder) -> bool:
    return any(name.lower().endswith("_rt.txt") and SCENE.search(name) for name in folder.names)


def uorf_shots(folder: Folder) -> list[Shots]:
    """Masks are left out: nothing says that an object keeps its colour from view to view."""
    groups: dict[int, list[Path]] = {}
    for file in folder.matching(r".*sc\d{4,}.*_rt\.txt"):
        groups.setdefault(int(SCENE.findall(file.name)[0]), []).append(file)
    for name in folder.matching(r".*sc\d{4,}_az\d+\.png"):
        if not folder.file(f"{name.stem}_RT.txt"):
            raise InputError(f"{name} has no pose: {name.stem}_RT.txt is missing")
    return [_scene(folder, number, groups[number]) for number in sorted(groups)]


def _scene(folder: Folder, number: int, files: list[Path]) -> Shots:
    paths, rows, missing = [], [], []
    for file in files:
        if (path := folder.file(file.name[:-7], (".png", ".jpg"))) is None:
            missing.append(f"{file.name[:-7]}.png")
            continue
        with reading(file, "a 4x4 pose"):
            pose = np.array(re.split(r"[\s,;]+", file.read_text("utf-8-sig").strip()), float).reshape(4, 4)
        (width, height), upright = picture_size(path, None)
        intrinsics = 350 / 320 * width, 350 / 240 * height, width / 2, height / 2  # from uORF's code: no file has them
        rows.append(((width, height), upright, pose @ OPENCV_AXES, intrinsics, [0] * len(DISTORTION)))
        paths.append(str(path.absolute()))
    return Shots(f"{folder.path}, sc{number:04}", paths, np.array(rows, ROW), True, missing)
