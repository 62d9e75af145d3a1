"""Poses and intrinsics as users have them, in the form that `Cameras` keeps: axes, scale and precision."""

from typing import Literal

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.errors import InputError

Convention = Literal["opengl", "opencv"]

OPENCV_PIXEL_OFFSET = 0.5  # OpenCV puts the first pixel's centre at (0, 0), and we put it at (0.5, 0.5).
SCALE_TOLERANCE = 1e-3  # Poses that were printed with four digits are rigid to within this.
MAX_SKEW = 1e-3  # Of the focal length. It moves a pixel by less than a thousandth of the image's height.

# float32 rounds a coordinate by up to 6e-8 of its size. This many baselines from the origin, that is 1e-4 of the
# baseline, or a tenth of a pixel at a focal length of 1,000.
MAX_BASELINES = 1600
# Cameras that stand in one place give no length to compare with. Up to here, float32 rounds by 0.00025 units.
MAX_LONE_COORDINATE = 8192
SAME_PLACE = 1e-11  # Of a coordinate. Cameras that are closer than this differ only by float64's own rounding.


def with_opengl_axes(pose: Float[Tensor, "*batch 4 4"], convention: str) -> Float[Tensor, "*batch 4 4"]:
    """Camera-to-world poses whose axes follow `convention`, with OpenGL's axes."""
    if str(convention).lower() == "opengl":
        return pose
    if str(convention).lower() == "opencv":
        return pose * pose.new_tensor([1, -1, -1, 1])
    raise InputError(
        f"convention must be 'opengl' (right, up, back) or 'opencv' (right, down, forward), not {convention!r}"
    )


def intrinsics_of(matrix: Float[Tensor, "..."]) -> Float[Tensor, "*batch 4"]:
    """(fx, fy, cx, cy) from OpenCV's camera matrices (..., 3, 3)."""
    if matrix.shape[-2:] != (3, 3):
        raise InputError(f"K has shape {tuple(matrix.shape)}; expected (3, 3), or one such matrix for each view")
    fx, skew, cx, below_fx, fy, cy, below_left, below_middle, corner = matrix.flatten(-2).unbind(-1)
    is_triangular = (below_fx == 0) & (below_left == 0) & (below_middle == 0)
    is_padding = (matrix == 0).flatten(-2).all(-1)
    if not (is_triangular & ((corner - 1).abs() < SCALE_TOLERANCE) | is_padding).all():
        raise InputError("K must be [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]; if it is MATLAB's, transpose it")
    if (skew.abs() > MAX_SKEW * fx.abs()).any():
        raise InputError("K has a skew, K[0, 1], and only cameras without one are supported; calibrate without it")
    return torch.stack([fx, fy, cx + OPENCV_PIXEL_OFFSET, cy + OPENCV_PIXEL_OFFSET], -1)


def rigid(pose: Float[Tensor, "*scenes V 4 4"], valid: Bool[Tensor, "*scenes V"]) -> Float[Tensor, "*scenes V 4 4"]:
    """Poses whose rotations have no scale and whose last entry is 1. If they are so already, it is the same tensor.

    A matrix may be scaled as a whole. One factor for all the views of a scene is a change of unit, so the
    translations stand, as they do in NeRF's tools. Factors that differ can only be those of homogeneous coordinates,
    so each translation is divided by its own.
    """
    lengths = pose[..., :3, :3].norm(dim=-2)
    factor = pose[..., 3, 3]
    is_scaled = ((lengths - 1).abs().amax(-1) > SCALE_TOLERANCE) | ((factor - 1).abs() > SCALE_TOLERANCE)
    is_scaled = is_scaled & valid & (lengths > 0).all(-1)
    if not is_scaled.any():
        return pose

    is_scaled_whole = is_scaled & ((factor.abs() / lengths.mean(-1) - 1).abs() < 10 * SCALE_TOLERANCE)
    factor = torch.where(is_scaled_whole, factor, 1)
    largest = factor.masked_fill(~valid, -torch.inf).amax(-1, keepdim=True)
    smallest = factor.masked_fill(~valid, torch.inf).amin(-1, keepdim=True)
    is_shared = (largest - smallest).abs() <= SCALE_TOLERANCE * largest.abs()

    result = pose.clone()
    result[..., :3, :3] = pose[..., :3, :3] / (lengths * factor.sign()[..., None])[..., None, :]
    result[..., :3, 3] = pose[..., :3, 3] / torch.where(is_shared, factor.sign(), factor)[..., None]
    result[..., 3, 3] = 1
    return torch.where(is_scaled[..., None, None], result, pose)


def needs_float64(points: Float[Tensor, "*scenes N 3"], valid: Bool[Tensor, "*scenes N"]) -> bool:
    """Whether float32 would move any scene's points by a distance that matters beside the distances between them."""
    if points.dtype != torch.float64 or not points.numel():
        return False
    is_absent = ~valid[..., None]
    reach = points.abs().masked_fill(is_absent, 0).amax((-2, -1))
    highest = points.masked_fill(is_absent, -torch.inf).amax(-2)
    lowest = points.masked_fill(is_absent, torch.inf).amin(-2)
    baseline = (highest - lowest).amax(-1)
    limit = torch.where(baseline > SAME_PLACE * reach, MAX_BASELINES * baseline, MAX_LONE_COORDINATE)
    return bool((reach > limit).any())
