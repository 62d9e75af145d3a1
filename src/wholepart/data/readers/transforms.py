"""``transforms.json``, as NeRF, instant-ngp and nerfstudio write it."""

import math
import re
import warnings
from collections import ChainMap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy import ndarray

from wholepart.data.readers.captures import Capture, Shot
from wholepart.data.readers.files import SUFFIXES, lowered, read_json, reading, some
from wholepart.data.readers.folder import Folder, own_name
from wholepart.data.readers.layers import DEPTH_SUFFIXES, DepthFile
from wholepart.data.readers.lenses import Distortion, Lens
from wholepart.data.readers.photo import Photo
from wholepart.errors import DataWarning

KIND = "transforms.json"
LENSES = {"SIMPLE_PINHOLE", "PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV", "OPENCV_FISHEYE"}
NGP_LENSES = ("latlong", "equirectangular", "orthographic")  # instant-ngp has a key for each
COEFFICIENTS = ("k1", "k2", "k3", "k4", "p1", "p2", "k5", "k6")  # nerfstudio's distortion_params lists the first six
DEPTH_SCALES = ("depth_unit_scale_factor", "integer_depth_scale")  # nerfstudio's name, and instant-ngp's
REDUCED_FOLDER = re.compile(r"(.+)_(\d{1,3})")

Frame = ChainMap[str, Any]  # a frame's own keys, then its file's


def transforms_in(folder: Folder) -> list[Path]:
    """One file; or else the splits, which are views of the same scene."""
    splits = [path for split in ("train", "val", "test") for path in folder.matching(rf"transforms_{split}\.json")]
    return folder.matching(r"transforms\.json") or splits


def transforms_capture(folder: Folder, files: Sequence[Path]) -> Capture:
    shots: list[Shot] = []
    missing: list[str] = []
    missing_layers: list[str] = []
    for file in files:
        with reading(file, KIND):
            content = lowered(read_json(file))
            frames = list(content["frames"])
        for view, own_keys in enumerate(frames):
            with reading(f"view {view} of {file}", "a frame"):
                frame = ChainMap(lowered(own_keys), content)
                if shot := _shot(folder, frame, missing_layers):
                    shots.append(shot)
                else:
                    missing.append(frame["file_path"])
    if missing_layers:
        message = f"{len(missing_layers)} depth maps or masks that {files[0]} lists are missing: {some(missing_layers)}"
        warnings.warn(message, DataWarning, stacklevel=2)

    # nerfstudio turns depths into metres, and so takes the poses to be in metres. A factor of the user's says nothing.
    scales = {shot.depth.scale for shot in shots if shot.depth}
    metres_per_unit = 1.0 if scales and scales <= {None, 1e-3} else None
    name = own_name(folder.path)
    return Capture(name, str(files[0]), shots, files, missing, metres_per_unit, has_sure_depth_unit=False)


def _shot(folder: Folder, frame: Frame, missing_layers: list[str]) -> Shot | None:
    path, reduction = _find(folder, frame["file_path"], "images", SUFFIXES)
    if path is None:
        return None

    def layer(listed: str | None, reduced_folder: str, suffixes: Sequence[str]) -> str | None:
        found = _find(folder, listed, reduced_folder, suffixes)[0] if listed else None
        if listed and found is None:
            missing_layers.append(listed)
        return None if found is None else str(found.absolute())

    photo, declared = _photo_and_declared_size(Photo.open(path), reduction, frame)
    lens = Lens(*_intrinsics(frame, declared), _distortion(frame)).rescaled(declared, photo.size)
    depth_path = layer(frame.get("depth_file_path", frame.get("depth_path")), "depths", DEPTH_SUFFIXES)
    depth = None if depth_path is None else DepthFile(depth_path, _depth_scale(frame))
    return Shot(photo, lens, _pose(frame), depth, layer(frame.get("mask_path"), "masks", SUFFIXES))


def _find(folder: Folder, listed: str, usual_folder: str, suffixes: Sequence[str]) -> tuple[Path | None, int]:
    """A listed file, and how many times it was reduced.

    Captures are often shared with only their reduced copies, in ``images_2`` and the like. The largest is taken.
    """
    if path := folder.file(listed, suffixes):
        return path, 1
    parts = [part for part in listed.replace("\\", "/").split("/") if part not in ("", ".")]
    for match in filter(None, map(REDUCED_FOLDER.fullmatch, folder.subfolders)):
        if parts and match[1].lower() in (usual_folder, parts[0].lower()):
            for inner in ("/".join(parts[1:]), parts[-1]):  # nerfstudio keeps no subfolders in a reduced copy.
                if inner and (path := folder.file(f"{match[0]}/{inner}", suffixes)):
                    return path, max(1, int(match[2]))
    return None, 1


def _photo_and_declared_size(photo: Photo, reduction: int, frame: Frame) -> tuple[Photo, tuple[float, float]]:
    """The photo, turned or not, and the (height, width) that the frame's intrinsics are for."""
    if frame.get("apply_exif_rotation"):
        photo = photo.upright()
    if "w" in frame and "h" in frame:
        declared = float(frame["h"]), float(frame["w"])
        return photo.fitting(declared), declared
    if "cx" not in frame or "cy" not in frame:
        return photo, (photo.size[0] * reduction, photo.size[1] * reduction)

    # The principal point is near the middle, which tells whether it was measured before or after a reduction.
    cx, cy = float(frame["cx"]), float(frame["cy"])
    listed_reduction = re.fullmatch(r"images_([1-9]\d?)", Path(photo.path).parent.name, re.IGNORECASE)
    readings = []
    for factor in (reduction, int(listed_reduction[1]) if listed_reduction else 1, 1):
        turned = photo.centred_on(cx / factor, cy / factor)
        readings.append((turned, (turned.size[0] * factor, turned.size[1] * factor)))
    return min(readings, key=lambda reading: math.dist(reading[1], (2 * cy, 2 * cx)))


def _pose(frame: Frame) -> Float[ndarray, "4 4"]:
    """Of a camera that moved during its exposure, instant-ngp gives two poses. The first is taken."""
    is_moving = "transform_matrix" not in frame and "transform_matrix_start" in frame
    pose = np.array(frame["transform_matrix_start" if is_moving else "transform_matrix"], float)
    if pose.shape not in ((4, 4), (3, 4), (16,), (12,)):
        raise ValueError(f"its transform_matrix has shape {pose.shape}; expected (4, 4)")
    return pose.reshape(4, 4) if pose.size == 16 else np.vstack([pose.reshape(3, 4), [0, 0, 0, 1]])


def _intrinsics(frame: Frame, size: tuple[float, float]) -> tuple[float, float, float, float]:
    height, width = size
    for values in frame.maps:  # A frame's own lens comes before its file's, whichever way each is given.
        focals = [focal for focal in (_focal(values, "x", width), _focal(values, "y", height)) if focal is not None]
        if focals:
            return focals[0], focals[-1], float(frame.get("cx", width / 2)), float(frame.get("cy", height / 2))
    _distortion(frame)  # A panorama has no focal length, and is better refused as what it is.
    raise ValueError("it has no focal length; give fl_x in pixels, or camera_angle_x in radians")


def _focal(values: Mapping[str, Any], axis: str, side: float) -> float | None:
    if f"fl_{axis}" in values:
        return float(values[f"fl_{axis}"])
    for name, radians_per_unit in ((f"camera_angle_{axis}", 1.0), (f"{axis}_fov", math.pi / 180)):
        if name in values:
            angle = radians_per_unit * float(values[name])
            if not 0 < angle < math.pi:
                raise ValueError(f"{name} is {values[name]}; camera angles are in radians, and fovs in degrees")
            return side / 2 / math.tan(angle / 2)
    return None


def _distortion(frame: Frame) -> Distortion | None:
    lens = next((name for name in NGP_LENSES if frame.get(name)), frame.get("camera_model", "OPENCV"))
    lens = "FTHETA" if "ftheta_p0" in frame else str(lens).upper()
    if lens not in LENSES:
        raise ValueError(f"its lens is {lens}, and only {', '.join(sorted(LENSES))} are supported")
    values = {name: float(frame[name]) for name in COEFFICIENTS if name in frame}
    values.update(zip(COEFFICIENTS[:6], frame.get("distortion_params", ()), strict=False))
    is_fisheye = lens == "OPENCV_FISHEYE" or bool(frame.get("is_fisheye"))
    if values.get("k4") and not is_fisheye and lens != "FULL_OPENCV":
        raise ValueError("programs disagree on what k4 means outside a fisheye; undistort the pictures first")
    return Distortion.of("fisheye" if is_fisheye else "opencv", values)


def _depth_scale(frame: Frame) -> float | None:
    for name in DEPTH_SCALES:
        if name in frame:
            if not 0 < float(frame[name]) < math.inf:
                raise ValueError(f"{name} is {frame[name]}; it is the length of one stored unit, in the poses' units")
            return float(frame[name])
    return None
