"""Brings training scenes into one world: those that each have their own, as COLMAP's models do, and those on which
weights from another world are fine-tuned. No model is at hand to let the pictures choose, so the cameras alone decide.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float64
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.geometry.alignment import frame_of
from wholepart.models.rig import Rig

SURVEYED_SCENES = 16
OTHER_WORLD = 0.5  # of a frame's drift: half the cameras' distance, a tilt of 29 degrees, or a factor of 1.6 in scale


@dataclass(frozen=True)
class CommonWorld:
    """Plain values only, so that a run stores it as JSON, and resumes in the same world."""

    rig: Rig
    """Of that world."""
    shared_placement: list[list[float]] | None
    """The similarity into it, if the scenes share a world among themselves."""

    @staticmethod
    def of(scenes: Sequence[Cameras], start: Rig | None) -> "CommonWorld | None":
        """None if the scenes can stay where they are.

        Args:
            scenes: The cameras of some training scenes.
            start: The rig of the weights that are fine-tuned, if these cannot take on a new world.
        """
        frames = [None if cameras.pose is None else frame_of(_poses(cameras)) for cameras in scenes]
        framed = [(cameras, frame) for cameras, frame in zip(scenes, frames, strict=True) if frame is not None]
        if 2 * len(framed) <= len(scenes):
            return None

        def are_outside(rig: Rig) -> bool:
            return statistics.median_high(rig.world.drift(frame) for _, frame in framed) > OTHER_WORLD

        first = framed[0][0]
        own = Rig.of(first.batched(), first.batched())
        if are_outside(own):
            return CommonWorld(start or own, None)
        if start is not None and are_outside(start):
            return CommonWorld(start, CommonWorld(start, None).placement(first).tolist())
        return None

    @staticmethod
    def stored(values: dict[str, Any]) -> "CommonWorld":
        return CommonWorld(Rig(**values["rig"]), values["shared_placement"])

    def placement(self, cameras: Cameras) -> Float64[Tensor, "4 4"]:
        """From one scene's world. Of the turns that its cameras leave open, it takes that which lines up the first."""
        if self.shared_placement is not None:
            return torch.tensor(self.shared_placement, dtype=torch.float64)
        world = self.rig.world
        pose = _poses(cameras)
        proposals = world.rig_matches(pose)
        if not len(proposals):
            if (frame := frame_of(pose)) is None:
                return torch.eye(4, dtype=torch.float64)
            proposals = world.frame_matches(frame)
        first_eye = proposals[:, :3] @ pose[0, :, 3]
        return proposals[(first_eye - world.cameras[0, :3, 3]).norm(dim=1).argmin()]


def _poses(cameras: Cameras) -> Float64[Tensor, "N 4 4"]:
    assert cameras.pose is not None
    return cameras.pose[cameras.valid].double().cpu()
