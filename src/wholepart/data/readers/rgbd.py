"""One photo with its depth map and its lens."""

import hashlib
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
# In metres. No sensor stores coarser steps, so a calibration file with a larger depth_scale means something else by
# it: millimetres, as in BOP, or a divisor.
COARSEST_DEPTH_STEP = 0.01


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
        depth_scale: the metres in one stored unit. By default it is the calibration file's. Failing that, whole
            numbers are millimetres, and floats are metres unless their median is 50 or more.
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

    lens, size, calibrated_scale = _calibrated(intrinsics)
    pose = with_opengl_axes(torch.eye(4, dtype=torch.float64), convention).numpy()
    depth_file = DepthFile(str(depth_path.absolute()), depth_scale or calibrated_scale)
    shot = calibrated_shot(CalibratedCamera(lens, pose, size), colour_path, depth_file)
    _check_depth(shot.photo.aligned(depth_file.read(), depth_file.path), depth_file, is_scale_given=bool(depth_scale))
    capture = Capture(colour_path.stem, str(colour_path), [shot], calibration, metres_per_unit=1.0)
    capture.rgbd = {
        "depth": depth_file.path,
        "intrinsics": str(calibration[0].absolute()) if calibration else list(lens.intrinsics),
        "depth_scale": None if depth_scale is None else float(depth_scale),
        "convention": convention,
        # A camera's next shot often takes this one's file name, and a pair has no poses to tell the two apart by.
        "sha256": hashlib.sha256(colour_path.read_bytes()).hexdigest(),
    }
    return read_captures(str(colour_path), [capture], KIND)


def _calibrated(intrinsics: Array | str | PathLike[str]) -> tuple[Lens, tuple[float, float] | None, float | None]:
    """The lens; and if a file states them, the size that was calibrated and the metres in one stored unit of depth."""
    if isinstance(intrinsics, str | PathLike):
        calibration = read_calibration([expanded(intrinsics)])
        cameras = list(calibration.cameras.values())
        if not cameras:
            raise InputError(
                f"{intrinsics} has no 3x3 camera matrix, under a key such as K or camera_matrix; "
                "give the lens's numbers instead, in the order fx, fy, cx, cy"
            )
        if len(cameras) != 1:
            raise InputError(f"{intrinsics} has {len(cameras)} camera matrices; expected that of the colour camera")
        step = (calibration.depth_scale or 0) * (calibration.metres_per_unit or 1)
        return cameras[0].lens, cameras[0].size, step if 0 < step <= COARSEST_DEPTH_STEP else None
    numbers = as_tensor("intrinsics", intrinsics, torch.float64)
    if numbers.numel() == 4:
        fx, fy, cx, cy = numbers.flatten().tolist()
        return Lens(fx, fy, cx, cy), None, None
    if numbers.numel() != 9:
        raise InputError(f"intrinsics has shape {tuple(numbers.shape)}; expected (fx, fy, cx, cy) or a 3x3 K")
    with reading("intrinsics", "a camera matrix"):
        return lens_from_matrix(numbers.tolist()), None, None


def _check_depth(depth: np.ndarray, file: DepthFile, *, is_scale_given: bool) -> None:
    """One view gives nothing to check a unit against, but for what depth cameras can measure."""
    if not (depth > 0).any():
        raise InputError(f"{file.path} holds no positive depth; it is the distance in front of the camera")
    median = float(np.median(depth[depth > 0]))
    if not is_scale_given and not USUAL_METRES[0] < median < USUAL_METRES[1]:
        message = (
            f"the scene in {file.path} is {median:.3g} m away if one stored unit is {file.applied_scale():g} m; "
            "if it is not, give the depth scale"
        )
        warnings.warn(message, DataWarning, stacklevel=3)
