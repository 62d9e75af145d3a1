"""What the objects found so far leave unexplained, and so where, and in which scenes, a slot should look next."""

import math

import torch
from torch import Tensor

from wholepart.geometry.nms import highest_cell
from wholepart.parts.colours import distance
from wholepart.rendering.compositing import best_order

STRIDE = 3  # pixels between the places where an object may start
FAINT = 0.03  # the unexplained share of an object's surroundings that is worth a look
TOUCH = 0.1  # pixels that two objects must share to depend on each other
RESTLESS = 0.03  # the change in a shape, relative to its area, after which its scene gets another pass


class Search:
    """For B images. It holds no gradients."""

    def __init__(self, image: Tensor, background: Tensor, slots: int, extent: Tensor, contrast: Tensor) -> None:
        self.background, self.extent, self.contrast = background, extent, contrast
        self.seen = image.new_empty(len(image), 5, *image.shape[2:])
        """The image less its background; what the other objects leave unexplained; and what they cover."""
        self.plain = distance(torch.sub(image, background, out=self.seen[:, :3]))
        self.misses = self.plain.repeat(slots, 1, 1, 1)
        """(K, B, H, W): how far the image is from each object alone on the background."""
        self.covers = torch.zeros_like(self.misses)
        self.exists = image.new_zeros(slots, len(image), dtype=torch.bool)
        self.restless = image.new_ones(len(image), dtype=torch.bool)
        pixels = [torch.arange(n, device=image.device) for n in image.shape[2:]]
        self.places = [at[1::STRIDE] for at in pixels]
        self.blurs = [_bell(at[1::STRIDE, None] - at, extent / 4.5) for at in pixels]

    def begin_pass(self) -> None:
        self.open, self.restless = self.restless, torch.zeros_like(self.restless)
        self.untried = self.seen.new_ones(len(self.seen), *map(len, self.places))

    def look(self, k: int, *, everywhere: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The scenes (N,) in which slot k is due, what it sees there (N, 5, H, W), and the hottest pixel (N, 2)."""
        if not (everywhere or self.open.any()):
            return self.open.nonzero()[:, 0], self.seen[:0], self.seen.new_zeros(0, 2)
        unexplained, covered = self.seen[:, 3].copy_(self.plain), self.seen[:, 4].zero_()
        for j in self.exists.any(1).nonzero()[:, 0].tolist():
            if j != k:
                torch.minimum(unexplained, self.misses[j], out=unexplained)
                torch.maximum(covered, self.covers[j], out=covered)
        heat = self.blurs[0] @ (unexplained.clamp(max=self.contrast).square_() @ self.blurs[1].T) * self.untried
        most, cell = highest_cell(heat)
        start = torch.stack([self.places[1][cell[:, 0]], self.places[0][cell[:, 1]]], 1)
        if everywhere:
            return torch.arange(len(start), device=start.device), self.seen, start
        due = most > FAINT * math.pi * (self.contrast * self.extent / 4.5).square()
        due = torch.where(self.exists[k], (self.covers[k] * covered).sum((1, 2)) > TOUCH, due)
        rows = (due & self.open).nonzero()[:, 0]
        return rows, self.seen if len(rows) == len(due) else self.seen.index_select(0, rows), start[rows]

    @torch.no_grad()
    def note(self, k: int, rows: Tensor, exists: Tensor, shape_logit: Tensor, colour: Tensor, centre: Tensor) -> None:
        """Takes in what slot k found in those scenes. Where it found nothing, the heat is lowered for this pass."""
        cover, old = shape_logit.sigmoid().mul_(exists[:, None, None]), self.covers[k].index_select(0, rows)
        self.restless[rows] |= old.sub_(cover).abs_().sum((1, 2)) > RESTLESS * cover.sum((1, 2))
        miss = self.seen[:, :3].index_select(0, rows).addcmul_(cover[:, None], self.background[rows] - colour)
        self.misses[k].index_copy_(0, rows, miss.abs_().amax(1))
        self.covers[k].index_copy_(0, rows, cover)
        self.exists[k, rows] = exists
        y, x = (
            _bell(at - centre[:, axis, None], self.extent / 3) for at, axis in zip(self.places, (1, 0), strict=True)
        )
        self.untried[rows] *= 1 - 0.9 * (y * ~exists[:, None])[..., None] * x[:, None]

    def order(self) -> Tensor:
        return best_order(self.covers.flatten(2).transpose(0, 1), self.misses.flatten(2).square().transpose(0, 1))


def _bell(offset: Tensor, width: Tensor) -> Tensor:
    return (-(offset / width).square().clamp(max=20)).exp()
