"""Copy-paste self-training: objects that stand alone in the training images are cut out, and pasted into *collages*.

The likelihood hardly tells two overlapping objects of one colour from one odd object, or from three. A collage's layers
are known without any label, so they can supervise the encoder. This builds in an assumption that the paper does not
make: that a scene is made of flat cut-outs of one colour, which could lie anywhere and in any order.

`trust` rises from 0 to 1 over training. It says how far the model's own decompositions are believed.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize, pad, softplus

from wholepart.models.gmioo.fast.posterior import Posterior
from wholepart.models.gmioo.fast.regions import connected_regions
from wholepart.models.layered.scene import Stack
from wholepart.parts.colours import distance, likeness

# Cutting. The first two are relative to the data's contrast.
FOREGROUND = 0.15  # A pixel that is farther than this from the background is in a region.
OFF_COLOUR = 0.35  # A pixel that is farther than this from its region's colour shows another object.
TINT_PIXELS = 5  # A region's colour is the median of its strongest pixels.
SMALLEST_SIDE = 0.6  # relative to a usual object's. A smaller region may be a fragment of one.
SHARE_OF_OBJECT = 0.3  # An object is in a region if this much of it is,
SHARE_OF_REGION = 0.2  # or if it covers this much of the region.
COVERAGE = 0.6  # The only object in a region must cover this much of it.

# Pasting.
COUNT_JITTER = 0.15  # the chance that a collage has one object more than the scene it copies; and that of one fewer
COUNT_TRUSTED = 0.25  # Before this much trust, some counts are uniformly random.

# Matching slots to a collage's objects, and the loss.
COLOUR_DISCOUNT = 0.7  # The wrong colour takes this share off a pair's similarity.
LEAST_SIMILARITY = 0.15
PRESENCE_BONUS = 0.3  # Of two slots that fit alike, the one that is surer of its presence is matched.
COLOUR_WEIGHT = 50.0  # These two are in pixels of a shape.
PRESENCE_WEIGHT = 20.0


@dataclass
class Collages:
    """Pasted images, with their true layers."""

    image: Float[Tensor, "B 3 H W"]
    stack: Stack
    present: Bool[Tensor, "B K"]


@torch.no_grad()
def cut_out(
    image: Float[Tensor, "B 3 H W"],
    posterior: Posterior,
    contrast: Float[Tensor, ""],
    usual_side: Float[Tensor, ""],
    trust: float,
) -> Float[Tensor, "N H W"]:
    """The opacities of the regions of one colour that seem to be one whole object each.

    A region seems so if the model says so; or, as far as that is not trusted yet, if it has a usual object's size.
    """
    residual = image - posterior.stack.background
    label, boxes = connected_regions(distance(residual), FOREGROUND * float(contrast))
    if not boxes:
        return image[:0, 0]
    scene = torch.tensor([box[0].start for box in boxes], device=image.device)  # (N,), of each region
    side = scene.new_tensor([max(axis.stop - axis.start for axis in box) for box in boxes])
    numbers = torch.arange(1, len(boxes) + 1, device=image.device)
    is_inside = torch.from_numpy(label).to(image.device)[scene] == numbers[:, None, None]  # (N, H, W)
    residual = residual[scene] * is_inside[:, None]

    magnitude = distance(residual)
    strongest = magnitude.flatten(1).topk(min(TINT_PIXELS, image[0, 0].numel())).indices
    tint = residual.flatten(2).gather(2, strongest[:, None].expand(-1, 3, -1)).median(2).values  # (N, 3)
    cutout = likeness(residual, tint[..., None, None])[:, 0]
    area = cutout.sum((1, 2))
    is_off_colour = magnitude - cutout * tint.abs().amax(1)[:, None, None] > OFF_COLOUR * contrast
    has_one_colour = is_off_colour.sum((1, 2)) <= 1

    shapes = (posterior.stack.shape * posterior.present[..., None, None]).flatten(2)[scene]  # (N, K, P)
    overlap = (shapes @ cutout.flatten(1)[..., None])[..., 0]  # (N, K)
    is_in_region = (overlap / (shapes.sum(2) + 1) > SHARE_OF_OBJECT) | (overlap > SHARE_OF_REGION * area[:, None])
    is_one_object = (is_in_region.sum(1) == 1) & (overlap.amax(1) > COVERAGE * area)
    has_usual_size = (side <= usual_side) & (side >= SMALLEST_SIDE * usual_side)
    return cutout[has_one_colour & (is_one_object | (has_usual_size & (torch.rand_like(area) > trust)))]


@torch.no_grad()
def paste(cutouts: Float[Tensor, "N H W"], posterior: Posterior, count: int, trust: float) -> Collages:
    """`count` collages, in a random depth order.

    Each takes its background, its colours and about its count from one scene, and its shapes and positions from any.
    """
    stack = posterior.stack
    present = posterior.present
    device = cutouts.device
    slots = torch.arange(present.shape[1], device=device)
    scene = torch.arange(count, device=device) % len(present)
    found = present.sum(1)[scene].clamp(min=1)  # (count,)
    present_first = present.byte().argsort(dim=1, descending=True, stable=True)[scene]
    colour_source = present_first.gather(1, slots % found[:, None])  # (count, K): the scene's objects, over and over

    chance = torch.rand(count, device=device)
    jittered = (found + (chance < COUNT_JITTER) - (chance > 1 - COUNT_JITTER).long()).clamp(min=1)
    is_trusted = torch.rand_like(chance) < trust / COUNT_TRUSTED
    objects = torch.where(is_trusted, jittered, torch.randint_like(found, 1, max(2, len(slots))))
    exists = slots < objects[:, None]

    source = torch.randint(len(cutouts), (count * len(slots),), device=device)
    centres = _centroids(cutouts)
    positions = torch.cat([centres, _centroids(stack.shape[present])])
    target = positions[torch.randint_like(source, len(positions))]
    shift = target - centres[source] + torch.randn(len(source), 2, device=device)
    layers = Stack(
        shape=_shifted(cutouts, source, shift.round().long()).unflatten(0, exists.shape),
        colour=stack.colour[scene[:, None], colour_source].clamp(0, 1),
        background=stack.background[scene],
        depth=torch.rand(exists.shape, device=device),
    )
    return Collages(layers.compose(exists.float())[0], layers, exists)


def collage_loss(
    posterior: Posterior, collages: Collages, contrast: Float[Tensor, ""]
) -> tuple[Float[Tensor, " B"], Bool[Tensor, "B K"]]:
    """Equation G12: the errors of shapes, colours and presences. It also gives which slots stand for an object."""
    partner, is_matched = _match(posterior, collages, contrast)
    scene = torch.arange(len(partner), device=partner.device)[:, None]
    logit = torch.stack(posterior.shape_logits, 1).flatten(2)  # (B, K, P)
    shape_loss = (softplus(logit) - logit * collages.stack.shape.flatten(2)[scene, partner]).sum(2)  # a cross-entropy
    colour_error = (posterior.stack.colour - collages.stack.colour[scene, partner]).flatten(2) / contrast
    presence_loss = binary_cross_entropy_with_logits(posterior.logit, is_matched.float(), reduction="none")
    of_object = shape_loss + COLOUR_WEIGHT * colour_error.square().sum(2)
    return (of_object * is_matched + PRESENCE_WEIGHT * presence_loss).sum(1), is_matched


@torch.no_grad()
def _match(
    posterior: Posterior, collages: Collages, contrast: Tensor
) -> tuple[Int[Tensor, "B K"], Bool[Tensor, "B K"]]:
    """Hungarian matching: each slot's object, and whether the two are alike enough to count as a pair."""
    found = posterior.stack
    true = collages.stack
    similarity = normalize(found.shape.flatten(2), dim=2) @ normalize(true.shape.flatten(2), dim=2).mT  # (B, K, K)
    colour_gap = (torch.cdist(found.colour.flatten(2), true.colour.flatten(2)) / contrast).clamp(max=1)
    score = (similarity * (1 - COLOUR_DISCOUNT * colour_gap) - LEAST_SIMILARITY).relu()
    score = score * (1 + PRESENCE_BONUS * posterior.logit.sigmoid()[..., None]) * collages.present[:, None]
    matches = [linear_sum_assignment(table, maximize=True)[1].tolist() for table in score.cpu().numpy()]
    partner = torch.tensor(matches, device=score.device)
    return partner, score.gather(2, partner[..., None])[..., 0] > 0


def _shifted(
    cutouts: Float[Tensor, "N H W"], source: Int[Tensor, " M"], shift: Int[Tensor, "M 2"]
) -> Float[Tensor, "M H W"]:
    """The cutouts that `source` picks, moved by whole rows and columns. A border of zeros fills what is left behind."""
    rows, columns = (
        (torch.arange(side, device=shift.device) - shift[:, axis, None]).clamp(-1, side) + 1
        for axis, side in enumerate(cutouts.shape[1:])
    )
    return pad(cutouts, (1, 1, 1, 1))[source[:, None, None], rows[:, :, None], columns[:, None]]


def _centroids(shapes: Float[Tensor, "N H W"]) -> Float[Tensor, "N 2"]:
    """As a row and a column."""
    profiles = shapes.sum(2), shapes.sum(1)
    moments = [(profile * torch.arange(profile.shape[1], device=shapes.device)).sum(1) for profile in profiles]
    return torch.stack(moments, 1) / (profiles[0].sum(1, keepdim=True) + 1e-6)
