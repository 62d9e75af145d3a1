"""The supervised losses of the four networks, against a procedural scene's exact geometry."""

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits

from wholepart.models.tabletop3d.cues import HEIGHT_UNIT, height_of
from wholepart.models.tabletop3d.examples import Example
from wholepart.models.tabletop3d.grid import MARGIN, Grid, label_extremes
from wholepart.models.tabletop3d.grouping_network import Verdicts
from wholepart.models.tabletop3d.image_network import ViewFeatures
from wholepart.models.tabletop3d.pieces import Pieces
from wholepart.models.tabletop3d.volume_network import Field, Volume

WEIGHTS = {
    "foreground": 4.0,
    "boundary": 14.0,
    "height": 0.3,
    "occupancy": 6.0,
    "overlap": 1.0,
    "contact": 2.5,
    "votes": 0.7,
    "support": 0.6,
    "surface": 3.0,
    "surface_votes": 0.5,
    "affinity": 3.5,
    "joining": 2.5,
    "realness": 0.5,
}
NEAR_SURFACE_POINTS, PREDICTED_POINTS, CONTACT_POINTS, PAIRED_POINTS = 2200, 600, 200, 500
USUAL_VOXELS = 600  # in an object. Smaller objects weigh more, since every object counts alike in the scores.


class Truth:
    """The objects within one example's grid. Tables by label start with a row for the background."""

    def __init__(self, example: Example, grid: Grid) -> None:
        self.example = example
        self.grid = grid
        self.centres = grid.centres(example.cover.device).view(-1, 3)
        self.distance, self.label = example.nearest_object(self.centres)
        self.occupancy = ((MARGIN - self.distance) / 0.12).sigmoid()
        self.is_occupied = self.distance < MARGIN

        owner, points = self.label[self.is_occupied], self.centres[self.is_occupied]
        labels = len(example.scene.boxes) + 1
        self.size = owner.bincount(minlength=labels).clamp(min=1)
        self.object_centre = points.new_zeros(labels, 3).index_add(0, owner, points) / self.size[:, None]
        spread = (points - self.object_centre[owner]).square().sum(1)
        self.radius = (points.new_zeros(labels).index_add(0, owner, spread) / self.size).sqrt().clamp(min=1)
        self.weight = (USUAL_VOXELS / self.size).sqrt().clamp(0.6, 3)
        self.weight[0] = 1
        lowest, highest = label_extremes((self.label * self.is_occupied).view(grid.shape), 3)
        self.in_contact = (highest > lowest).flatten() & self.is_occupied

    def query_points(self, volume: Volume) -> Float[Tensor, "P 3"]:
        """Where the surface network is trained: near true surfaces and contacts, and where the volume sees objects."""
        surface, label = self.example.surface(self.grid)
        suspected = volume.values[0].detach().flatten().sigmoid()
        suspected = suspected * (suspected > 0.05) * (1.05 - self.occupancy) + 1e-6
        sources = [
            (surface, self.weight[label], NEAR_SURFACE_POINTS, 0.8),
            (self.centres, suspected, PREDICTED_POINTS, 0.4),
            (self.centres[self.in_contact], self.weight[self.label[self.in_contact]], CONTACT_POINTS, 0.5),
        ]
        batches = [
            points[chance.multinomial(count, replacement=True)] + spread * torch.randn(count, 3, device=points.device)
            for points, chance, count, spread in sources
            if len(points)
        ]
        return torch.cat(batches)

    def vote_error(self, field: Field, label: Int[Tensor, " P"]) -> Float[Tensor, " P"]:
        radius = self.radius[label]
        miss = ((field.vote - self.object_centre[label]).square().sum(1) + 1e-4).sqrt()
        return miss / (radius + 1) + 0.5 * (field.radius / radius).log().abs()


def _mean(values: Tensor, weight: Tensor, prior: float = 1.0) -> Tensor:
    """A weighted mean that falls to 0, and does not grow noisy, where the weights sum to less than `prior`."""
    return (values * weight).sum() / (weight.sum() + prior)


def _cross_entropy(logit: Tensor, target: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logit, target.to(logit.dtype), reduction="none")


def image_losses(features: ViewFeatures, example: Example) -> dict[str, Tensor]:
    seen = example.views.photographed[:, None]
    lowest, highest = label_extremes(example.label[:, None], 2)
    boundary = _cross_entropy(features.boundary_logit, highest > lowest)

    cover = avg_pool2d(example.cover[:, None] * seen, 2)
    height = height_of(example.true_depth, example.views.cameras).clamp(-HEIGHT_UNIT / 2, 5 * HEIGHT_UNIT)
    error = (features.height - avg_pool2d(height[:, None], 2)).abs()
    laplace = error * (-features.log_scale).exp() + features.log_scale
    return {
        "foreground": _mean(_cross_entropy(features.foreground_logit, example.cover[:, None]), seen),
        "boundary": _mean(boundary, seen),
        "height": _mean(laplace, cover + 0.03 * avg_pool2d(seen.float(), 2), 100),
    }


def volume_losses(volume: Volume, truth: Truth) -> dict[str, Tensor]:
    field = volume.field
    probability = field.occupancy_logit.sigmoid()
    weight = truth.weight[truth.label]
    both = (weight * probability * truth.occupancy).sum()
    either = (weight * (probability.square() + truth.occupancy.square())).sum()

    inside, owner = field[truth.is_occupied], truth.label[truth.is_occupied]
    in_contact = truth.in_contact[truth.is_occupied]
    reaches = truth.example.is_over_table(volume.columns.view(-1, 2))
    return {
        "occupancy": (weight * _cross_entropy(field.occupancy_logit, truth.occupancy)).mean(),
        "overlap": 1 - (2 * both + 30) / (either + 30),
        "contact": _mean(
            _cross_entropy(inside.contact_logit, in_contact) * (1 + 2 * in_contact), truth.weight[owner], 300
        ),
        "votes": _mean(truth.vote_error(inside, owner), truth.weight[owner], 100),
        "support": _cross_entropy(volume.support_logit.flatten(), reaches).mean(),
    }


def surface_losses(field: Field, truth: Truth) -> dict[str, Tensor]:
    distance, label = truth.example.nearest_object(field.points)
    occupancy = ((MARGIN - distance) / 0.07).sigmoid()
    owned = (distance < 1.5 * MARGIN).nonzero()[:, 0]
    paired = owned[torch.randperm(len(owned), device=owned.device)[:PAIRED_POINTS]]
    sample = field[paired]
    same = label[paired, None] == label[paired]
    # Far pairs of different objects are easy, and would drown out the near ones.
    nearness = 1 / (1 + (torch.cdist(sample.points, sample.points) / 6).square())
    return {
        "surface": _cross_entropy(field.occupancy_logit, occupancy).sum() / (NEAR_SURFACE_POINTS + PREDICTED_POINTS),
        "surface_votes": truth.vote_error(field[owned], label[owned]).sum() / (len(owned) + 50),
        "affinity": _mean(
            _cross_entropy(sample.affinity_logits(sample), same), torch.where(same, nearness.sqrt(), 4 * nearness), 500
        ),
    }


def grouping_losses(pieces: Pieces, verdicts: Verdicts, truth: Truth) -> dict[str, Tensor]:
    labels = len(truth.size)
    label = (truth.label * (truth.distance < 3 * MARGIN))[pieces.voxels]
    overlap = (pieces.piece * labels + label).bincount(minlength=pieces.count * labels).view(-1, labels).float()
    size = overlap.sum(1)
    owned = overlap[:, 1:].sum(1)
    share = overlap[:, 1:] / owned[:, None].clamp(min=1)
    # A wrong count comes as easily from a small piece as from a large one, so size weighs only a little.
    importance = (size / 40).clamp(max=1).sqrt()
    reliability = importance * owned / size
    weight = (reliability[:, None] * reliability * (verdicts.nearness + 0.03)).fill_diagonal_(0)
    return {
        "joining": _mean(_cross_entropy(verdicts.same_logit, (share @ share.T).clamp(max=1)), weight, 10),
        "realness": _mean(_cross_entropy(verdicts.real_logit, (2.5 * owned / size - 0.5).clamp(0, 1)), importance, 5),
    }
