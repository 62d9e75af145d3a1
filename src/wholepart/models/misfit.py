"""How well a scene explains its observed views, and the likely cause if it does not."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.images import at_most, resize
from wholepart.models.calibration import Calibration
from wholepart.models.placement import Placer
from wholepart.scene import Cause, Fit, Scene
from wholepart.views import Views

SIDE = 32  # of the pictures that are compared. A missed or misplaced object shows at this size, and it costs little.
LEAST_CONTRAST = 0.02  # is added to a picture's, so that a blank one is not judged by its noise
NO_LIMIT = 1 / LEAST_CONTRAST  # No error is greater.
WORST_SHARE = 0.25  # of a scene's views. One bad view in ten shows, and a thousand views score as ten do.

BRIGHTNESS_RATIO = 0.7  # beyond the usual range, from which brightness is blamed
OTHER_LENS = 0.06  # a difference of intrinsics, as a share of the focal length
LENS_RATIO = 1.1  # Intrinsics are wrong if their error is this many times that of the training lens.
ALONE_RATIO = 0.65  # The cameras are blamed if the worst view's error falls by this factor when it is observed alone.
CAMERAS_RATIO = 1.4  # That error must also be this many times the limit. A missed object gives less.

UNCHECKED = (
    "this run has no record of how well it fits sound scenes, so no scene is flagged and 'uncertainty' is "
    "not calibrated; 'wholepart calibrate RUN DATA' adds one to a finished run"
)


@torch.no_grad()
def view_errors(scene: Scene, views: Views) -> Float[Tensor, "S V"]:
    """The root mean squared error of each view, over the standard deviation of its colours; 0 for padding.

    An absolute error would pass dark pictures, in which a model finds nothing and is wrong by little.
    """
    size = at_most(views.size, SIDE)
    image = resize(views.image.movedim(-1, 2), size)  # (S, V, 3, h, w)
    drawn = scene.images([scene], views.cameras.resized(*size))[0].movedim(-1, 2)
    weight = torch.ones_like(image[:, :, :1])
    if views.ignore is not None:
        weight = (resize(views.ignore[:, :, None].float(), size) == 0).float()
    weight = weight / weight.sum((3, 4), keepdim=True).clamp(min=1)

    def root_mean_square(values: Tensor) -> Tensor:
        return (weight * values.square()).sum((3, 4)).mean(2).sqrt()

    contrast = root_mean_square(image - (weight * image).sum((3, 4), keepdim=True))
    errors = root_mean_square(drawn - image) / (contrast + LEAST_CONTRAST)
    return errors.nan_to_num(NO_LIMIT).clamp(max=NO_LIMIT) * views.valid


def scene_error(errors: Float[Tensor, "S V"], views: Views) -> Float[Tensor, " S"]:
    """The mean over each scene's worst views."""
    count = (WORST_SHARE * views.valid.sum(1, keepdim=True)).ceil()
    return (errors.sort(1, descending=True).values.cumsum(1).gather(1, count.long() - 1) / count)[:, 0]


def limits(calibration: Calibration | None, views: Views) -> Float[Tensor, " S"]:
    counts = views.valid.sum(1).tolist()
    return views.image.new_tensor([NO_LIMIT if calibration is None else calibration.limit(n) for n in counts])


@dataclass(frozen=True)
class Judge:
    """Gives scenes their `Fit`. To find the cause of a misfit, it infers the scene again with one thing changed."""

    calibration: Calibration | None
    error: Callable[[Views], Tensor]
    """How badly the model explains each scene of a batch."""
    placer: Placer | None
    """If the model reads poses."""
    lens: Float[Tensor, " 4"] | None
    """If the model reads intrinsics: those that its training views share, at the size of the views to judge."""

    @torch.no_grad()
    def fit(self, errors: Float[Tensor, "S V"], views: Views) -> Fit:
        """`views` are in the training world, if they could be brought there."""
        error = scene_error(errors, views)
        limit = limits(self.calibration, views)
        diagnosis = torch.full_like(error, Cause.UNKNOWN, dtype=torch.long)
        if self.placer is not None:
            # A model may draw one view well from any pose, and yet be wrong about every other view.
            limit = limit.masked_fill(self.placer.is_astray(views).to(limit.device), 0)
        if self.calibration is not None:
            # In a dim picture a model may miss the faint objects, at little cost to its error.
            is_dark = (views.image.mean((2, 3, 4)) < self.calibration.darkest) & views.valid
            limit = limit.masked_fill(is_dark.any(1), 0)
        # A lens that is a fifth off misplaces every object, at an error that a crowded scene might also have.
        lens_limit = LENS_RATIO * self._errors_with_training_lens(views)
        limit = limit.minimum(lens_limit)
        for row in (error > limit).nonzero()[:, 0].tolist():
            diagnosis[row] = Cause.LENS if error[row] > lens_limit[row] else self._cause(errors[row], views[row])
        return Fit(error, limit, diagnosis)

    def _errors_with_training_lens(self, views: Views) -> Float[Tensor, " S"]:
        """Only for the scenes that state another."""
        errors = views.image.new_full((len(views),), NO_LIMIT)
        is_lens_known = self.calibration is not None and self.calibration.has_one_lens
        if not is_lens_known or self.lens is None or views.cameras.intrinsics is None:
            return errors
        lens = self.lens.to(errors.device)
        differs = (((views.cameras.intrinsics - lens).abs().amax(2) > OTHER_LENS * lens[0]) & views.valid).any(1)
        if differs.any():
            changed = views[differs]
            changed.cameras = copy.copy(changed.cameras)
            changed.cameras.intrinsics = lens.expand(*changed.valid.shape, 4)
            errors[differs] = self.error(changed)
        return errors

    def _cause(self, errors: Float[Tensor, " V"], views: Views) -> Cause:
        obstacle = None if self.placer is None else self.placer.obstacle(views)
        if self.calibration is None:
            return obstacle or Cause.UNKNOWN
        worst = views.select([int(errors.argmax())])
        darkest, brightest = self.calibration.brightness
        if views.image[views.valid].mean((1, 2, 3)).min() < BRIGHTNESS_RATIO * darkest:
            return Cause.DARK
        if 1 - worst.image.mean() < BRIGHTNESS_RATIO * (1 - brightest):
            return Cause.BRIGHT
        if obstacle is not None or views.valid.sum() == 1:
            return obstacle or Cause.UNFAMILIAR
        is_fine_alone = self.error(worst.batched()) < max(ALONE_RATIO * float(errors.max()), self.calibration.limit(1))
        if not is_fine_alone:
            return Cause.UNFAMILIAR
        is_gross = errors.max() > CAMERAS_RATIO * self.calibration.limit(int(views.valid.sum()))
        return Cause.CAMERAS if is_gross else Cause.UNKNOWN
