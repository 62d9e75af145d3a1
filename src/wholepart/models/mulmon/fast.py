"""The networks of MulMON's ``fast`` preset, in the same learned world as WeLIS's."""

from typing import Any

import torch
from torch import Tensor, nn

from wholepart.distributions.gaussian import Gaussian
from wholepart.distributions.mixtures import FittedMixture
from wholepart.geometry.projection import extent, project
from wholepart.models.mulmon.config import MulMONConfig
from wholepart.models.mulmon.networks import CHANNELS, Look, Networks
from wholepart.models.mulmon.spotting import spot
from wholepart.models.slots.backdrop import CODE_SIZE
from wholepart.models.slots.patches import COLOUR, POSITION, PRESENCE, presence_logit
from wholepart.models.slots.world import LearnedWorld
from wholepart.parts.layers import mlp
from wholepart.parts.refinement import gated_step, squashed

PLACES, FEATURES = 192, 16
PACE = 5  # of lambda_0, which has far to go in few steps
RING = [[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1], [0.7, 0.7], [-0.7, 0.7], [0.7, -0.7], [-0.7, -0.7]]


class FastNetworks(LearnedWorld, Networks):
    ring: Tensor

    def __init__(self, config: MulMONConfig, viewpoint_size: int, size: tuple[int, int]) -> None:
        z = config.latent
        super().__init__(z, PLACES, viewpoint_size, size)
        self.first = nn.Parameter(torch.zeros(2, 2 * z))  # the background's, and every object's
        self.birth = mlp(9, 64, 2 * z, gain=0.1)
        self.notice = nn.Sequential(nn.Linear(CHANNELS, FEATURES), nn.SiLU())
        self.code = mlp(4 * z + 6 + len(RING) * FEATURES, 128, 64)
        self.memory, self.update = nn.LSTMCell(64, 64), mlp(64, 4 * z, gain=0.1)
        self.backgrounds, self.objects = FittedMixture(z, 8), FittedMixture(z, 40)
        self.register_buffer("ring", torch.tensor(RING), persistent=False)

    def start(self, slots: int) -> Tensor:
        return PACE * torch.cat([self.first[:1], self.first[1:].expand(slots - 1, -1)])

    def remember(self, slots: Tensor) -> None:
        """Fits the mixtures that `draw` uses to inferred slots (B, K, Z)."""
        self.backgrounds.fit(slots[:, 0])
        self.objects.fit(slots[:, 1:].flatten(0, 1))

    def draw(self, scenes: int, slots: int, temperature: float) -> Tensor:
        objects = self.objects.sample(self.first.new_zeros(scenes * (slots - 1), 0), temperature)
        background = self.backgrounds.sample(self.first.new_zeros(scenes, 0), temperature)
        return torch.cat([background[:, None], objects.unflatten(0, (scenes, -1))], 1)

    def begin(self, slots: Tensor, look: Look, earlier: Tensor) -> tuple[Tensor, Tensor]:
        """Slots that hold nothing start afresh, from lambda_0, where this view is least explained."""
        assert look.seen.backdrop is not None
        size, first = slots.shape[-1] // 2, (earlier == 0)[:, None, None]
        free = first | (presence_logit(slots[:, 1:])[..., None] < 0)
        code = slots[:, :1, :CODE_SIZE].lerp(look.seen.backdrop, 1 / (1 + earlier[:, None, None]))
        fresh = torch.cat([slots.new_zeros(size), slots.new_full((size,), -7.0)])
        background = torch.cat([code, torch.where(first, fresh, slots[:, :1])[..., CODE_SIZE:]], -1)
        with torch.no_grad():
            known = Gaussian.of(torch.cat([background, slots[:, 1:]], 1)).mean
            known[:, 1:, PRESENCE] = known[:, 1:, PRESENCE].masked_fill(free[..., 0], -3)
            camera = self.camera(look.seen.viewpoint)
            found = spot(look.decode(known), look.pixels, camera, self.anchors, self.size, len(free[0]))
            found = found.take_along_dim((free.cumsum(1) - 1).clamp(min=0), 1)
        born = (fresh * 5 / 7).repeat(*found.shape[:2], 1)
        born[..., POSITION], born[..., COLOUR], born[..., PRESENCE] = found[..., :3], found[..., 3:6], found[..., 6] / 2
        born = born + self.birth(torch.cat([found, first.expand_as(free)], -1))
        started = torch.cat([background, torch.where(free, born, slots[:, 1:])], 1)
        return started, torch.where(torch.cat([first, free], 1), self.start(slots.shape[1]), slots)

    def refine(self, slots: Tensor, gradient: Tensor, evidence: Tensor, look: Look, state: Any) -> tuple[Tensor, Any]:
        """A slot reads the image-sized inputs through a ring of small windows about its place in the image."""
        with torch.no_grad():
            camera, radius = self.camera(look.seen.viewpoint), self.anchors.object_scale
            centre, depth = (part[:, 0, :, None] for part in project(camera, slots[..., POSITION] * radius))
            local = (look.pixels.uv * extent(self.size, slots.device) - centre) * depth / radius
            closeness = self.ring @ local.mT - 0.5 * (
                local.square().sum(-1)[:, :, None] + self.ring.square().sum(1)[:, None]
            )
            assert isinstance(look.pixels.area, Tensor)
            window = (6 * closeness).clamp(min=-20).exp() * look.pixels.area[:, None]
            window = window / (window.sum(-1, keepdim=True) + 0.5)
            inputs = evidence.clamp(-4, 4).mT
        axes = camera[:, :, :2, :3].flatten(2).expand(-1, slots.shape[1], -1)
        gradient = squashed(gradient)
        code = self.code(torch.cat([slots, gradient, axes, (window @ self.notice(inputs)).flatten(2)], -1))
        state = self.memory(code.flatten(0, 1), state)
        return gated_step(self.update(state[0]).unflatten(0, slots.shape[:2]), gradient), state
