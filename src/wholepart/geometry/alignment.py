"""The ways in which one scene's cameras could be brought into the world that a model was trained in."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Float64
from torch import Tensor
from torch.nn.functional import normalize

from wholepart.geometry.frame import Frame
from wholepart.geometry.look_at import meeting_point
from wholepart.geometry.similarity import about_z, level_axes, rotation_of, similarity, transformed_poses

# Cameras or frames are the same if they differ by less than this, in radians and in the cameras' usual distance.
SAME = 0.03
LEAST_FIRMNESS = 0.01  # of the point where the axes meet. Two axes reach it at an angle of 12 degrees.
LEAST_FACING = 0.9  # the mean cosine between a camera's axis and its direction to that point
IN_SIGHT = 0.5  # That cosine is above this for any camera that might see the point.
TURNS = 36  # about the vertical. A multiple of 4, so that every exchange of the world's axes is among them.
SCATTER_VIEWS = 3  # Frames of so few training cameras show how far a scene's own frame may usually stray.
SCATTER_MARGIN = 1.5


def frame_of(pose: Float[Tensor, "N 4 4"]) -> Frame | None:
    """The cameras' frame, with their distance as its unit. None unless they face one point from several sides."""
    eye = pose[:, :3, 3].double()
    back = rotation_of(pose.double())[:, :, 2]
    point, firmness = meeting_point(eye, back, eye.mean(0), pull=1e-9)
    facing = (normalize(eye - point, dim=1, eps=1e-30) * back).sum(1).mean()
    if firmness < LEAST_FIRMNESS or not facing > LEAST_FACING:
        return None
    return Frame.of(pose, torch.ones(1, 4), (2, 2))


@dataclass(frozen=True)
class TrainingWorld:
    """What the training cameras say of their world. Its transforms lead from a scene's world into this one."""

    frame: Frame
    cameras: Float64[Tensor, "R 4 4"]
    """The poses of one training scene."""
    _last_matches: dict[bytes, Tensor] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def distance(self) -> float:
        return self.frame.unit * self.frame.distance

    def knows(self, pose: Float[Tensor, "*batch 4 4"]) -> Bool[Tensor, "*batch"]:
        """Which poses are those of a training camera."""
        turn, shift = self._differences(pose.double())
        return (turn.maximum(shift) < SAME).any(-1)

    def is_out_of_sight(self, pose: Float64[Tensor, "N 4 4"]) -> bool:
        """Whether none of these cameras faces the place that every training camera faces."""

        def faces_it(cameras: Tensor) -> Tensor:
            away = normalize(cameras[:, :3, 3] - self.frame.transform[:3, 3], dim=1)
            return (away * rotation_of(cameras)[:, :, 2]).sum(1) > IN_SIGHT

        return bool(faces_it(self.cameras).all() and not faces_it(pose).any())

    def drift(self, frame: Frame) -> float:
        """How far a frame is from this one: the greatest of its relative shift, its tilt and its log scale."""
        shift = math.dist(frame.origin, self.frame.origin) / self.distance
        tilt = math.dist(*([row[2] for row in one.axes] for one in (frame, self.frame)))
        return max(shift, tilt, abs(math.log(frame.unit * frame.distance / self.distance)))

    def is_far_from(self, frame: Frame) -> bool:
        """Whether a scene's own frame strays farther than those of training scenes do."""
        return self.drift(frame) > self._usual_drift

    def rig_matches(self, pose: Float64[Tensor, "N 4 4"]) -> Float64[Tensor, "C 4 4"]:
        """The similarities that put these cameras onto training cameras, as they do if both are of one fixed rig.

        A rig with a symmetry has several. One camera fixes no scale, unless both worlds have their origin in one place.
        """
        # The scenes of one rig ask the same over and over, so the last answer is kept.
        key = pose.numpy().tobytes()
        if (matches := self._last_matches.get(key)) is None:
            matches = self._matches(pose)
            self._last_matches.clear()
            self._last_matches[key] = matches
        return matches

    def _matches(self, pose: Float64[Tensor, "N 4 4"]) -> Float64[Tensor, "C 4 4"]:
        found = []
        for guess in rotation_of(self.cameras) @ rotation_of(pose[0]).T:
            turned = transformed_poses(similarity(guess, 1.0, pose.new_zeros(3)), pose)
            turn, partner = self._differences(turned)[0].min(1)
            is_paired = turn < SAME
            # The training scene may have had more cameras than are remembered.
            if is_paired.sum() < max(min(2, len(pose)), min(len(pose), len(self.cameras)) / 2):
                continue
            own, partners = pose[is_paired], self.cameras[partner[is_paired]]
            # The rotation nearest to the pairs' mean. Far from the origin, it must be one to the last digit.
            left, _, right = torch.linalg.svd((rotation_of(partners) @ rotation_of(own).mT).sum(0))
            rotation = left @ right
            eyes, targets = own[:, :3, 3] @ rotation.T, partners[:, :3, 3]
            middle, target_middle = (points.mean(0) * (len(pose) > 1) for points in (eyes, targets))
            eyes, targets = eyes - middle, targets - target_middle
            scale = float((eyes * targets).sum() / eyes.square().sum())
            if scale > 0 and (scale * eyes - targets).norm(dim=1).max() < SAME * self.distance:
                found.append(similarity(rotation, scale, target_middle - scale * middle))
        return torch.stack(found) if found else pose.new_zeros(0, 4, 4)

    def frame_matches(self, frame: Frame) -> Float64[Tensor, "C 4 4"]:
        """The similarities that give a scene's cameras the training cameras' centre, up and distance.

        That leaves the turn about the vertical open.
        """
        own_axes = rotation_of(self.frame.transform)
        axes = level_axes(rotation_of(frame.transform)[:, 2], own_axes[:, 0])
        rotation = own_axes @ about_z(torch.arange(TURNS, dtype=torch.float64) * (2 * math.pi / TURNS)) @ axes.T
        scale = self.distance / (frame.unit * frame.distance)
        return similarity(rotation, scale, self.frame.transform[:3, 3] - scale * rotation @ frame.transform[:3, 3])

    def _differences(self, pose: Float64[Tensor, "*batch 4 4"]) -> tuple[Tensor, Tensor]:
        """From each training camera, (*batch, R): about the angle, and the distance as a share of the usual one."""
        difference = pose[..., None, :3, :] - self.cameras[:, :3]
        turn = difference[..., :3].norm(dim=(-1, -2)) / math.sqrt(2)
        return turn, difference[..., 3].norm(dim=-1) / self.distance

    @cached_property
    def _usual_drift(self) -> float:
        frames = (frame_of(self.cameras.roll(start, 0)[:SCATTER_VIEWS]) for start in range(len(self.cameras)))
        return SAME + SCATTER_MARGIN * max((self.drift(frame) for frame in frames if frame), default=0.0)
