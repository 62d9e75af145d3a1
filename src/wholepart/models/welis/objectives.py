"""How WeLIS is trained: its stages, and the objective of each."""

from functools import partial
from typing import TYPE_CHECKING

import torch

from wholepart.distributions.gaussian import Gaussian
from wholepart.models.base import Constraint, Stage, Terms
from wholepart.models.slots.patches import presence_logit
from wholepart.models.slots.training import RAMP, draw_observed, preparation, rising_weights
from wholepart.models.welis.fast import FastNetworks
from wholepart.parts.layers import mean_over_views
from wholepart.views import Views

if TYPE_CHECKING:
    from wholepart.models.welis.model import WeLIS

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
    return preparation(model, networks) + plan if isinstance(networks, FastNetworks) else plan


def scene_objective(model: "WeLIS", views: Views, step: int, progress: float) -> Terms:
    """Equations 8 and 9, with MulMON's term for the unobserved views."""
    config = model.config
    observed = draw_observed(model, views)
    views = views.select(range(min(views.num_views, observed + config.queries)))
    every = model.observe(views, config.viewpoint_noise)
    seen, query = every.views(slice(observed)), every.views(slice(observed, None))
    posterior = model.posterior(seen, model.pixels(seen, training=True), draw=True)

    pixels = model.pixels(every, training=True)
    last = model.cost(model.networks.decoder(every.viewpoint, pixels)(posterior.slots.sample()), pixels)
    ramp = min(1.0, step / RAMP)
    totals = [cost.nll + ramp * cost.price for cost in (*posterior.costs, last)]
    weights = rising_weights(config.iterations)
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

    notes = {"first_error": model.error((*posterior.costs, last)[0].nll[:, :observed], seen.valid)}
    if config.queries:
        notes["query_error"] = model.error(last.nll[:, observed:], query.valid)
    return Terms(loss.mean(), kl.mean(), model.error(last.nll[:, :observed], seen.valid), notes)


def prior_objective(model: "WeLIS", views: Views, step: int, progress: float) -> Terms:
    """The second stage: the KL from the refined slots to the Structured Prior, all else frozen."""
    networks = model.networks
    with torch.no_grad():
        # The fast preset learns from well-observed scenes only: slots that hedge their bets would be invented too.
        observed = views.num_views if isinstance(networks, FastNetworks) else draw_observed(model, views)
        seen = model.observe(views.select(range(observed)))
        posterior = model.posterior(seen, model.pixels(seen, training=True), draw=True)
        first, slots = posterior.first, posterior.slots
        if isinstance(networks, FastNetworks):
            noise = networks.sequence.noise_like(posterior.whole.repeat(NOISE_DRAWS, 1), networks.anchors)
            first = torch.cat([first, networks.first_slots(noise)[0]])
            slots = Gaussian.of(slots.parameters.repeat(1 + NOISE_DRAWS, 1, 1))
    kl = model.slot_prior(first).kl_from(slots).sum(1)
    return Terms(kl.mean(), notes={"slot_kl": kl[: len(seen.valid)].detach().mean()})


def _measure_slots(model: "WeLIS", views: Views) -> None:
    assert model.prior is not None
    seen = model.observe(views[:128])
    model.prior.measure(model.posterior(seen, model.pixels(seen, training=True), draw=True).slots.sample())
