"""The ``fast`` preset's Global Encoder and Sequential Encoder.

The global latent is the background's code, then `CELL` numbers for each of the lens's anchors. The first of these,
the heat, is high where an object's centre is near.
"""

import torch
from torch import Tensor, nn

from wholepart.models.welis.fast_decoder import COLOUR, POSITION, PRESENCE
from wholepart.models.welis.networks import Observation
from wholepart.parts.backdrop import CODE_SIZE
from wholepart.parts.gaussian import Gaussian
from wholepart.parts.layers import mlp, read_maps
from wholepart.parts.lens import Lens, project, salience

CELL = 8
CONTEXT = 48
FEATURES = 16
APART = 1.4  # two slots start at least this far apart, in usual object radii
REACH = 0.6  # a slot reads the map through a Gaussian window this wide, in the same unit


def _block(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, 1), nn.GroupNorm(4, outputs), nn.SiLU())


class MapEncoder(nn.Module):
    """One view's expert: every anchor is described by the image around the point where it projects."""

    def __init__(self) -> None:
        super().__init__()
        self.cnn = nn.Sequential(
            _block(3, 24, 4, 2), _block(24, 48, 4, 2), _block(48, 48, 3, 1), nn.Conv2d(48, FEATURES, 1)
        )
        self.cnn.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.cell = mlp(FEATURES + 4 + 12, 64, 64, 2 * CELL, gain=0.3)
        self.backdrop_log_variance = nn.Parameter(torch.full((CODE_SIZE,), -6.0))

    def forward(self, seen: Observation, camera: Tensor, lens: Lens) -> Gaussian:
        assert seen.residual is not None and seen.backdrop is not None
        anchors = lens.anchors.expand(len(camera), -1, -1)
        place, depth = project(camera, anchors)
        residual = (4 * seen.residual.flatten(0, 1)).contiguous(memory_format=torch.channels_last)
        features = read_maps(self.cnn(residual).unflatten(0, camera.shape[:2]), place / lens.extent).mT

        # Plain evidence gives every slot a sensible start: how much stands out around here, and its colour.
        colour = read_maps(seen.image, place / lens.extent).mT * 4 - 2
        around = place[:, :, None] + (0.5 * lens.radius / depth)[:, :, None] * _RING.to(place.device)[:, None]
        filled = read_maps(salience(seen.residual), around.flatten(2, 3) / lens.extent).view(around.shape[:-1]).mean(2)
        plain = torch.cat([(filled[..., None] + 0.1).log() + 1, colour], -1)

        outlook = camera[:, :, None, :2, :3].flatten(-2).expand(-1, -1, place.shape[2], -1)
        geometry = [outlook, 2 * anchors[:, None].expand_as(colour), 2 * place, 4 * depth - 4]
        mean, log_variance = self.cell(torch.cat([features, plain, *geometry], -1)).chunk(2, -1)
        mean = mean + nn.functional.pad(plain, (0, CELL - 4))
        return Gaussian(
            torch.cat([seen.backdrop, mean.flatten(2)], -1),
            torch.cat(
                [self.backdrop_log_variance.expand_as(seen.backdrop), log_variance.flatten(2).clamp(-8, 12) - 3], -1
            ),
        )


_RING = torch.tensor([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1.0]])


class PeakEncoder(nn.Module):
    """Slot 0 is the background. Each later slot reads the map at the hottest place that no earlier slot has taken."""

    def __init__(self, slots: int, latent: int) -> None:
        super().__init__()
        self.objects, self.latent = slots - 1, latent
        self.read = mlp(2 * CELL + 8, 96, CONTEXT)
        self.sequence = nn.LSTMCell(CONTEXT + 2 * latent, 64)
        self.slot = mlp(64 + CONTEXT, 2 * latent, gain=0.1)
        self.background_gain = nn.Parameter(torch.ones(CODE_SIZE))
        self.background_log_variance = nn.Parameter(torch.full((latent,), -7.0))

    def forward(self, whole: Tensor, lens: Lens) -> tuple[Tensor, Tensor]:
        backdrop, cells = whole[:, :CODE_SIZE], whole[:, CODE_SIZE:].unflatten(1, (-1, CELL))
        anchors = lens.anchors / lens.radius
        peak, distance = self.peaks(whole, lens)
        heat = cells[:, None, :, 0]
        window = (2 * heat - 0.5 * (distance / REACH).square()).masked_fill(distance > APART, -1e4).softmax(-1)
        position, near = window @ anchors, window @ cells
        wide = (-0.5 * distance.square()).softmax(-1) @ cells
        # The nearest hotter slot tells a second peak on one object from a second object.
        gap = (position[:, :, None] - position[:, None]).detach().norm(dim=-1)
        gap, rival = (
            gap.masked_fill(torch.ones_like(gap, dtype=torch.bool).triu(), 6).clamp(max=6).min(-1, keepdim=True)
        )
        unlike = (near - near.take_along_dim(rival, 1))[..., 1:4].detach().norm(dim=-1, keepdim=True)
        context = self.read(torch.cat([near, wide, position / 2, position - anchors[peak], gap - 3, unlike], -1))

        start = whole.new_zeros(*peak.shape, 2 * self.latent)
        start[..., POSITION], start[..., COLOUR] = position, near[..., 1:4]
        start[..., PRESENCE], start[..., self.latent :] = 0.5 * near[..., 0], -5
        mean = nn.functional.pad(self.background_gain * backdrop, (0, self.latent - CODE_SIZE))
        slots, state = [torch.cat([mean, self.background_log_variance.expand_as(mean)], -1)], None
        for own_context, own_start in zip(context.unbind(1), start.unbind(1), strict=True):
            state = self.sequence(torch.cat([own_context, slots[-1] / 3], -1), state)
            slots.append(own_start + self.slot(torch.cat([state[0], own_context], -1)))
        return torch.stack(slots, 1), nn.functional.pad(context, (0, 0, 1, 0))

    @torch.no_grad()
    def peaks(self, whole: Tensor, lens: Lens) -> tuple[Tensor, Tensor]:
        """Each object's anchor (B, K - 1), and its distance to every anchor (B, K - 1, N) in usual radii."""
        distance = (lens.anchors[:, None] - lens.anchors).norm(dim=-1) / lens.radius
        heat, taken, picks = whole[:, CODE_SIZE::CELL], 100.0 * (distance < APART), []
        for _ in range(self.objects):
            picks.append(heat.argmax(1))
            heat = heat - taken[picks[-1]]
        peak = torch.stack(picks, 1)
        return peak, distance[peak]

    def noise_like(self, whole: Tensor, lens: Lens) -> Tensor:
        """Draws from N(0, I), with the heat rearranged so that its highest values lie at the peaks of `whole`."""
        noise, (peak, _) = torch.randn_like(whole), self.peaks(whole, lens)
        heat = noise[:, CODE_SIZE::CELL]
        priority = torch.rand_like(heat).scatter(1, peak, torch.linspace(3, 2, self.objects).to(heat).expand_as(peak))
        heat.scatter_(1, priority.argsort(1), heat.sort(1).values)
        return noise
