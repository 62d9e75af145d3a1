"""Joins parts into whole objects: two parts are one object if they touch and look alike."""

import torch
from torch import Tensor, nn

from wholepart.models.welis3d.shapes import SHADOWS, Parts, surface_radius

ALIKE = 0.15  # the most that the hues of one object's parts differ, as a distance between normalised colours


def colours(parts: Parts) -> Tensor:
    """Each part's mean colour, (B, K, 3)."""
    tone = parts.tone[..., :-SHADOWS]
    return (tone[:, 2:].sigmoid() * tone[:, :1].softmax(-1)).sum(-1).mT


def gaps(parts: Parts) -> Tensor:
    """The widths (B, K, K) of the gaps between parts, along the lines between their centres; negative for overlaps."""
    solid, centre = parts.geometry[..., :-SHADOWS], parts.centre.mT
    towards = nn.functional.normalize(centre[:, None] - centre[:, :, None], dim=-1)
    along = torch.einsum("bkjc,bcakg->bkjag", towards, solid)
    radius = surface_radius(parts.tone[:, 0, :, None, :-SHADOWS])
    reach = (along[:, :, :, 0] + radius * along[:, :, :, 1:].norm(dim=3)).masked_fill(radius == 0, -1e3).amax(-1)
    return -(reach + reach.mT)


class Grouping(nn.Module):
    touching: Tensor
    """Parts with a narrower gap than this touch, in stage units."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("touching", torch.tensor(0.0))

    def forward(self, parts: Parts) -> Tensor:
        """For each part, the number of the first part of its object: (B, K)."""
        gap, alike, pair = self._pairs(parts)
        joined = (
            ((gap < self.touching) & alike & pair) | torch.eye(gap.shape[1], device=gap.device, dtype=torch.bool)
        ).float()
        for _ in range((gap.shape[1] - 1).bit_length()):
            joined = (joined @ joined).clamp(max=1)
        return joined.argmax(-1)

    def measure(self, parts: Parts, radius: Tensor) -> None:
        """Learns what touching is from a large batch. Parts that look unlike show how near separate objects come, so
        the limit goes where alike pairs most outnumber what those would lead one to expect."""
        gap, alike, pair = self._pairs(parts)
        limits = torch.linspace(-1, 1, 41, device=gap.device) * radius
        near = [(gap[pair & kind][:, None] < limits).sum(0) for kind in (alike, ~alike)]
        self.touching.copy_(limits[(near[0] - near[1]).argmax()])

    def _pairs(self, parts: Parts) -> tuple[Tensor, Tensor, Tensor]:
        present, hue = parts.presence > 0.5, nn.functional.normalize(colours(parts) + 0.05, dim=-1)
        pair = (
            present[:, None]
            & present[:, :, None]
            & ~torch.eye(present.shape[1], device=present.device, dtype=torch.bool)
        )
        return gaps(parts), (hue[:, None] - hue[:, :, None]).norm(dim=-1) < ALIKE, pair
