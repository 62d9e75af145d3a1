"""The folder that a Kubric worker writes for a scene: ``rgba_00000.png`` with its layers, and ``metadata.json``."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float
from numpy import ndarray

from wholepart.data.readers.captures import Capture, Shot
from wholepart.data.readers.files import read_json, reading
from wholepart.data.readers.folder import Folder, own_name
from wholepart.data.readers.layers import DepthFile
from wholepart.data.readers.lenses import Lens
from wholepart.data.readers.photo import Photo
from wholepart.errors import DataWarning

KIND = "a Kubric folder"
PHOTO = r"rgba?_(\d{5})\.png"
STILL = 0.01  # In metres. An object that a simulation has let settle moves by less.


def is_kubric(folder: Folder) -> bool:
    """Photos named as Kubric's are not enough: they must have its segmentation or its cameras beside them."""
    if not folder.matching(PHOTO):
        return False
    return bool(folder.matching(r"segmentation_\d{5}\.png")) or "camera" in _metadata(folder)[1]


def kubric_capture(folder: Folder) -> Capture:
    """Frames become views. Without cameras there is no depth, since Kubric's is along each pixel's ray."""
    file, metadata = _metadata(folder)
    photos = {int(re.findall(r"\d+", path.name)[0]): path for path in folder.matching(PHOTO)}  # rgba_ wins over rgb_
    capture = Capture(own_name(folder.path), str(folder.path), [])
    if file is None or "camera" not in metadata:
        capture.shots = [Shot(Photo.open(photos[n]), labels=_layer(folder, "segmentation", n)) for n in sorted(photos)]
        return capture

    with reading(file, "Kubric's metadata"):
        poses = _poses(metadata["camera"])
        focal = float(metadata["camera"]["focal_length"]) / float(metadata["camera"]["sensor_width"])
        if "instances" in metadata:
            capture.count = len(metadata["instances"])
            _warn_of_motion(metadata["instances"])
    for frame in sorted(photos.keys() & range(len(poses))):
        photo = Photo.open(photos[frame])
        height, width = photo.size
        lens = Lens(focal * width, focal * width, width / 2, height / 2)
        depth_path = _layer(folder, "depth", frame)
        depth = None if depth_path is None else DepthFile(depth_path, 1.0, ray_focal=focal)
        capture.shots.append(Shot(photo, lens, poses[frame], depth, labels=_layer(folder, "segmentation", frame)))
    capture.origin = str(file)
    capture.files = [file]
    capture.missing = [f"rgba_{frame:05}.png" for frame in range(len(poses)) if frame not in photos]
    capture.metres_per_unit = 1.0
    return capture


def _metadata(folder: Folder) -> tuple[Path | None, dict[str, Any]]:
    file = folder.file("metadata.json")
    content = read_json(file) if file else None
    return file, content if isinstance(content, dict) else {}


def _layer(folder: Folder, name: str, frame: int) -> str | None:
    path = folder.file(f"{name}_{frame:05}", (".tiff", ".tif") if name == "depth" else (".png",))
    return None if path is None else str(path.absolute())


def _poses(camera: dict[str, Any]) -> Float[ndarray, "V 4 4"]:
    """Kubric's cameras have OpenGL's axes, and its quaternions have w first."""
    positions = np.array(camera["positions"], float).reshape(-1, 3)
    quaternions = np.array(camera["quaternions"], float).reshape(len(positions), 4)
    pose = np.tile(np.eye(4), (len(positions), 1, 1))
    pose[:, :3, :3] = scipy.spatial.transform.Rotation.from_quat(quaternions, scalar_first=True).as_matrix()
    pose[:, :3, 3] = positions
    return pose


def _warn_of_motion(instances: list[dict[str, Any]]) -> None:
    tracks = (np.array(thing["positions"], float).reshape(-1, 3) for thing in instances if "positions" in thing)
    if any(np.ptp(track, axis=0).max() > STILL for track in tracks):
        message = "the objects of these Kubric scenes move, but their frames are read as views of a scene at rest"
        warnings.warn(message, DataWarning, stacklevel=2)
