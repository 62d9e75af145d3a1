"""WeLIS: Whole-Part Representation Learning for Object-Centric 3D Scene Inference and Sampling.

Equation numbers are the paper's. The chain here is the same for both presets; only `Networks` differ.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from wholepart.distributions.flow import PlanarFlow, through_flow
from wholepart.distributions.gaussian import Gaussian, mean_of_experts, product_of_experts
from wholepart.distributions.mixtures import GaussianMixture
from wholepart.errors import InputError
from wholepart.models.base import Stage
from wholepart.models.rig import Rig
from wholepart.models.slots.model import Cost, SlotModel
from wholepart.models.slots.networks import Observation
from wholepart.models.slots.scene import SlotScene
from wholepart.models.welis.config import WeLISConfig
from wholepart.models.welis.fast import FastNetworks
from wholepart.models.welis.networks import Networks
from wholepart.models.welis.objectives import stages
from wholepart.models.welis.paper import PaperNetworks
from wholepart.models.welis.prior import StructuredPrior
from wholepart.parts.layers import mean_over_views
from wholepart.parts.refinement import refine
from wholepart.randomness import seeded
from wholepart.rendering.pixels import Pixels, all_pixels
from wholepart.tensors import Array, as_tensor
from wholepart.views import Views


@dataclass
class Posterior:
    whole: Tensor
    """(B, G): the global latent, after the flow."""
    whole_kl: Tensor
    """(B,)."""
    first: Tensor
    """(B, K, 2Z): the slots' parameters before refinement."""
    slots: Gaussian
    """(B, K, Z): after refinement."""
    costs: list[Cost]
    """Of each decoding that an update followed."""


class WeLIS(SlotModel):
    name = "welis"
    config: WeLISConfig
    networks: Networks

    def __init__(self, config: WeLISConfig, rig: Rig) -> None:
        super().__init__(config, rig)
        networks = FastNetworks if config.networks == "fast" else PaperNetworks
        self.networks = networks(config, rig.viewpoint_size, self.size)
        self.flow = PlanarFlow(config.global_latent, config.flows) if config.flows else None
        self.prior = None if config.prior == "none" else StructuredPrior(config)

    def stages(self) -> list[Stage]:
        return stages(self)

    def generate(self, global_latent: Array, *, structured: bool = True, seed: int | None = None) -> SlotScene:
        """The scenes that global latents (S, G) stand for. `structured=False` skips the Structured Prior."""
        whole = as_tensor("global_latent", global_latent, torch.float32).to(self.device)
        if whole.ndim != 2 or whole.shape[1] != self.config.global_latent:
            raise InputError(f"global_latent has shape {tuple(whole.shape)}; expected (S, {self.config.global_latent})")
        with torch.no_grad(), seeded(seed, self.device):
            first, _ = self.networks.first_slots(whole)
            slots = (self.slot_prior(first) if structured else Gaussian.of(first)).sample(self.config.temperature)
            return self._scene(slots, whole)

    def posterior(self, seen: Observation, pixels: Pixels, *, draw: bool) -> Posterior:
        """Equations 3 to 6. Without `draw`, every latent takes its mean. Gradients are kept if they are enabled."""
        join = product_of_experts if self.config.experts == "product" else mean_of_experts
        base = join(self.networks.experts(seen), seen.valid)
        whole, whole_kl = through_flow(base, self.flow, sample=draw)

        first, context = self.networks.first_slots(whole)
        if context is None:
            context = base.parameters[:, None].expand(-1, self.config.slots, -1)
        decode = self.networks.decoder(seen.viewpoint, pixels)

        def evaluate(step: int, slots: Tensor) -> tuple[Tensor, Cost]:
            q = Gaussian.of(slots)
            cost = self.cost(decode(q.sample() if draw else q.mean), pixels)
            return mean_over_views(cost.nll, seen.valid), cost

        def update(slots: Tensor, gradient: Tensor, cost: Cost, state: Any) -> tuple[Tensor, Any]:
            return self.networks.refine(slots, gradient, context, state)

        slots, costs = refine(first, self.config.iterations - 1, evaluate, update)
        return Posterior(whole, whole_kl, first, Gaussian.of(slots), costs)

    def slot_prior(self, first: Tensor) -> GaussianMixture:
        """p(z | z^g), given the first slots. Without a Structured Prior it is the Sequential Encoder's own Gaussian."""
        if self.prior is None:
            return GaussianMixture(torch.zeros_like(first[..., :1]), Gaussian.of(first[:, :, None]))
        return self.prior(first)

    def _infer(self, views: Views, *, draw: bool) -> SlotScene:
        seen = self.observe(views)
        posterior = self.posterior(seen, self.pixels(seen, training=False), draw=draw)
        return self._scene(posterior.slots.sample() if draw else posterior.slots.mean, posterior.whole, views.cameras)

    def _sample(self, count: int) -> SlotScene:
        return self.generate(torch.randn(count, self.config.global_latent, device=self.device))

    def _elbo(self, views: Views) -> Tensor:
        """Equation 7, on every pixel at the model's resolution."""
        seen = self.observe(views)
        posterior, pixels = self.posterior(seen, self.pixels(seen, training=False), draw=True), all_pixels(seen.image)
        nll = self.cost(self.networks.decoder(seen.viewpoint, pixels)(posterior.slots.sample()), pixels).nll
        slot_kl = self.slot_prior(posterior.first).kl_from(posterior.slots).sum(1)
        return -(nll * seen.valid).sum(1) - posterior.whole_kl - slot_kl
