"""The networks of the ``fast`` preset, which learn in minutes because they need not learn what a position is.

A learned camera (`Lens`) ties three things to one 3D world: the global latent is a map over places in it, each slot
starts at a peak of that map, and each slot is decoded around the point where its position projects.
"""

from typing import Any

import torch
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.models.slots.backdrop import CODE_SIZE
from wholepart.models.slots.networks import Observation
from wholepart.models.slots.world import LearnedWorld
from wholepart.models.welis.config import WeLISConfig
from wholepart.models.welis.fast_sequence import PeakSequence
from wholepart.models.welis.networks import Networks
from wholepart.parts.anchor_encoder import AnchorEncoder
from wholepart.parts.anchors import ANCHOR_CHANNELS
from wholepart.parts.foreground import foreground_mask
from wholepart.parts.layers import mlp
from wholepart.parts.proposals import CONTEXT
from wholepart.parts.refinement import gated_step, squashed


class FastNetworks(LearnedWorld, Networks):
    def __init__(self, config: WeLISConfig, viewpoint_size: int, size: tuple[int, int]) -> None:
        super().__init__(config.latent, (config.global_latent - CODE_SIZE) // ANCHOR_CHANNELS, viewpoint_size, size)
        z = config.latent
        self.backdrop_log_variance = nn.Parameter(torch.full((CODE_SIZE,), -6.0))
        self.encoder, self.sequence = AnchorEncoder(48, (64, 64)), PeakSequence(config.slots, z)
        self.evidence, self.memory = mlp(4 * z + CONTEXT, 128, 64), nn.LSTMCell(64, 64)
        self.update = mlp(64, 4 * z, gain=0.1)

    def experts(self, seen: Observation) -> Gaussian:
        assert seen.backdrop is not None
        assert seen.residual is not None
        camera = self.camera(seen.viewpoint).detach()
        cells = self.encoder(seen.image, seen.residual, foreground_mask(seen.residual), camera, self.anchors)
        log_variance = torch.cat([self.backdrop_log_variance.expand_as(seen.backdrop), cells.log_variance], -1)
        return Gaussian(torch.cat([seen.backdrop, cells.mean], -1), log_variance)

    def first_slots(self, whole: Tensor) -> tuple[Tensor, Tensor]:
        return self.sequence(whole, self.anchors)

    def refine(self, slots: Tensor, gradient: Tensor, context: Tensor, state: Any) -> tuple[Tensor, Any]:
        gradient = squashed(gradient)
        state = self.memory(self.evidence(torch.cat([slots, gradient, context], -1)).flatten(0, 1), state)
        return gated_step(self.update(state[0]).unflatten(0, slots.shape[:2]), gradient), state
