"""A prediction's uncertainty: the squared error to expect at each pixel.

Samples from the posterior show where a model is unsure, but vary far less than it errs: its KL has a small weight, and
every sample shares the decoder's blur. So the expected error is a weighted sum of three terms: the samples' variance,
the local contrast of their mean, and a constant. The weights are fitted to scenes that training did not see.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.images import at_most, blurred, resize
from wholepart.models.calibration import Calibration
from wholepart.scene import Scene
from wholepart.views import Views

BLUR = 1.0  # pixels. A few samples give a noisy variance, and an outline may be a pixel off.
EM_STEPS = 40
TINY = 1e-12


def uncertainty(
    samples: Sequence[Scene], cameras: Cameras, calibration: Calibration | None = None
) -> Float[Tensor, "*S V H W"]:
    """The expected squared error, summed over channels. Without a calibration, only the variance of the samples."""
    if calibration is None:
        return _mean_and_variance(samples, cameras)[1]
    scenes = samples[0].batched()
    size = cameras.size or scenes.cameras.size
    assert size is not None
    small = cameras.resized(*size).resized(*at_most(size, calibration.side))
    terms = variance_terms([scene.batched() for scene in samples], small)  # (S, V, h, w, 3)
    weights = terms.new_tensor([calibration.weights(count) for count in scenes.cameras.valid.sum(1).tolist()])
    chosen = torch.where(_is_observed(scenes, cameras)[..., None], weights[:, :1], weights[:, 1:])  # (S, V, 3)
    expected = resize((terms * chosen[:, :, None, None]).sum(-1), size)
    return expected[0] if samples[0].batch_size is None else expected


def with_known_mean(expected: Float[Tensor, "S V H W"], scene: Scene, views: Views) -> Float[Tensor, "S V H W"]:
    """Each view's uncertainty, scaled to the mean squared error with which the best guess draws that observed view.

    A model of single images draws most of them almost exactly, and fails on a few. Its samples do not tell which.
    """
    size = expected.shape[-2], expected.shape[-1]
    drawn = scene.render(views.cameras.resized(*size), layers=False).image.movedim(-1, 2)
    errors = (drawn - resize(views.image.to(drawn.device).movedim(-1, 2), size)).square().sum(2)
    is_kept = torch.ones_like(errors, dtype=torch.bool)
    if views.ignore is not None:
        is_kept = resize(views.ignore.to(drawn.device).float(), size) == 0
    expected = expected + TINY
    measured, predicted = ((values * is_kept).sum((2, 3), keepdim=True) for values in (errors, expected))
    return torch.where(predicted > 0, expected * measured / predicted, expected)


def variance_terms(samples: Sequence[Scene], cameras: Cameras) -> Float[Tensor, "S V H W 3"]:
    mean, variance = _mean_and_variance(samples, cameras)
    mean = mean.movedim(-1, 2)
    contrast = (mean - blurred(mean, BLUR)).square().sum(2)
    return torch.stack([blurred(variance, BLUR), blurred(contrast, BLUR), torch.ones_like(variance)], -1)


def fitted_weights(terms: Float[Tensor, "N T"], squared_error: Float[Tensor, " N"]) -> list[float]:
    """The weights, none negative, under which the errors are likeliest. The mean error is then matched exactly.

    These are the multiplicative updates for the Poisson deviance, which suits any error that is never negative.
    """
    terms, squared_error = terms.double(), squared_error.double()
    totals = terms.sum(0) + TINY
    weights = squared_error.sum() / totals / len(totals)
    for _ in range(EM_STEPS):
        weights = weights * (squared_error / (terms @ weights + TINY) @ terms) / totals
    return weights.tolist()


def _mean_and_variance(samples: Sequence[Scene], cameras: Cameras) -> tuple[Tensor, Tensor]:
    """(*S, V, H, W, 3), and (*S, V, H, W) summed over channels."""
    images = samples[0].images(samples, cameras)
    mean = sum(images[1:], images[0]) / len(images)
    return mean, sum(((image - mean).square() for image in images), torch.zeros_like(mean)).sum(-1) / (len(images) - 1)


def _is_observed(scenes: Scene, cameras: Cameras) -> Bool[Tensor, "#S V"]:
    """Which of the cameras are among those that the scenes were inferred from."""
    own = scenes.cameras
    asked = cameras.batched().to(scenes.presence.device)
    for name in ("pose", "viewpoint"):
        if not scenes.is_flat and name in own.tensors() and name in asked.tensors():
            is_same = getattr(asked, name).flatten(2)[:, :, None] == getattr(own, name).flatten(2)[:, None]
            return (is_same.all(3) & own.valid[:, None]).any(2)
    return torch.full_like(asked.valid, scenes.is_flat)
