"""One photo with its depth map and its lens."""

import warnings
from os import PathLike

import numpy as np
import torch

from wholepart.data.readers.calibration import CalibratedCamera, read_calibration
from wholepart.data.readers.capture_set import read_captures
from wholepart.data.readers.captures import Capture
from wholepart.data.readers.files import reading
from wholepart.data.readers.layers import DepthFile
from wholepart.data.readers.lenses import Lens
from wholepart.data.readers.optics import lens_from_matrix
from wholepart.data.readers.rig import calibrated_shot
from wholepart.data.scene_set import SceneSet
from wholepart.errors import DataWarning, InputError
from wholepart.files import expanded
from wholepart.poses import Convention, with_opengl_axes
from wholepart.tensors import Array, as_tensor

KIND = "an RGB-D pair"
USUAL_METRES = (0.05, 5.0)  # The median depth of a scene that a depth camera can measure.
MAX_DEPTH_SCALE = 100  # Anything larger is a divisor, as Open3D's depth_scale is.


def read_rgbd(
    colour: str | PathLike[str],
    depth: str | PathLike[str],
    intrinsics: Array | str | PathLike[str],
    depth_scale: float | None = None,
    *,
    convention: Convention = "opengl",
) -> SceneSet:
    """One scene of one view, in metres, with the camera's own frame as the world.

    Args:
        colour: a picture.
        depth: a 16-bit picture, a TIFF of floats or a ``.npy`` file, registered to the picture at any resolution.
            It is along the camera's axis, and 0 or NaN is unknown.
        intrinsics: (fx, fy, cx, cy) as in `Cameras`, OpenCV's 3x3 K, or an OpenCV calibration file of one camera.
        depth_scale: the metres in one stored unit. By default whole numbers are millimetres, and floats are metres
            unless their median is 50 or more.
        convention: the axes of that world: "opengl" (right, up, back) or "opencv" (right, down, forward).
    """
    colour_path = expanded(colour)
    depth_path = expanded(depth)
    calibration = [expanded(intrinsics)] if isinstance(intrinsics, str | PathLike) else []
    for path in (colour_path, depth_path, *calibration):
        if not path.is_file():
            raise InputError(f"{path} was not found: there is no such file")
    if depth_scale is not None and not 0 < depth_scale < MAX_DEPTH_SCALE:
        raise InputError(f"depth_scale is the metres in one stored unit, as 0.001 for millimetres, not {depth_scale}")

    lens, size = _lens_and_size(intrinsics)
    pose = with_opengl_axes(torch.eye(4, dtype=torch.float64), convention).numpy()
    depth_file = DepthFile(str(depth_path.absolute()), depth_scale)
    shot = calibrated_shot(CalibratedCamera(lens, pose, size), colour_path, depth_file)
    _check_depth(shot.photo.aligned(depth_file.read(), depth_file.path), depth_file)
    capture = Capture(colour_path.stem, str(colour_path), [shot], calibration, metres_per_unit=1.0)
    return read_captures(str(colour_path), [capture], KIND)


def _lens_and_size(intrinsics: Array | str | PathLike[str]) -> tuple[Lens, tuple[float, float] | None]:
    if isinstance(intrinsics, str | PathLike):
        cameras = list(read_calibration([expanded(intrinsics)]).cameras.values())
        if len(cameras) != 1:
            raise InputError(f"{intrinsics} has {len(cameras)} camera matrices; expected that of the colour camera")
        return cameras[0].lens, cameras[0].size
    numbers = as_tensor("intrinsics", intrinsics, torch.float64)
    if numbers.numel() == 4:
        fx, fy, cx, cy = numbers.flatten().tolist()
        return Lens(fx, fy, cx, cy), None
    if numbers.numel() != 9:
        raise InputError(f"intrinsics has shape {tuple(numbers.shape)}; expected (fx, fy, cx, cy) or a 3x3 K")
    with reading("intrinsics", "a camera matrix"):
        return lens_from_matrix(numbers.tolist()), None


def _check_depth(depth: np.ndarray, file: DepthFile) -> None:
    """One view gives nothing to check a unit against, but for what depth cameras can measure."""
    if not (depth > 0).any():
        raise InputError(f"{file.path} holds no positive depth; it is the distance in front of the camera")
    median = float(np.median(depth[depth > 0]))
    if file.scale is None and not USUAL_METRES[0] < median < USUAL_METRES[1]:
        message = (
            f"the scene in {file.path} is {median:.3g} m away if one stored unit is {file.applied_scale():g} m; "
            "if it is not, give the depth scale"
        )
        warnings.warn(message, DataWarning, stacklevel=3)
