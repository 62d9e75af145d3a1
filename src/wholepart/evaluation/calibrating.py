"""Measures a trained model's `Calibration` on sound scenes."""

import math
import time
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Float
from scipy.special import stdtrit
from torch import Tensor

from wholepart.errors import SlotsFullWarning
from wholepart.evaluation.uncertainty import fitted_weights, variance_terms
from wholepart.images import fit_inside, resize
from wholepart.models.base import Model
from wholepart.models.calibration import Calibration
from wholepart.models.misfit import BRIGHTNESS_RATIO, NO_LIMIT, OTHER_LENS
from wholepart.views import Views

OBSERVED = (1, 3, 8)  # the numbers of observed views that are measured
NOVEL_VIEWS = 2  # of each scene, on which its predictions are compared with the truth
MOST_VIEWS = max(OBSERVED) + NOVEL_VIEWS
CHUNK = 16  # scenes inferred at once
POSTERIOR_SAMPLES = 2  # The variance of two samples is unbiased, so the weights hold for any number.

# The logarithm of an error plus this offset is close to normal, also for models that draw most scenes perfectly.
ERROR_OFFSET = 0.05
LEAST_DEVIATION = 0.08  # of that logarithm, so that a few scenes that happen to be alike give no tight limit
COVERAGE = 0.9995  # of sound scenes by that normal law. The true tail is longer, and 1% is the most to be flagged.
MARGIN = 1.1  # The limit is also this far above the errors that were seen,
SEEN_QUANTILE = 0.995  # but for the rare scenes that the model really fails on.
BRIGHTNESS_QUANTILES = (0.05, 0.95)
BLACK = 1e-3


def measure_calibration(
    model: Model,
    views: Views,
    *,
    held_out: int,
    sampled: int,
    observed: Sequence[int] = OBSERVED,
    deadline: float = math.inf,
) -> Calibration:
    """Of a model that has none yet.

    Args:
        views: A batch whose valid views come first, in random order.
        held_out: How many of its scenes the model was not trained on. They come first.
        sampled: How many of them the uncertainty is fitted to, which costs far more than the limit does.
        deadline: The `time.monotonic()` by which it should end. The limits are then measured on fewer scenes, which
            loosens them, but on one chunk at least.
    """
    views = views.to(model.device)
    counts = sorted({min(count, views.num_views) for count in observed})
    side = min(model.config.resolution, max(views.size))
    observed_weights: list[list[float]] = []
    novel_weights: list[list[float]] = []
    for count in counts:
        pieces = [_terms_and_errors(model, chunk, count, side) for chunk in _chunks(views[:sampled])]
        terms, errors, is_observed = (torch.cat(parts) for parts in zip(*pieces, strict=True))
        observed_weights.append(fitted_weights(terms[is_observed], errors[is_observed]))
        if is_observed.all():  # No view was left over, so those of the next fewer stand in.
            novel_weights.append((novel_weights or observed_weights)[-1])
        else:
            novel_weights.append(fitted_weights(terms[~is_observed], errors[~is_observed]))

    fit_errors = _fit_errors(model, views, counts, deadline)
    means = views.image.mean((2, 3, 4))  # (S, V)
    lenses = None if views.cameras.intrinsics is None else views.cameras.intrinsics[views.valid]
    return Calibration(
        scenes=len(fit_errors),
        held_out=min(held_out, len(fit_errors)),
        side=side,
        brightness=np.quantile(means[views.valid].cpu().numpy(), BRIGHTNESS_QUANTILES).tolist(),
        views=counts,
        limits=[error_limit(errors) for errors in fit_errors.T],
        observed_weights=observed_weights,
        novel_weights=novel_weights,
        darkest=darkest_limit(means.masked_fill(~views.valid, 1).amin(1)),
        has_one_lens=lenses is not None and bool((lenses - lenses[0]).abs().max() < OTHER_LENS * lenses[0, 0]),
    )


def error_limit(errors: Float[Tensor, " N"]) -> float:
    bound = math.exp(_upper_bound((errors + ERROR_OFFSET).log())) - ERROR_OFFSET
    return min(NO_LIMIT, max(bound, MARGIN * float(errors.quantile(SEEN_QUANTILE))))


def darkest_limit(means: Float[Tensor, " N"]) -> float:
    """From the mean of each scene's darkest picture."""
    bound = math.exp(-_upper_bound(-means.clamp(min=BLACK).log()))
    return min(bound, BRIGHTNESS_RATIO * float(means.min()))


def _upper_bound(values: Float[Tensor, " N"]) -> float:
    """The prediction bound for one more value from the same normal law. With few values, Student's t makes it loose."""
    deviation = max(float(values.std()), LEAST_DEVIATION)
    count = len(values)
    return float(values.mean() + stdtrit(count - 1, COVERAGE) * deviation * math.sqrt(1 + 1 / count))


def _chunks(views: Views) -> Iterator[Views]:
    return (views[start : start + CHUNK] for start in range(0, len(views), CHUNK))


def _fit_errors(model: Model, views: Views, counts: Sequence[int], deadline: float) -> Float[Tensor, "N C"]:
    """Of as many scenes as there is time for, with each number of observed views."""
    errors = []
    for chunk in _chunks(views):
        begun = time.monotonic()
        with warnings.catch_warnings(action="ignore", category=SlotsFullWarning):
            fits = [model.infer(chunk.select(range(count))).fit for count in counts]
        errors.append(torch.stack([fit.error for fit in fits if fit is not None], 1).cpu())
        now = time.monotonic()
        if now + (now - begun) > deadline:
            break
    return torch.cat(errors)


def _terms_and_errors(model: Model, views: Views, count: int, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """For each pixel of one observed view and of a few others: its terms, its squared error, and which it is of."""
    seen = views.select(range(count))
    chosen = [0, *range(count, min(count + NOVEL_VIEWS, views.num_views))]
    scored = views.select(chosen)
    size = fit_inside(views.size, side)
    cameras = scored.cameras.resized(*size)
    with warnings.catch_warnings(action="ignore", category=SlotsFullWarning):
        scenes, sample = model.infer_with_sampler(seen)
    image = scenes.images([scenes], cameras)[0]
    errors = (image.movedim(-1, 2) - resize(scored.image.movedim(-1, 2), size)).square().sum(2)  # (S, V, h, w)
    terms = variance_terms([sample(seed) for seed in range(POSTERIOR_SAMPLES)], cameras)

    is_used = scored.valid[..., None, None] & errors.isfinite() & terms.isfinite().all(-1)
    if scored.ignore is not None:
        is_used = is_used & (resize(scored.ignore.float(), size) == 0)
    is_observed = (torch.arange(len(chosen), device=errors.device) == 0)[:, None, None].expand_as(errors)
    return terms[is_used], errors[is_used], is_observed[is_used]
