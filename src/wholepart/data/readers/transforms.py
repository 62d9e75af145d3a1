"""``transforms.json``, as NeRF, instant-ngp and nerfstudio write it."""

import math
from collections import ChainMap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wholepart.data.readers.files import SUFFIXES, Folder, read_json, reading
from wholepart.data.readers.optics import DISTORTION
from wholepart.data.readers.shots import ROW, Shots, picture_size

KIND = "transforms.json"
LENSES = {"SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV", "OPENCV_FISHEYE"}


def transforms_in(folder: Folder) -> list[Path]:
    """One file; or else the splits, which are views of the same scene."""
    splits = [path for split in ("train", "val", "test") for path in folder.matching(rf"transforms_{split}\.json")]
    return folder.matching(r"transforms\.json") or splits


def transforms_shots(folder: Folder, files: list[Path]) -> Shots:
    paths, rows, missing = [], [], []
    for file in files:
        with reading(file, KIND):
            content = _lowered(read_json(file))
            frames = list(content["frames"])
        for view, frame in enumerate(frames):
            with reading(f"view {view} of {file}", "a frame"):
                frame = ChainMap(_lowered(frame), content)
                if (path := _find(folder, frame["file_path"])) is None:
                    missing.append(frame["file_path"])
                    continue
                declared = (float(frame["w"]), float(frame["h"])) if "w" in frame and "h" in frame else None
                size, upright = picture_size(path, declared)
                intrinsics = _intrinsics(frame, declared or size) * np.tile(np.divide(size, declared or size), 2)
                rows.append((size, upright, _pose(frame["transform_matrix"]), intrinsics, _distortion(frame)))
                paths.append(str(path.absolute()))
    return Shots(str(files[0]), paths, np.array(rows, ROW), True, missing)


def _lowered(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name.lower(): value for name, value in values.items() if value is not None}


def _find(folder: Folder, listed: str) -> Path | None:
    """Captures are often shared with only their reduced copies, in ``images_2`` and the like."""
    first, _, rest = listed.replace("\\", "/").removeprefix("./").partition("/")
    names = [listed, *(f"{first}_{factor}/{rest}" for factor in (2, 4, 8) if rest)]
    return next(filter(None, (folder.file(name, SUFFIXES) for name in names)), None)


def _pose(matrix: Any) -> np.ndarray:
    pose = np.array(matrix, float)
    if pose.shape not in ((4, 4), (3, 4), (16,), (12,)):
        raise ValueError(f"its transform_matrix has shape {pose.shape}; expected (4, 4)")
    return np.vstack([pose.reshape(-1, 4), [0, 0, 0, 1]])[:4]


def _intrinsics(frame: ChainMap[str, Any], size: tuple[float, float]) -> np.ndarray:
    def focal(values: Mapping[str, Any], axis: str, side: float) -> float | None:
        if f"fl_{axis}" in values:
            return float(values[f"fl_{axis}"])
        for name, unit in ((f"camera_angle_{axis}", 1.0), (f"{axis}_fov", math.pi / 180)):
            if name in values:
                if not 0 < unit * float(values[name]) < math.pi:
                    raise ValueError(f"{name} is {values[name]}; camera angles are in radians, and fovs in degrees")
                return side / 2 / math.tan(unit * float(values[name]) / 2)
        return None

    for values in frame.maps:  # a frame's own lens comes before the file's, whichever way each is given
        fx, fy = focal(values, "x", size[0]), focal(values, "y", size[1])
        if fx is not None or fy is not None:
            centre = frame.get("cx", size[0] / 2), frame.get("cy", size[1] / 2)
            return np.array([fy if fx is None else fx, fx if fy is None else fy, *centre], float)
    raise ValueError("it has no focal length; give fl_x in pixels, or camera_angle_x in radians")


def _distortion(frame: Mapping[str, Any]) -> list[float]:
    lens = str(frame.get("camera_model", "OPENCV")).upper()
    if lens not in LENSES:
        raise ValueError(f"its camera_model is {lens}, and only {', '.join(sorted(LENSES))} are supported")
    values = {
        **frame,
        **dict(zip(("k1", "k2", "k3", "k4", "p1", "p2"), frame.get("distortion_params", ()), strict=False)),
    }
    values["fisheye"] = lens == "OPENCV_FISHEYE" or bool(frame.get("is_fisheye"))
    if float(values.get("k4", 0)) and not values["fisheye"] and lens != "FULL_OPENCV":
        raise ValueError("programs disagree on what k4 means outside a fisheye; undistort the pictures first")
    return [float(values.get(name, 0)) for name in DISTORTION]
