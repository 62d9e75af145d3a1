"""Scenes seen from a camera that goes round them, as an animated GIF."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.files import replacing
from wholepart.geometry.frame import Frame
from wholepart.images import fit_inside
from wholepart.models.base import Model
from wholepart.scene import Scene
from wholepart.sheets import colour_labels, sheet

FRAMES, MILLISECONDS, SIDE, COLUMNS = 36, 80, 128, 4


def orbit(model: Model, angles: Sequence[float]) -> Cameras:
    """The first training camera, turned about the vertical by each angle. If the model knows no poses that it could
    turn, its viewpoint vector goes from each training camera's to the next instead."""
    if model.single_view:
        raise InputError(f"{model.name} sees one image and cannot go round it; write FILE.png instead")
    cameras, rig, angle = model.rig.cameras(), model.rig, torch.tensor(angles)
    if cameras.pose is None or (model.name != "welis3d" and rig.viewpoint_rule is None):
        assert cameras.viewpoint is not None
        at, count = angle / (2 * math.pi) % 1 * cameras.num_views, cameras.num_views
        ends = [cameras.viewpoint[(at.long() + i) % count] for i in range(2)]
        return Cameras(viewpoint=ends[0].lerp(ends[1], at.frac()[:, None]), size=rig.size)
    frame = Frame(**rig.frame) if rig.frame else Frame.of(cameras.pose, torch.ones(1, 4), rig.size)
    origin, (x, y, z) = torch.tensor(frame.origin), (row[2] for row in frame.axes)
    turn = torch.linalg.matrix_exp(angle[:, None, None] * torch.tensor([[0, -z, y], [z, 0, -x], [-y, x, 0]]))
    pose = cameras.pose[:1].repeat(len(angle), 1, 1)
    pose[:, :3, 3] -= origin
    pose[:, :3] = turn @ pose[:, :3]
    pose[:, :3, 3] += origin
    return Cameras(pose, None if cameras.intrinsics is None else cameras.intrinsics[0], size=rig.size)


def save_turntable(path: Path, model: Model, scenes: Scene) -> None:
    """A batch of scenes beside their masks."""
    cameras = orbit(model, [2 * math.pi * i / FRAMES for i in range(FRAMES)]).resized(*fit_inside(model.rig.size, SIDE))
    frames, columns = [], min(COLUMNS, len(scenes))
    for view in range(FRAMES):
        rendering = scenes.render(cameras.select([view]))
        panels = {"scenes": rendering.image[:, 0].cpu(), "masks": colour_labels(rendering.label[:, 0])}
        for name, tiles in panels.items():
            blank = tiles.new_full((-len(tiles) % columns, *tiles.shape[1:]), 0.96)
            panels[name] = torch.cat([tiles, blank]).unflatten(0, (-1, columns))
        frames.append(sheet(panels, SIDE))
    with replacing(path) as target:
        frames[0].save(target, "GIF", save_all=True, append_images=frames[1:], duration=MILLISECONDS, loop=0)
