"""MulMON (Li, Eastwood and Fisher, 2020): slots are refined on one view after another.

The chain here is the same for both presets; only `Networks` differ.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from wholepart.distributions.gaussian import Gaussian
from wholepart.models.base import Stage, Terms
from wholepart.models.mulmon.config import MulMONConfig
from wholepart.models.mulmon.fast import FastNetworks
from wholepart.models.mulmon.networks import MASK_FLOOR, Look, Networks, evidence
from wholepart.models.mulmon.paper import PaperNetworks
from wholepart.models.rig import Rig
from wholepart.models.slots.model import SlotModel
from wholepart.models.slots.networks import Observation
from wholepart.models.slots.patches import presence_logit
from wholepart.models.slots.scene import SlotScene
from wholepart.models.slots.training import RAMP, draw_observed, preparation, rising_weights
from wholepart.parts.layers import mean_over_views
from wholepart.parts.refinement import refine
from wholepart.randomness import seeded
from wholepart.rendering.mixture import Layers
from wholepart.rendering.pixels import all_pixels
from wholepart.views import Views


@dataclass
class Posterior:
    slots: Gaussian
    """(B, K, Z): after the last view."""
    nll: Tensor
    """(B, V): in each view, summed over its decodings with rising weights; so are the next two."""
    kl: Tensor
    price: Tensor


class MulMON(SlotModel):
    name = "mulmon"
    sequential = True
    mask_floor = MASK_FLOOR
    config: MulMONConfig
    networks: Networks

    def __init__(self, config: MulMONConfig, rig: Rig) -> None:
        super().__init__(config, rig)
        networks = FastNetworks if config.networks == "fast" else PaperNetworks
        self.networks = networks(config, rig.viewpoint_size, self.size)

    def stages(self) -> list[Stage]:
        config, networks = self.config, self.networks
        views = config.max_observed + config.queries
        main = Stage("scenes", [networks], self.objective, config.batch, views, share=1, lr=config.lr, beta=config.beta)
        if not isinstance(networks, FastNetworks):
            return [replace(main, recipe="paper")]

        def remember(views: Views) -> None:
            some = views.select(range(min(3, views.num_views)))
            batches = (self.observe(some[start : start + 32]) for start in range(0, len(some), 32))
            networks.remember(torch.cat([self.posterior(seen).slots.sample() for seen in batches]))

        return [*preparation(self, networks), replace(main, end=remember)]

    def objective(self, views: Views, step: int, progress: float) -> Terms:
        """The bound on each observed view, later ones counting for more, and the likelihood of the queries."""
        config, observed, ramp = self.config, draw_observed(self, views), min(1.0, step / RAMP)
        every = self.observe(
            views.select(range(min(views.num_views, observed + config.queries))), config.viewpoint_noise
        )
        seen, query = every.views(slice(observed)), every.views(slice(observed, None))
        posterior = self.posterior(seen, training=True)
        weight = seen.valid * seen.valid.cumsum(1)
        weight, slots = weight / weight.sum(1, keepdim=True), posterior.slots
        loss, notes = (weight * (posterior.nll + ramp * posterior.price)).sum(1), {}
        if query.valid.shape[1]:
            pixels = self.pixels(query, training=True)
            z = Gaussian.of(slots.parameters[:, None].expand(-1, query.valid.shape[1], -1, -1)).sample()
            cost = self.cost(
                self.networks.decoder(query.viewpoint, pixels)(z if config.networks == "paper" else z[:, 0]), pixels
            )
            loss = loss + mean_over_views(cost.nll + ramp * cost.price, query.valid)
            notes["query_error"] = self.error(cost.nll, query.valid)
        if config.networks == "fast":
            objects = presence_logit(slots.mean[:, 1:]).sigmoid().sum(1)
            loss = loss + ramp * (config.object_price * objects + config.slot_beta * slots.kl().sum(1))
        return Terms(loss.mean(), (weight * posterior.kl).sum(1).mean(), self.error(posterior.nll, seen.valid), notes)

    def posterior(self, seen: Observation, *, training: bool = False, noise: Tensor | None = None) -> Posterior:
        """Each view's prior is the posterior that the one before left. `noise` (L, K, Z) replaces random draws."""
        slots, costs = self.networks.start(self.config.slots).expand(len(seen.valid), -1, -1), []
        for view in range(seen.valid.shape[1]):
            one = seen.views(slice(view, view + 1))
            refined, cost = self._refine(slots, one, seen.valid[:, :view].sum(1), training, noise)
            slots = torch.where(one.valid[..., None], refined, slots)
            costs.append(cost)
        return Posterior(Gaussian.of(slots), *torch.stack(costs, -1))

    def _refine(
        self, slots: Tensor, seen: Observation, earlier: Tensor, training: bool, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The slots after one more view, and in training its three costs (3, B), which take one more decoding."""
        config, pixels = self.config, self.pixels(seen, training=training)
        look = Look(seen, pixels, self.networks.decoder(seen.viewpoint, pixels))
        start, prior = self.networks.begin(slots, look, earlier)

        def evaluate(step: int, slots: Tensor) -> tuple[Tensor, tuple[Layers, Tensor]]:
            q = Gaussian.of(slots)
            z = q.sample() if noise is None else q.mean + (0.5 * q.log_variance).exp() * noise[step]
            # In a view's first decoding the prior is the very same tensor, so the two gradients cancel.
            p = Gaussian.of(slots if step == 0 and prior is start else prior)
            layers, kl = look.decode(z), (q.log_prob(z) - p.log_prob(z)).sum(1)
            cost = self.cost(layers, pixels)
            return cost.nll[:, 0] + config.beta * kl, (layers, torch.stack([cost.nll[:, 0], kl, cost.price[:, 0]]))

        def update(slots: Tensor, gradient: Tensor, decoded: tuple[Layers, Tensor], state: Any) -> tuple[Tensor, Any]:
            assert pixels.colour is not None
            inputs = evidence(decoded[0], pixels.colour, config.sigma, per_channel=config.per_channel)
            return self.networks.refine(slots, gradient, inputs, look, state)

        slots, decodings = refine(start, config.iterations - 1, evaluate, update)
        total = slots.new_zeros(3, len(slots))
        if training:
            decodings.append(evaluate(config.iterations - 1, slots)[1])
            for weight, (_, costs) in zip(rising_weights(config.iterations), decodings, strict=True):
                total = total + weight * costs
        return slots, total

    def _infer(self, views: Views, *, draw: bool) -> SlotScene:
        if draw:
            return self._scene(self.posterior(self.observe(views)).slots.sample(), None, views.cameras)
        # The published slots all start alike, and only noise tells them apart; so the best guess has fixed noise.
        shape = self.config.iterations, self.config.slots, self.config.latent
        with seeded(0, torch.device("cpu")):
            noise = torch.randn(shape).to(self.device) * (self.config.networks == "paper")
        return self._scene(self.posterior(self.observe(views), noise=noise).slots.mean, None, views.cameras)

    def sample_standard(self, count: int, *, seed: int | None = None) -> SlotScene:
        """As `sample`, but with slots from N(0, I)."""
        with torch.no_grad(), seeded(seed, self.device):
            return self._scene(torch.randn(count, self.config.slots, self.config.latent, device=self.device), None)

    def _sample(self, count: int) -> SlotScene:
        return self._scene(self.networks.draw(count, self.config.slots, self.config.temperature), None)

    def _elbo(self, views: Views) -> Tensor:
        """Of all views under the last posterior, with lambda_0 as the prior."""
        seen = self.observe(views)
        slots, pixels = self.posterior(seen).slots, all_pixels(seen.image)
        nll = self.cost(self.networks.decoder(seen.viewpoint, pixels)(slots.sample()), pixels).nll
        return -(nll * seen.valid).sum(1) - slots.kl(Gaussian.of(self.networks.start(self.config.slots))).sum(1)
