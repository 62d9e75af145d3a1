"""The ``fast`` preset's Sequential Encoder. Its global latent is the background's code, then a map over `Anchors`."""

import torch
from torch import Tensor, nn

from wholepart.models.slots.backdrop import CODE_SIZE
from wholepart.models.slots.patches import COLOUR, POSITION, PRESENCE
from wholepart.parts.anchors import Anchors, heatmap_of, noise_with_peaks
from wholepart.parts.layers import mlp
from wholepart.parts.proposals import CONTEXT, ProposalReader


class PeakSequence(nn.Module):
    """Slot 0 is the background. Each later slot reads the map at the hottest place that no earlier slot has taken."""

    def __init__(self, slots: int, latent: int) -> None:
        super().__init__()
        self.objects, self.latent = slots - 1, latent
        self.reader, self.sequence = ProposalReader(), nn.LSTMCell(CONTEXT + 2 * latent, 64)
        self.slot = mlp(64 + CONTEXT, 2 * latent, gain=0.1)
        self.background_gain = nn.Parameter(torch.ones(CODE_SIZE))
        self.background_log_variance = nn.Parameter(torch.full((latent,), -7.0))

    def forward(self, whole: Tensor, anchors: Anchors) -> tuple[Tensor, Tensor]:
        peaks = self.reader(whole[:, CODE_SIZE:], anchors, self.objects)
        start = whole.new_zeros(len(whole), self.objects, 2 * self.latent)
        start[..., POSITION], start[..., COLOUR] = peaks.position, peaks.colour
        start[..., PRESENCE], start[..., self.latent :] = 0.5 * peaks.objectness, -5
        mean = nn.functional.pad(self.background_gain * whole[:, :CODE_SIZE], (0, self.latent - CODE_SIZE))
        slots, state = [torch.cat([mean, self.background_log_variance.expand_as(mean)], -1)], None
        for context, own_start in zip(peaks.context.unbind(1), start.unbind(1), strict=True):
            state = self.sequence(torch.cat([context, slots[-1] / 3], -1), state)
            slots.append(own_start + self.slot(torch.cat([state[0], context], -1)))
        return torch.stack(slots, 1), nn.functional.pad(peaks.context, (0, 0, 1, 0))

    def noise_like(self, whole: Tensor, anchors: Anchors) -> Tensor:
        """Global latents from N(0, I) that have the same peaks as `whole`."""
        peak = anchors.peaks(heatmap_of(whole[:, CODE_SIZE:]), self.objects)
        return torch.cat([torch.randn_like(whole[:, :CODE_SIZE]), noise_with_peaks(peak, len(anchors.points))], 1)
