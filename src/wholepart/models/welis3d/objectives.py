"""How welis3d is trained: first the background, then the objects, then the prior that invents scenes."""

from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from wholepart.distributions.concrete import relaxed_bernoulli
from wholepart.distributions.gaussian import Gaussian
from wholepart.distributions.stick_breaking import unordered_presence_kl
from wholepart.models.base import Stage, Terms
from wholepart.models.welis3d.background import fit_scene
from wholepart.models.welis3d.guidance import heat_loss, wanted_heat
from wholepart.models.welis3d.shapes import POSE, POSITION
from wholepart.models.welis3d.survey import survey
from wholepart.parts.anchors import ANCHOR_CHANNELS, noise_with_peaks
from wholepart.parts.layers import mean_over_views
from wholepart.rendering.low_rank import cauchy_loss, paint
from wholepart.rendering.part_splatting import PartGaussians
from wholepart.rendering.pixels import sample_pixels
from wholepart.tensors import concatenated
from wholepart.views import Views

if TYPE_CHECKING:
    from wholepart.models.welis3d.model import WeLIS3D

RAMP = 400  # steps over which the priors come into force
GUIDANCE = 5.0
ORDERS = 4  # random orders in which the prior is shown each scene's parts
PRIOR_VIEWS = 3


def stages(model: "WeLIS3D") -> list[Stage]:
    config = model.config
    learners = [module for module in model.children() if module not in (model.background, model.prior)]
    return [
        Stage(
            "background",
            [model.background],
            partial(background_objective, model),
            batch=8,
            views=5,
            share=0.12,
            lr=1e-2,
            max_steps=600,
        ),
        Stage(
            "scenes",
            learners,
            partial(scene_objective, model),
            batch=config.batch,
            views=config.max_observed + config.queries,
            share=1 - config.prior_share,
            lr=config.lr,
            beta=config.beta,
            begin=partial(_survey, model),
        ),
        Stage(
            "prior",
            [model.prior],
            partial(prior_objective, model),
            batch=2 * config.batch,
            views=PRIOR_VIEWS,
            share=config.prior_share,
            lr=2 * config.lr,
            begin=partial(_measure, model),
        ),
    ]


def background_objective(model: "WeLIS3D", views: Views, step: int, progress: float) -> Terms:
    image, camera = model.images(views)
    model.frame.check_in_view(camera, views.valid)
    size = image.shape[-2], image.shape[-1]
    pixels = sample_pixels(image, 256)
    assert pixels.colour is not None
    fitted = min(1 + step % 3, int(views.valid.sum(1).min()))
    values = model.background(camera, size).at(pixels.uv)
    error = paint(values, fit_scene(values[:, :fitted], pixels.colour[:, :fitted])[:, None]) - pixels.colour
    return Terms(cauchy_loss(error)[views.valid].mean() + 0.3 * model.background.clutter())


def scene_objective(model: "WeLIS3D", views: Views, step: int, progress: float) -> Terms:
    """The likelihood of one observed view and the queries after refinement, of the observed before it; the priors."""
    config, ramp = model.config, min(1.0, step / RAMP)
    available = int(views.valid.sum(1).min())
    most = min(config.max_observed, max(1, available - 1))
    observed = int(torch.randint(min(3, most) if ramp < 1 else 1, most + 1, ()))  # the easy case first
    used = min(views.num_views, observed + config.queries)
    every, _ = model.observe(views.select(range(used)), observed)
    seen, scored = every.views(slice(observed)), every.views(slice(observed - 1, None))
    posterior = model.posterior(seen, draw=True, random_pixels=True)

    last = posterior.last
    latent = Gaussian(last.latent, posterior.log_variance).sample()
    presence = relaxed_bernoulli(last.logit, 1 - 0.5 * ramp)
    presence = presence + 0.5 * (1 - ramp) * (1 - presence)  # a part that is off before it is any good stays so
    parts = model.parts(latent, presence, last.detail)
    canvas, pixels = model.pixels(scored, random=True)
    drawing = model.renderer(parts, last.light, canvas)
    cost = mean_over_views(model.cost(drawing, pixels), scored.valid)
    haze = mean_over_views((pixels.area * (drawing.alpha * (1 - drawing.alpha)).sum(2)).sum(-1), scored.valid)

    code = Gaussian(last.latent[..., POSE:], posterior.log_variance[..., POSE:]).kl() - 0.5 * posterior.log_variance[
        ..., :POSE
    ].sum(-1)
    priors = config.code_beta * (code * (last.logit.detach().sigmoid() + 0.05)).sum(1) + config.crispness * haze
    loss, notes = cost, {"parts": last.logit.sigmoid().sum(1).mean()}
    estimates = [(last, 1.0)]
    if posterior.first_cost is not None:
        loss, estimates = loss + 0.3 * posterior.first_cost, [(last, 1.0), (posterior.first, 0.3)]
        notes["first_error"] = posterior.first_cost.mean() * 2 * config.sigma**2 / seen.image[0, 0].numel()
    for estimate, weight in estimates:
        priors = priors + weight * (
            config.presence_beta * unordered_presence_kl(estimate.logit, config.alpha)
            + 0.01 * estimate.logit.square().sum(1)
        )
    off_centre = ((posterior.centres - last.latent[..., POSITION].detach()).square().sum(-1) + 0.01).sqrt()
    guidance = (last.logit.detach().sigmoid() * off_centre).sum(1)
    if observed > 1 or most == 1:
        wanted = wanted_heat(last, model.anchors, scored, pixels, drawing.image)
        guidance = guidance + heat_loss(posterior.whole, posterior.experts, seen.valid, wanted)
    priors = priors + GUIDANCE * guidance
    error = cost.mean() * 2 * config.sigma**2 / seen.image[0, 0].numel()
    return Terms((loss + ramp * priors).mean(), posterior.whole_kl.mean(), error, notes)


def prior_objective(model: "WeLIS3D", views: Views, step: int, progress: float) -> Terms:
    """The likelihood of inferred scenes under the Structured Prior, all else frozen."""
    anchors = model.anchors
    latent, present, setting = (tensor.repeat_interleave(ORDERS, 0) for tensor in _infer(model, views)[:3])
    latent, present = _shuffle(latent, present)
    # Heat from N(0, I) that peaks at the parts. The places past a scene's count are taken by chance.
    peak = (latent[:, :, None, POSITION] * anchors.object_scale - anchors.points).norm(dim=-1).argmin(-1)
    peak = torch.where(present, peak, torch.randint_like(peak, len(anchors.points)))
    heat = noise_with_peaks(peak, len(anchors.points))[:, ::ANCHOR_CHANNELS]
    return Terms(-model.prior.log_prob(latent, present.sum(1), setting, heat, anchors).mean())


@torch.no_grad()
def _infer(model: "WeLIS3D", views: Views) -> tuple[Tensor, Tensor, Tensor, PartGaussians]:
    """Draws of the parts' latents, which of them exist, draws of the background and light, and the parts."""
    seen, code = model.observe(views)
    posterior = model.posterior(seen, draw=False)
    last = posterior.last
    parts = model.parts(last.latent, last.logit.sigmoid(), last.detail)
    latent = Gaussian(last.latent, posterior.log_variance).sample()
    return latent, last.logit > 0, model.setting_posterior(code, last.light).sample(), parts


def _shuffle(latent: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
    """The parts that exist in random order, then the others."""
    order = (present + torch.rand(present.shape, device=present.device)).argsort(1, descending=True)
    return latent.take_along_dim(order[..., None], 1), present.gather(1, order)


def _survey(model: "WeLIS3D", views: Views) -> None:
    seen = model.observe(views)[0]
    seen = type(seen)(*(part.cpu() for part in vars(seen).values()))  # a GPU would wait at each of its many decisions
    found = survey(seen, model.config.slots, model.background.height.cpu())
    model.anchors.init_from_data(found.centres.to(model.device), found.weight.to(model.device), found.radius)
    model.renderer.floor.copy_(found.floor)


def _measure(model: "WeLIS3D", views: Views) -> None:
    batches = [_infer(model, views[start : start + 32]) for start in range(0, len(views), 32)]
    latent, present, setting, parts = map(concatenated, zip(*batches, strict=True))
    model.prior.measure(_shuffle(latent, present)[0], present.sum(1), setting, model.anchors)
    model.grouping.measure(parts, model.anchors.object_scale)
    if present.any():
        model.resting.copy_(parts.body.bottom[present].quantile(latent.new_tensor([0.1, 0.9])))
