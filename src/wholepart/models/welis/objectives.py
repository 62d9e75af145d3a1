"""How WeLIS is trained: its stages, and the objective of each."""

from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from wholepart.models.base import Constraint, Stage, Terms
from wholepart.models.welis.fast import FastNetworks
from wholepart.models.welis.fast_decoder import presence_logit
from wholepart.models.welis.networks import Observation
from wholepart.parts.gaussian import Gaussian
from wholepart.parts.layers import mean_over_views
from wholepart.parts.mixture import log_normaliser
from wholepart.views import Views

if TYPE_CHECKING:
    from wholepart.models.welis.model import WeLIS

RAMP = 400  # steps over which prices and the slots' KL come into force
NOISE_DRAWS = 3  # global latents from N(0, I) that the fast prior is shown for each inferred scene


def stages(model: "WeLIS") -> list[Stage]:
    config, networks = model.config, model.networks
    separate = model.prior is not None and config.prior_training == "separate"
    learners = [networks, model.flow, None if separate else model.prior]
    # EfficientMORL moves the multiplier by 1e-6 for each nat of a 64x64 view; the fast recipe has far fewer steps.
    paper_rate = 1e-6 * 3 * 64 * 64 / (2 * config.sigma**2)
    if config.networks == "paper":
        constraint = Constraint(config.geco_target, paper_rate, (1e-4, max(1.0, config.beta)), delay=1000)
    else:
        constraint = Constraint(config.geco_target, 30 * paper_rate, (config.beta / 2, 10 * config.beta), delay=RAMP)
    main = partial(Stage, batch=config.batch, lr=config.lr, recipe=config.networks)
    plan = [
        main(
            "scenes",
            [module for module in learners if module is not None],
            partial(scene_objective, model),
            views=config.max_observed + config.queries,
            share=1 - config.prior_share * separate,
            beta=config.beta,
            constraint=constraint if config.geco else None,
        )
    ]
    if model.prior is not None and separate:
        objective = partial(prior_objective, model)
        measure, views = (
            (partial(_measure_slots, model), 3) if config.networks == "fast" else (None, config.max_observed)
        )
        plan.append(main("prior", [model.prior], objective, views=views, share=config.prior_share, begin=measure))
    return _preparation(model, networks) + plan if isinstance(networks, FastNetworks) else plan


def scene_objective(model: "WeLIS", views: Views, step: int, progress: float) -> Terms:
    """Equations 8 and 9, with MulMON's term for the unobserved views."""
    config = model.config
    observed = _draw_observed(model, views)
    views = views.select(range(min(views.num_views, observed + config.queries)))
    every = model.observe(views, config.viewpoint_noise)
    seen, query = every.views(slice(observed)), every.views(slice(observed, None))
    posterior = model.posterior(seen, model.pixels(seen, training=True), draw=True)

    pixels = model.pixels(every, training=True)
    last = model.cost(model.networks.decoder(every.viewpoint, pixels)(posterior.slots.sample()), pixels)
    ramp = min(1.0, step / RAMP)
    totals = [cost.nll + ramp * cost.price for cost in (*posterior.costs, last)]
    weights = iteration_weights(config.iterations)
    loss = mean_over_views(totals[-1][:, observed:], query.valid)
    for weight, total in zip(weights, totals, strict=True):
        loss = loss + weight * mean_over_views(total[:, :observed], seen.valid)

    kl = posterior.whole_kl
    if model.prior is not None and config.prior_training == "joint":
        kl = kl + model.prior(posterior.first).kl_from(posterior.slots).sum(1)
    elif config.slot_beta:
        loss = loss + ramp * config.slot_beta * posterior.slots.kl().sum(1)
    if config.networks == "fast":
        for slots in (Gaussian.of(posterior.first), posterior.slots):
            loss = loss + 0.5 * ramp * config.object_price * presence_logit(slots.mean[:, 1:]).sigmoid().sum(1)

    def error(nll: Tensor, part: Observation) -> Tensor:
        per_value = (nll.detach() * part.valid).sum() / part.valid.sum().clamp(min=1) / seen.image[0, 0].numel()
        return 2 * config.sigma**2 * (per_value - log_normaliser(config.sigma))

    notes = {"first_error": error((*posterior.costs, last)[0].nll[:, :observed], seen)}
    if config.queries:
        notes["query_error"] = error(last.nll[:, observed:], query)
    return Terms(loss.mean(), kl.mean(), error(last.nll[:, :observed], seen), notes)


def iteration_weights(iterations: int) -> list[float]:
    """Equation 9: later decodings count for more, and the weights sum to 1."""
    return [2 * (i + 1) / (iterations * (iterations + 1)) for i in range(iterations)]


def prior_objective(model: "WeLIS", views: Views, step: int, progress: float) -> Terms:
    """The second stage: the KL from the refined slots to the Structured Prior, all else frozen."""
    networks = model.networks
    with torch.no_grad():
        # The fast preset learns from well-observed scenes only: slots that hedge their bets would be invented too.
        observed = views.num_views if isinstance(networks, FastNetworks) else _draw_observed(model, views)
        seen = model.observe(views.select(range(observed)))
        posterior = model.posterior(seen, model.pixels(seen, training=True), draw=True)
        first, slots = posterior.first, posterior.slots
        if isinstance(networks, FastNetworks):
            noise = networks.sequence.noise_like(posterior.whole.repeat(NOISE_DRAWS, 1), networks.places)
            first = torch.cat([first, networks.first_slots(noise)[0]])
            slots = Gaussian.of(slots.parameters.repeat(1 + NOISE_DRAWS, 1, 1))
    kl = model.slot_prior(first).kl_from(slots).sum(1)
    return Terms(kl.mean(), notes={"slot_kl": kl[: len(seen.valid)].detach().mean()})


def _measure_slots(model: "WeLIS", views: Views) -> None:
    assert model.prior is not None
    seen = model.observe(views[:128])
    model.prior.measure(model.posterior(seen, model.pixels(seen, training=True), draw=True).slots.sample())


def _draw_observed(model: "WeLIS", views: Views) -> int:
    """How many views this step observes. One is left to query if there is one."""
    most = min(model.config.max_observed, max(1, views.num_views - (model.config.queries > 0)))
    return int(torch.randint(1, most + 1, ()))


def _preparation(model: "WeLIS", networks: FastNetworks) -> list[Stage]:
    """Two short stages that find the background and the cameras."""

    def measure(views: Views) -> None:
        networks.measure(model.rig.viewpoint(views.cameras)[views.valid])

    def backdrop(views: Views, step: int, progress: float) -> Terms:
        return networks.backdrop_objective(model.observe(views, explain=False))

    def lens(views: Views, step: int, progress: float) -> Terms:
        return networks.lens_objective(model.observe(views, explain=False), progress)

    def survey(views: Views) -> None:
        networks.survey(model.observe(views, explain=False))

    stage = partial(Stage, max_steps=300, preparatory=True)
    return [
        stage("background", [networks.backdrop], backdrop, batch=8, views=4, share=0.1, lr=5e-3, begin=measure),
        stage("cameras", [networks.lens], lens, batch=12, views=6, share=0.15, lr=1e-2, end=survey),
    ]
