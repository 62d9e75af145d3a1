"""Joins parts into whole objects: two parts are one object if they touch and look alike."""

import torch
from torch import Tensor, nn

from wholepart.rendering.part_splatting import PartGaussians, surface_radius

GAPS, DIFFERENCES = (-0.25, 2.0), (0.1, 0.4)  # where the two limits are looked for; gaps are in usual radii


def looks(parts: PartGaussians) -> Tensor:
    """Each part's mean colour (B, K, 3), with its brightness, which shading changes, counting for less."""
    colour = (parts.colour_logit.sigmoid() * parts.body.log_density[:, None].softmax(-1)).sum(-1).mT
    return colour / colour.norm(dim=-1, keepdim=True).pow(0.75)


def gaps(parts: PartGaussians) -> Tensor:
    """The widths (B, K, K) of the gaps between parts, along the lines between their centres; negative for overlaps."""
    solid, centre = parts.body.affine, parts.body.centre.mT
    towards = nn.functional.normalize(centre[:, None] - centre[:, :, None], dim=-1)
    along = torch.einsum("bkjc,bcakg->bkjag", towards, solid)
    gain = parts.body.log_density[:, :, None]
    reach = along[:, :, :, 0] + surface_radius(gain).clamp(min=1) * along[:, :, :, 1:].square().sum(3).sqrt()
    reach = reach.masked_fill(gain < gain.amax(-1, keepdim=True) - 2, -torch.inf).amax(-1)
    return -(reach + reach.mT)


class Grouping(nn.Module):
    limits: Tensor
    """The widest gap, in stage units, and the greatest difference in `looks`, between joined parts."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("limits", torch.tensor([0.0, 0.15]))

    def forward(self, parts: PartGaussians) -> Tensor:
        """For each part, the number of the first part of its object: (B, K)."""
        present, look = parts.presence > 0.5, looks(parts)
        alike = (look[:, None] - look[:, :, None]).norm(dim=-1) < self.limits[1]
        joined = (gaps(parts) < self.limits[0]) & alike & present[:, None] & present[:, :, None]
        joined = (joined | torch.eye(present.shape[1], device=present.device, dtype=torch.bool)).float()
        for _ in range((present.shape[1] - 1).bit_length()):
            joined = (joined @ joined).clamp(max=1)
        return joined.argmax(-1)

    def measure(self, parts: PartGaussians, radius: Tensor) -> None:
        """Learns the limits from a large batch. Parts of different scenes show how often separate objects look alike by
        chance, and the limits go where near, alike pairs most outnumber three times that."""
        present, look = parts.presence > 0.5, looks(parts)
        pair, strangers = (
            (present[:, None] & present[:, :, None]).triu(1),
            present[:, None] & present.roll(1, 0)[:, :, None],
        )
        widths, differences = (torch.linspace(*ends, 16, device=look.device) for ends in (GAPS, DIFFERENCES))
        near = (gaps(parts)[pair] < radius * widths[:, None]).float()
        alike = (look[:, None] - look[:, :, None]).norm(dim=-1)[pair][:, None] < differences
        by_chance = (look[:, None] - look.roll(1, 0)[:, :, None]).norm(dim=-1)[strangers][:, None] < differences
        surplus = near @ (alike.float() - 3 * by_chance.sum(0) / max(1, len(by_chance)))
        width, difference = divmod(int(surplus.argmax()), len(differences))
        self.limits.copy_(torch.stack([radius * widths[width], differences[difference]]))
