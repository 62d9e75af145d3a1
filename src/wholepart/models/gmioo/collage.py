"""Practice scenes, pasted together from objects that the model found standing alone.

The likelihood hardly tells two overlapping objects of one colour from one odd object, or from three. In a collage the
layers are known, without any label, so the inference network can be taught them directly.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize, pad, softplus

from wholepart.models.gmioo.fast import FastPosterior
from wholepart.models.layered.scene import Stack
from wholepart.parts.colours import distance, likeness

LEAST = 0.6  # relative to a usual object: a smaller patch may be a fragment of one
CROWDING = 0.15  # the chance that a collage has one object more than the scene it copies
PRESENCE = 20.0  # the weight of a presence, in pixels of a shape


@dataclass
class Collages:
    image: Tensor
    stack: Stack
    present: Tensor

    @staticmethod
    @torch.no_grad()
    def of(
        image: Tensor, found: FastPosterior, count: int, contrast: Tensor, small: Tensor, trust: float
    ) -> "Collages | None":
        """Each takes its background, colours and count from one scene, and its shapes and places from any.

        `small` is a usual object's longer side. `trust` in what the model `found` rises from 0 to 1 over training.
        """
        stack, present, size = found.stack, found.logit > 0, image.shape[2:]
        cutouts = _lone_objects(image, found, contrast, small, trust)
        if len(cutouts) < 2:
            return None
        device, slots = image.device, present.shape[1]
        host = torch.arange(count, device=device) % len(image)
        number = present.sum(1)[host].clamp(min=1)
        lender = present.byte().argsort(dim=1, descending=True, stable=True)[host]
        lender = lender.gather(1, torch.arange(slots, device=device) % number[:, None])
        chance = torch.rand(count, device=device)
        number = (number + (chance < CROWDING) - (chance > 1 - CROWDING).long()).clamp(min=1)
        number = torch.where(torch.rand_like(chance) < 4 * trust, number, torch.randint_like(number, 1, slots))
        exists = torch.arange(slots, device=device) < number[:, None]

        donor = torch.randint(len(cutouts), (count * slots,), device=device)
        centres = _centroids(cutouts)
        places = torch.cat([centres, _centroids(stack.shape[present])])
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
        logit, scene = (
            torch.stack([slot.shape_logit for slot in found.slots], 1).flatten(2),
            torch.arange(len(true))[:, None],
        )
        shapes = (softplus(logit) - logit * true[scene, partner[..., 0]]).sum(2)
        shapes = shapes + 50 * (
            (found.stack.colour.flatten(2) - colour[scene, partner[..., 0]]) / contrast
        ).square().sum(2)
        presence = binary_cross_entropy_with_logits(found.logit, matched.float(), reduction="none")
        return (shapes * matched + PRESENCE * presence).sum(1), matched


def patches(apart: Tensor, threshold: float) -> tuple[np.ndarray, list[tuple[slice, ...]]]:
    """The connected regions of images (B, H, W) that are over a threshold: their labels from 1, and their boxes."""
    label, _ = ndimage.label((apart > threshold).cpu().numpy(), np.pad(np.ones((1, 3, 3)), [(1, 1), (0, 0), (0, 0)]))
    return label, ndimage.find_objects(label)


def _lone_objects(image: Tensor, found: FastPosterior, contrast: Tensor, small: Tensor, trust: float) -> Tensor:
    """Opacities (N, H, W), cut from the images, of the patches of one colour that seem to be one object.

    That is so if the model says so; and, as far as it is not trusted yet, if the patch is no larger than `small`.
    """
    front = image - found.stack.background
    label, boxes = patches(distance(front), 0.15 * float(contrast))
    if not boxes:
        return image[:0, 0]
    scene = torch.tensor([box[0].start for box in boxes], device=image.device)
    side = scene.new_tensor([max(part.stop - part.start for part in box) for box in boxes])
    inside = torch.from_numpy(label).to(image.device)[scene] == torch.arange(1, len(boxes) + 1).to(scene)[:, None, None]
    front = front[scene] * inside[:, None]
    amount = distance(front)
    tint = front.flatten(2).gather(2, amount.flatten(1).topk(5).indices[:, None].expand(-1, 3, -1)).median(2).values
    cutout = likeness(front, tint[..., None, None])[:, 0]
    mass = cutout.sum((1, 2))
    plain = (amount - cutout * tint.abs().amax(1)[:, None, None] > 0.35 * contrast).sum((1, 2)) < 2
    solid = (found.stack.shape * (found.logit > 0)[..., None, None]).flatten(2)[scene]
    held = (solid @ cutout.flatten(1)[..., None])[..., 0]
    own = held / (solid.sum(2) + 1)
    single = (((own > 0.3) | (held > 0.2 * mass[:, None])).sum(1) == 1) & (held.amax(1) > 0.6 * mass)
    modest = (side <= small) & (side >= LEAST * small) & (torch.rand_like(mass) > trust)
    return cutout[plain & (single | modest)]


def _centroids(shapes: Tensor) -> Tensor:
    """(N, 2): row and column."""
    profiles = shapes.sum(2), shapes.sum(1)
    moments = [(profile * torch.arange(profile.shape[1], device=shapes.device)).sum(1) for profile in profiles]
    return torch.stack(moments, 1) / (profiles[0].sum(1, keepdim=True) + 1e-6)
