"""Scenes seen from a camera that goes round them, as an animated GIF."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.files import Target, replacing, signature_of
from wholepart.geometry.checks import checked_pinholes
from wholepart.geometry.frame import Frame
from wholepart.geometry.similarity import about_z, inverted, similarity, transformed_poses
from wholepart.images import fit_inside
from wholepart.models.base import Model
from wholepart.models.slots.scene import SlotScene
from wholepart.scene import Scene
from wholepart.scene3d.scene import Scene3D
from wholepart.sheets import colour_labels, sheet

FRAMES = 36
MILLISECONDS = 80
SIDE = 128
COLUMNS = 4


def orbit(model: Model, angles: Sequence[float]) -> Cameras:
    """The first training camera, turned about the vertical by each angle. If the model knows no poses that it could
    turn, its viewpoint vector goes from each training camera's to the next instead."""
    if model.single_view:
        raise InputError(f"{model.name} sees one image and cannot go round it; write FILE.png instead")
    rig = model.rig
    cameras = model.rig.cameras()
    if cameras.pose is None or (not model.gives_3d and rig.viewpoint_rule is None):
        assert cameras.viewpoint is not None
        at = torch.tensor(angles) / (2 * math.pi) % 1 * cameras.num_views
        ends = [cameras.viewpoint[(at.long() + i) % cameras.num_views] for i in range(2)]
        return Cameras(viewpoint=ends[0].lerp(ends[1], at.frac()[:, None]), size=rig.size)
    frame = Frame(**rig.frame) if rig.frame else Frame.of(cameras.pose, torch.ones(1, 4), rig.size)
    pose = _turned(cameras.pose[0], frame.transform, angles)
    return Cameras(pose, None if cameras.intrinsics is None else cameras.intrinsics[0], size=rig.size)


def scene_orbit(scenes: Scene3D, angles: Sequence[float]) -> Cameras:
    """For a batch: each scene's first camera, turned about that scene's own vertical by each angle."""
    cameras = scenes.cameras.to("cpu")
    to_world = scenes.to_world.cpu()
    pose, intrinsics = checked_pinholes(cameras)
    first = torch.arange(len(scenes)), cameras.valid.byte().argmax(1)
    lenses = intrinsics[first][:, None].expand(-1, len(angles), -1)
    return Cameras(_turned(pose[first], to_world, angles), lenses, size=cameras.size)


def _turned(
    pose: Float[Tensor, "*S 4 4"], to_world: Float[Tensor, "*S 4 4"], angles: Sequence[float]
) -> Float[Tensor, "*S V 4 4"]:
    """Poses turned about the z axis of a canonical frame."""
    angle = torch.tensor(angles, dtype=torch.float64)
    turns = similarity(about_z(angle), 1.0, angle.new_zeros(len(angle), 3))
    in_world = to_world[..., None, :, :] @ turns @ inverted(to_world)[..., None, :, :]
    poses = pose.double()[..., None, None, :, :].expand(*in_world.shape[:-2], 1, 4, 4)
    return transformed_poses(in_world, poses).squeeze(-3).float()


def save_turntable(path: Target, model: Model, scenes: Scene) -> None:
    """A batch of scenes beside their masks."""
    angles = [2 * math.pi * i / FRAMES for i in range(FRAMES)]
    if isinstance(scenes, SlotScene):
        scenes = scenes.in_training_world()
    cameras = scene_orbit(scenes, angles) if isinstance(scenes, Scene3D) else orbit(model, angles)
    cameras = cameras.resized(*fit_inside(cameras.size or model.rig.size, SIDE))
    frames = []
    columns = min(COLUMNS, len(scenes))
    for view in range(FRAMES):
        rendering = scenes.render(cameras.select([view]), layers=False)
        panels = {"scenes": rendering.image[:, 0].cpu(), "masks": colour_labels(rendering.label[:, 0])}
        for name, tiles in panels.items():
            blank = tiles.new_full((-len(tiles) % columns, *tiles.shape[1:]), 0.96)
            panels[name] = torch.cat([tiles, blank]).unflatten(0, (-1, columns))
        frames.append(sheet(panels, SIDE))
    animation = {"save_all": True, "append_images": frames[1:], "duration": MILLISECONDS, "loop": 0}
    with replacing(path) as target:
        frames[0].save(target, "GIF", comment=signature_of(path), **animation)
