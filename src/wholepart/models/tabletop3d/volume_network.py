"""The second network: from the lifted features to occupancy, instances and the support's extent."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import silu

from wholepart.models.tabletop3d.grid import Grid
from wholepart.models.tabletop3d.image_network import ViewFeatures
from wholepart.models.tabletop3d.lifting import LIFTED_CHANNELS, LOOK_CHANNELS, lift
from wholepart.models.tabletop3d.unet import UNet, initialise

EMBEDDING = 6
FIELD_CHANNELS = 6 + EMBEDDING
VOTE_UNIT, USUAL_RADIUS = 4.0, 4.0  # voxels
HIGHEST_AFFINITY = 6.0  # the logit for two points that agree in everything
PLANE_LAYERS = 3  # of the second level, from the bottom, that the support's extent is read from


@dataclass(frozen=True)
class Field:
    """What is predicted at P points, with named views of the channels."""

    points: Float[Tensor, "P 3"]
    values: Float[Tensor, "P C"]

    def __getitem__(self, index: Tensor) -> "Field":
        return Field(self.points[index], self.values[index])

    @property
    def occupancy_logit(self) -> Float[Tensor, " P"]:
        return self.values[:, 0]

    @property
    def contact_logit(self) -> Float[Tensor, " P"]:
        """Of the point's being next to another object than its own."""
        return self.values[:, 1]

    @property
    def vote(self) -> Float[Tensor, "P 3"]:
        """The centre of the point's object."""
        return self.points + VOTE_UNIT * self.values[:, 2:5]

    @property
    def radius(self) -> Float[Tensor, " P"]:
        """That object's root-mean-square distance from its centre."""
        return USUAL_RADIUS * self.values[:, 5].clamp(-2, 2).exp()

    @property
    def embedding(self) -> Float[Tensor, "P E"]:
        """Tells neighbours apart whose centres do not, such as a ball and the bowl that it lies in."""
        return self.values[:, 6:]

    def affinity_logits(self, other: "Field") -> Float[Tensor, "P Q"]:
        """Of each of these points' belonging to the same object as each of the other's."""
        size = (self.radius[:, None] * other.radius).sqrt().detach() + 1
        squared = _squared_distances(self.vote, other.vote) / size.square()
        return HIGHEST_AFFINITY - 7 * (squared + _squared_distances(self.embedding, other.embedding) / 4 + 1e-3).sqrt()


def _squared_distances(first: Float[Tensor, "P C"], second: Float[Tensor, "Q C"]) -> Float[Tensor, "P Q"]:
    norms = first.square().sum(1, keepdim=True) + second.square().sum(1)
    return torch.addmm(norms, first, second.T, alpha=-2).clamp(min=0)


@dataclass(frozen=True)
class Volume:
    """The volume network's output for one scene."""

    grid: Grid
    values: Float[Tensor, "C X Y Z"]
    """The channels of a `Field`."""
    features: Float[Tensor, "F X Y Z"]
    context: Float[Tensor, "G x y z"]
    """Features at half the resolution."""
    support_logit: Float[Tensor, "x y"]
    """Of the support's reaching to each column of two by two voxels."""
    look: Float[Tensor, "5 voxels"]
    """What the views show at each voxel: colour (3), how surely that is a visible surface, and boundaries on it."""

    @property
    def field(self) -> Field:
        """At the voxels' centres, in row-major order."""
        return Field(self.grid.centres(self.values.device).view(-1, 3), self.values.movedim(0, -1).flatten(0, 2))

    @property
    def columns(self) -> Float[Tensor, "x y 2"]:
        """The centres of the columns."""
        return self.grid.centres(self.values.device)[::2, ::2, 0, :2] + 0.5


class VolumeNetwork(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.stem = nn.Linear(LIFTED_CHANNELS, width)
        self.unet = UNet(3, (width, 2 * width, 3 * width, 4 * width))
        self.head = nn.Linear(width, FIELD_CHANNELS)
        self.support_head = nn.Sequential(nn.Linear(PLANE_LAYERS * 2 * width, width), nn.SiLU(), nn.Linear(width, 1))
        initialise(self.stem)
        initialise(self.head, 0.1)
        initialise(self.support_head, 0.3)
        with torch.no_grad():
            self.head.bias[:2] = -3  # Few voxels are occupied, and few of those touch another object.

    def forward(self, scenes: Sequence[ViewFeatures], grid: Grid) -> list[Volume]:
        lifted = [lift(features, grid) for features in scenes]
        stem = silu(torch.stack([self.stem(channels.T) for channels in lifted]))  # (B, voxels, width)
        features, context, *_ = self.unet(stem.unflatten(1, grid.shape).movedim(-1, 1))
        values = self.head(features.movedim(1, -1)).movedim(-1, 1)
        support = self.support_head(context.movedim(1, -1)[..., :PLANE_LAYERS, :].flatten(3))[..., 0]
        looks = [channels[-LOOK_CHANNELS:].detach().clone() for channels in lifted]
        return [Volume(grid, *scene) for scene in zip(values, features, context, support, looks, strict=True)]
