"""Scenes between two sampled ones.

The two scenes themselves are blended, as not every model's scenes change smoothly with their global latent.
"""

from dataclasses import replace
from functools import reduce

import torch
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from wholepart.models.slots.scene import SlotScene
from wholepart.scene import Scene
from wholepart.scene3d.gaussians import Gaussians
from wholepart.scene3d.scene import Scene3D
from wholepart.tensors import Bundle

NO_MATCH = 1e6  # the cost of pairing two objects whose Gaussians do not correspond
LEAST_SIZE = 1e-3


def can_morph(scene: Scene) -> bool:
    return isinstance(scene, Scene3D | SlotScene) and scene.global_latent is not None


def between(first: Scene, second: Scene, share: float) -> Scene:
    """Of two scenes of one model, that which is `share` of the way from the first to the second."""
    if isinstance(first, Scene3D) and isinstance(second, Scene3D):
        return _between_3d(first, second, share)
    # Each slot turns into the one that is most like it.
    order = list(_pairs(torch.cdist(first.latent, second.latent)).values())
    return _blended(first, replace(second, presence=second.presence[order], latent=second.latent[order]), share)


def _between_3d(first: Scene3D, second: Scene3D, share: float) -> Scene3D:
    """An object slides to the nearest one that has as many Gaussians, and turns into it. The rest shrink or grow."""
    starts, ends = (scene.present.nonzero()[:, 0].tolist() for scene in (first, second))
    start_rows, end_rows = (
        torch.tensor([len(scene.gaussians_of(k).owner) for k in objects])
        for scene, objects in ((first, starts), (second, ends))
    )
    distance = torch.cdist(first.position[starts], second.position[ends]).cpu()
    matches = _pairs(distance.masked_fill(start_rows[:, None] != end_rows, NO_MATCH))
    partner = {starts[i]: ends[j] for i, j in matches.items() if start_rows[i] == end_rows[j]}
    arrivals = [k for k in ends if k not in partner.values()]

    objects = [
        _blended(first.gaussians_of(k), second.gaussians_of(partner[k]), share)
        if k in partner
        else _resized(first, k, 1 - share)
        for k in starts
    ]
    objects += [_resized(second, k, share) for k in arrivals]
    if not objects:
        return replace(first, background=_blended(first.background, second.background, share))
    return replace(
        first,
        presence=torch.cat([first.presence[starts], second.presence[arrivals]]),
        latent=torch.cat([first.latent[starts], second.latent[arrivals]]),
        gaussians=reduce(Gaussians.joined, (gaussians.owned_by(k) for k, gaussians in enumerate(objects))),
        background=_blended(first.background, second.background, share),
    )


def _resized(scene: Scene3D, k: int, factor: float) -> Gaussians:
    return scene.scale(k, max(factor, LEAST_SIZE)).gaussians_of(k)


def _pairs(cost: Float[Tensor, "first second"]) -> dict[int, int]:
    rows, columns = linear_sum_assignment(cost.cpu().numpy())
    return dict(zip(rows.tolist(), columns.tolist(), strict=True))


def _blended[B: Bundle](first: B, second: B, share: float) -> B:
    """In those of their own tensors that hold floats."""
    blend = first.detach()
    for name, tensor in first.tensors().items():
        if tensor.is_floating_point():
            setattr(blend, name, tensor.lerp(getattr(second, name), share))
    return blend
