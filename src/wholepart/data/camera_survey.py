"""One pass over a set's cameras as it is opened, so that no job meets a bad one hours later."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Shaped
from numpy import ndarray

from wholepart.data.layout import CAMERA_FIELDS, Computed, Field
from wholepart.errors import InputError
from wholepart.geometry.checks import has_focal_lengths, holds_rotation
from wholepart.poses import needs_float64, rigid

BLOCK_VIEWS = 1 << 16
LARGEST = np.finfo(np.float32).max

Read = Callable[[str, slice], ndarray]


@dataclass
class CameraSurvey:
    has_scaled_poses: bool = False
    is_far: bool = False
    """Whether a scene lies so far from the origin that its poses and positions need float64."""


def survey_cameras(fields: Mapping[str, Field], read: Read, origin_of: Callable[[int], str]) -> CameraSurvey:
    """Refuses a camera that cannot be, and names its place. Cameras that a reader computes are its own to check."""
    survey = CameraSurvey()
    names = [name for name in CAMERA_FIELDS if name in fields and not isinstance(fields[name], Computed)]
    scenes, views = fields["image"].shape[:2]
    step = max(1, BLOCK_VIEWS // views)
    for first in range(0, scenes, step):
        rows = slice(first, min(first + step, scenes))
        block = {name: read(name, rows) for name in names}
        valid = block.pop("valid").astype(bool) if "valid" in block else np.ones((rows.stop - first, views), bool)
        if "pose" in block:
            stored = block["pose"]
            block["pose"] = without_scale(stored, valid)
            survey.has_scaled_poses |= not np.array_equal(block["pose"][valid], stored[valid])
            survey.is_far |= _is_far(block["pose"][..., :3, 3], valid, stored.dtype)
        elif "position" in fields and fields["position"].dtype.itemsize >= 8:
            position = read("position", rows)
            survey.is_far |= _is_far(position, np.isfinite(position[..., 0]), position.dtype)
        for name, fault, is_faulty in _faults(block):
            if (is_faulty & valid).any():
                scene, view = (np.argwhere(is_faulty & valid)[0] + (first, 0)).tolist()
                raise InputError(
                    f"{origin_of(scene)}: {name} of scene {scene}, view {view} {fault}; fix it, or drop the view"
                )
    return survey


def without_scale(
    pose: Shaped[ndarray, "*scenes V 4 4"], valid: Shaped[ndarray, "*scenes V"]
) -> Float[ndarray, "*scenes V 4 4"]:
    return rigid(torch.from_numpy(pose.astype(float)), torch.from_numpy(valid.astype(bool))).numpy()


def _is_far(points: Shaped[ndarray, "S N 3"], valid: Bool[ndarray, "S N"], stored: np.dtype) -> bool:
    return stored.itemsize >= 8 and needs_float64(torch.from_numpy(points.astype(float)), torch.from_numpy(valid))


def _faults(block: Mapping[str, ndarray]) -> Iterator[tuple[str, str, Bool[ndarray, "S V"]]]:
    """Each thing that can be wrong: the field, the words for it, and the views that it is true of."""
    for name, array in block.items():
        yield name, "is NaN or infinite", ~(np.abs(array) <= LARGEST).all(tuple(range(2, array.ndim)))
    if "pose" in block:
        with np.errstate(all="ignore"):  # Padding may hold anything.
            handedness = np.linalg.det(block["pose"][..., :3, :3])
        yield "pose", "holds no rotation", ~holds_rotation(torch.from_numpy(block["pose"])).numpy()
        yield "pose", "is mirrored: one of its axes is negated", handedness < 0
        yield "pose", "is transposed: its last row is not 0, 0, 0, 1", np.abs(block["pose"][..., 3, :3]).max(2) > 1e-3
    if "intrinsics" in block:
        intrinsics = torch.from_numpy(block["intrinsics"].astype(float))
        yield "intrinsics", "has a focal length that is not positive", ~has_focal_lengths(intrinsics).numpy()
