"""Checking the unit of depth against the poses: only in the right one do different views see the same surfaces."""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.data.readers.captures import Capture, Shot
from wholepart.data.window import Window
from wholepart.errors import DataWarning
from wholepart.geometry.pinholes import Pinholes
from wholepart.poses import rigid

VIEWS = 4
SIDE = 96  # Depth maps are compared at this many pixels a side,
STRIDE = 6  # at points this far apart.
TOLERANCE = 0.03  # Two depths agree if they differ by less than this share.
DECADES = 4
STEPS_PER_DECADE = 48  # A step is 5%, so one of them is within the tolerance of any factor.
CONVINCING = 0.08  # The share of points that must agree before a factor is believed.
FAR_WORSE = 0.15  # The unit that was given is dropped only if it gets less than this share of the best agreement.
AS_GOOD = 0.8


def reconcile_depth_unit(captures: Sequence[Capture]) -> None:
    """Mends depths that are a power of ten off, as millimetres are beside metres. The first scene speaks for all."""
    doubtful = [capture for capture in captures if not capture.has_sure_depth_unit]
    witness = next((capture for capture in doubtful if sum(bool(shot.depth) for shot in capture.shots) > 1), None)
    if witness is None:
        return
    shots = [shot for shot in witness.shots if shot.depth]
    chosen = np.unique(np.linspace(0, len(shots) - 1, VIEWS).round().astype(int))
    exponent = _best_exponent([shots[i] for i in chosen])
    if exponent == 0:
        return

    finding = f"the depths of {witness.origin} fit its poses only when they are multiplied by {10**exponent:.3g}"
    for capture in doubtful:
        capture.metres_per_unit = None
    if not exponent.is_integer():
        warnings.warn(f"{finding}; they were left as they are, so state their unit", DataWarning, stacklevel=2)
        return
    warnings.warn(f"{finding}, so they were; state their unit to be sure of it", DataWarning, stacklevel=2)
    assert shots[0].depth is not None
    scale = shots[0].depth.applied_scale() * 10**exponent
    for capture in doubtful:
        capture.shots = [replace(s, depth=replace(s.depth, scale=scale)) if s.depth else s for s in capture.shots]


def _best_exponent(shots: Sequence[Shot]) -> float:
    """Of the factor, as a power of ten, that makes the views agree. It is 0 unless they clearly ask for another."""
    windows = [Window(Window.whole(shot.photo.size).box, (SIDE, SIDE)) for shot in shots]
    depth = torch.from_numpy(np.stack([shot.read_depth(window) for shot, window in zip(shots, windows, strict=True)]))
    cameras = _cameras(shots, windows)
    given = _agreement(cameras, depth, torch.ones(1))[0]
    if given >= FAR_WORSE:
        return 0.0

    steps = torch.arange(-DECADES * STEPS_PER_DECADE, DECADES * STEPS_PER_DECADE + 1)
    agreement = _agreement(cameras, depth, 10 ** (steps / STEPS_PER_DECADE))
    best = agreement.max()
    if best < CONVINCING or given >= FAR_WORSE * best:
        return 0.0
    # Parallel cameras agree on a scene that is taken to be too large as well, so the smallest good factor wins.
    good_decades = steps[(agreement >= AS_GOOD * best) & (steps % STEPS_PER_DECADE == 0)]
    step = good_decades[0] if len(good_decades) else steps[agreement.argmax()]
    return int(step) / STEPS_PER_DECADE


def _cameras(shots: Sequence[Shot], windows: Sequence[Window]) -> Pinholes:
    """With the first at the origin, where float32 is exact enough."""
    pose = rigid(torch.from_numpy(np.array([shot.pose for shot in shots])), torch.ones(len(shots), dtype=torch.bool))
    pose[:, :3, 3] -= pose[0, :3, 3].clone()
    lenses = [shot.lens.intrinsics for shot in shots if shot.lens]
    intrinsics = np.array([window.intrinsics(np.array(lens)) for window, lens in zip(windows, lenses, strict=True)])
    return Pinholes(pose.float(), torch.from_numpy(intrinsics).float(), (SIDE, SIDE))


def _agreement(cameras: Pinholes, depth: Float[Tensor, "V H W"], factors: Float[Tensor, " F"]) -> Float[Tensor, " F"]:
    """For each factor on the depths: the share of one view's points that another sees at the same depth."""
    steps = (cameras.rays() * depth[..., None])[:, ::STRIDE, ::STRIDE]
    is_known = depth[:, ::STRIDE, ::STRIDE] > 0
    agreeing = torch.zeros_like(factors)
    for view, eye in enumerate(cameras.eyes):
        points = eye + factors[:, None, None] * steps[view][is_known[view]]  # (F, P, 3)
        others = [other for other in range(len(cameras)) if other != view]
        projection = cameras[others].project(points.flatten(0, 1))
        seen = projection.sample(depth[others, None], "nearest")[:, 0].unflatten(1, points.shape[:2])
        ratio = seen * factors[:, None] / projection.depth.view_as(seen)
        agreeing += (((ratio - 1).abs() < TOLERANCE) & projection.in_view.view_as(seen)).sum((0, 2))
    return agreeing / max(1, int(is_known.sum()) * (len(cameras) - 1))
