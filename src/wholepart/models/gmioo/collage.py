"""Practice scenes, pasted together from objects that the model found standing alone.

The likelihood hardly tells two overlapping objects of one colour from one odd object, or from three. In a collage the
layers are known, without any label, so the inference network can be taught them directly.
"""

from dataclasses import dataclass

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, max_pool2d, normalize, pad

from wholepart.models.gmioo.fast import FastPosterior
from wholepart.models.layered.scene import Stack
from wholepart.parts.colours import likeness

MARGIN = 2  # pixels around a shape that are cut out with it
CROWDING = 0.15  # the chance that a collage has one object more than the scene it copies
PRESENCE = 20.0


@dataclass
class Collages:
    image: Tensor
    stack: Stack
    present: Tensor

    @staticmethod
    @torch.no_grad()
    def of(image: Tensor, found: FastPosterior, count: int) -> "Collages | None":
        """Each takes its background, colours and count from one scene, and its shapes and places from any."""
        stack, present, size = found.stack, found.logit > 0, image.shape[2:]
        cutouts, centres = _lone_objects(image, stack, present)
        if len(cutouts) < 2:
            return None
        device, slots = image.device, present.shape[1]
        host = torch.arange(count, device=device) % len(image)
        number = present.sum(1)[host].clamp(min=1)
        lender = present.byte().argsort(dim=1, descending=True, stable=True)[host]
        lender = lender.gather(1, torch.arange(slots, device=device) % number[:, None])
        exists = torch.arange(slots, device=device) < (number + (torch.rand(count, device=device) < CROWDING))[:, None]

        donor = torch.randint(len(cutouts), (count * slots,), device=device)
        places = _centroids(stack.shape[present])
        move = (
            places[torch.randint_like(donor, len(places))] - centres[donor] + torch.randn(len(donor), 2, device=device)
        )
        rows, columns = (
            (torch.arange(n, device=device) - move[:, axis, None].round().long()).clamp(-1, n) + 1
            for axis, n in enumerate(size)
        )
        shape = pad(cutouts, (1, 1, 1, 1))[donor[:, None, None], rows[:, :, None], columns[:, None]]
        colour, depth = stack.colour[host[:, None], lender].clamp(0, 1), torch.rand(count, slots, device=device)
        made = Stack(shape.unflatten(0, (count, slots)), colour, stack.background[host], depth)
        return Collages(made.compose(exists.float())[0], made, exists)

    def loss(self, found: FastPosterior, contrast: Tensor) -> tuple[Tensor, Tensor]:
        """For each collage, the cross-entropy of shapes and presences; and which slots (B, K) stand for an object."""
        true, colour = self.stack.shape.flatten(2), self.stack.colour.flatten(2)
        with torch.no_grad():
            overlap = normalize(found.stack.shape.flatten(2), dim=2) @ normalize(true, dim=2).mT
            overlap = overlap * (1 - 0.7 * (torch.cdist(found.stack.colour.flatten(2), colour) / contrast).clamp(max=1))
            worth = (overlap - 0.15).relu() * (1 + 0.3 * found.logit.sigmoid()[..., None]) * self.present[:, None]
            match = [linear_sum_assignment(table, maximize=True)[1].tolist() for table in worth.cpu().numpy()]
            partner = torch.tensor(match, device=true.device)[..., None]
            matched = worth.gather(2, partner)[..., 0] > 0
        logit = torch.stack([slot.shape_logit for slot in found.slots], 1).flatten(2)
        shapes = binary_cross_entropy_with_logits(logit, true.take_along_dim(partner, 1), reduction="none").sum(2)
        presence = binary_cross_entropy_with_logits(found.logit, matched.float(), reduction="none")
        return (shapes * matched + PRESENCE * presence).sum(1), matched


def _lone_objects(image: Tensor, stack: Stack, present: Tensor) -> tuple[Tensor, Tensor]:
    """The image's own pixels, as opacities (N, H, W), of objects with nothing else near; and their centres."""
    scene, solid = present.nonzero()[:, 0], stack.shape * present[..., None, None]
    shape, background = stack.shape[present][:, None], stack.background[scene]
    front, tint = image[scene] - background, stack.colour[present].clamp(0, 1) - background
    inside = max_pool2d((shape > 0.4).float(), 2 * MARGIN + 1, 1, MARGIN)
    near, cutout = max_pool2d(inside, 3, 1, 1), likeness(front, tint) * inside
    strays = (front - cutout * tint).abs().amax(1, keepdim=True) / (tint.abs().amax(1, keepdim=True) + 1e-2)
    others = solid.sum(1, keepdim=True)[scene] - shape
    lone = ((near * strays + inside * others > 0.35).sum((1, 2, 3)) < 2) & (cutout.sum((1, 2, 3)) > 4)
    return cutout[lone, 0], _centroids(cutout[lone, 0])


def _centroids(shapes: Tensor) -> Tensor:
    """(N, 2): row and column."""
    profiles = shapes.sum(2), shapes.sum(1)
    moments = [(profile * torch.arange(profile.shape[1], device=shapes.device)).sum(1) for profile in profiles]
    return torch.stack(moments, 1) / (profiles[0].sum(1, keepdim=True) + 1e-6)
