"""Brings each scene into the world that a model was trained in. Cameras propose the ways, and pictures choose one."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float64
from torch import Tensor

from wholepart.errors import InputError
from wholepart.geometry.alignment import frame_of
from wholepart.geometry.similarity import rotation_of, scale_of
from wholepart.images import resize
from wholepart.models.rig import Rig
from wholepart.scene import Cause
from wholepart.sheets import evenly_spaced
from wholepart.views import Views

COMPARED_VIEWS = 4  # of a scene, on which its placements are compared
CHUNK = 12  # placements tried at once
# A scene is moved if that multiplies its error by less than this. Cameras that are the training rig are evidence of
# their own, so then a tie is enough. Any others may simply be new cameras in the training world.
RIG_RATIO = 1.1
FREE_RATIO = 0.8
UNMOVED = 1e-3  # A placement this near to the identity is none.
TIE_RATIO = 1.02
HOPELESS_RATIO = 1.5  # Past this ratio of the quick errors, the scene is not tried where it stands.


def moved(views: Views, to_model: Float64[Tensor, "S 4 4"], rig: Rig) -> Views:
    """A batch in the rig's world."""
    other = copy.copy(views)
    other.cameras = rig.moved(views.cameras, to_model)
    if views.all_cameras is not None and views.all_cameras.pose is not None:
        other.all_cameras = rig.moved(views.all_cameras, to_model)
    if views.depth is not None:
        other.depth = views.depth * scale_of(to_model).float()[:, None, None, None]
    return other


@dataclass(frozen=True)
class Placer:
    """A placement is a similarity from a scene's own world to the training world."""

    rig: Rig
    error: Callable[[Views], Tensor]
    """How badly the model explains each scene of a batch as it stands."""
    quick_error: Callable[[Views], Tensor]
    """A cheaper figure that ranks the placements of one scene."""
    size: tuple[int, int]
    """Of the pictures that are compared."""

    def is_foreign(self, views: Views) -> Bool[Tensor, " S"]:
        """The scenes whose cameras are unlike the training cameras, but could be made like them."""
        world = self.rig.world
        is_foreign = ~self._has_known_cameras(views)
        for row in is_foreign.nonzero()[:, 0].tolist():
            pose = _all_poses(views[row])
            frame = frame_of(pose)
            is_foreign[row] = (frame is not None and world.is_far_from(frame)) or len(world.rig_matches(pose)) > 0
        return is_foreign

    def is_astray(self, views: Views) -> Bool[Tensor, " S"]:
        """The scenes whose cameras look away from where the training scenes stood."""
        is_astray = ~self._has_known_cameras(views)
        for row in is_astray.nonzero()[:, 0].tolist():
            is_astray[row] = self.rig.world.is_out_of_sight(_all_poses(views[row]))
        return is_astray

    def obstacle(self, views: Views) -> Cause | None:
        """Why one scene's cameras, which are no training cameras, give no way to place them; None if they do."""
        pose = _all_poses(views)
        if self._has_known_cameras(views.batched()) or len(self._proposals(pose)[0]):
            return None
        return Cause.WORLD if len(pose) == 1 else Cause.CONVENTION

    @torch.no_grad()
    def placements(self, views: Views, searched: Bool[Tensor, " S"]) -> Float64[Tensor, "S 4 4"]:
        """The best one for each scene that is `searched`, and the identity for the others."""
        to_model = torch.eye(4, dtype=torch.float64).repeat(len(views), 1, 1)
        for row in searched.nonzero()[:, 0].tolist():
            to_model[row] = self._best(views[row])
        return to_model.to(views.image.device)

    def _has_known_cameras(self, views: Views) -> Bool[Tensor, " S"]:
        assert views.cameras.pose is not None
        valid = views.valid.cpu()
        return 2 * (self.rig.world.knows(views.cameras.pose.detach().cpu()) & valid).sum(1) > valid.sum(1)

    def _proposals(self, pose: Float64[Tensor, "N 4 4"]) -> tuple[Float64[Tensor, "C 4 4"], float]:
        """The placements that the cameras allow, and the ratio of errors below which one of them is taken."""
        matches = self.rig.world.rig_matches(pose)
        frame = frame_of(pose)
        if len(matches) or frame is None:
            is_moved_rig = len(pose) > 1 and not self.rig.world.knows(pose[0])
            return matches, RIG_RATIO if is_moved_rig else FREE_RATIO
        return self.rig.world.frame_matches(frame), FREE_RATIO

    def _best(self, views: Views) -> Float64[Tensor, "4 4"]:
        identity = torch.eye(4, dtype=torch.float64)
        proposals, ratio = self._proposals(_all_poses(views))
        if not len(proposals):
            return identity
        few = self._few(views)

        def errors(measure: Callable[[Views], Tensor], to_model: Tensor) -> Tensor:
            chunks = to_model.to(few.image.device).split(CHUNK)
            batches = (moved(few[[0] * len(some)], some, self.rig) for some in chunks)
            return torch.cat([measure(batch) for batch in batches]).cpu().nan_to_num(torch.inf)

        quick = errors(self.quick_error, proposals)
        lowest = quick.min()
        # Where the pictures hardly tell them apart, the one that turns least is the likeliest.
        trace = rotation_of(proposals).diagonal(dim1=1, dim2=2).sum(1)
        best = proposals[trace.masked_fill(quick > TIE_RATIO * lowest, -torch.inf).argmax()]
        if best.allclose(identity, atol=UNMOVED):
            return identity
        try:
            if errors(self.quick_error, identity[None]) > HOPELESS_RATIO * lowest:
                return best
            there, here = errors(self.error, torch.stack([best, identity]))
        except InputError:  # The model cannot take the cameras where they stand.
            return best
        return best if there < ratio * here else identity

    def _few(self, views: Views) -> Views:
        """A batch of one scene, with a few small views."""
        few = views.select(evenly_spaced(views.valid.nonzero()[:, 0].tolist(), COMPARED_VIEWS)).batched()
        few.image = resize(few.image.movedim(-1, 2), self.size).movedim(2, -1)
        few.cameras = few.cameras.resized(*self.size)
        few.all_cameras = None
        if few.depth is not None:
            few.depth = torch.nn.functional.interpolate(few.depth, self.size, mode="nearest-exact")
        if few.ignore is not None:
            few.ignore = resize(few.ignore.float(), self.size) > 0
        return few


def _all_poses(views: Views) -> Float64[Tensor, "N 4 4"]:
    """Those of one scene, observed or not. If the observed ones were changed after they were chosen, only those."""
    assert views.cameras.pose is not None
    observed = views.cameras.pose[views.valid].detach().double().cpu()
    if views.all_cameras is None or views.all_cameras.pose is None:
        return observed
    every = views.all_cameras.pose[views.all_cameras.valid].detach().double().cpu()
    is_first = (every == observed[0]).flatten(1).all(1)
    return every.roll(-int(is_first.byte().argmax()), 0) if is_first.any() else observed
