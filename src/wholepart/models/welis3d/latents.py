"""What describes a part: its latent, the attributes of its Gaussians, and the estimate of both that is refined."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.models.welis3d.sectors import SECTORS
from wholepart.rendering.floor_shadows import CASTERS

# A part's latent is its pose, then a code that all its sectors share, then each sector's own code.
POSITION = slice(0, 3)  # in object scales
TINT = slice(4, 7)  # is added to the logits of all its colours. The number before it sets the part's size.
POSE_SIZE = 7
SHARED_SIZE = POSE_SIZE + 8
SECTOR_SIZE = 3
LATENT_SIZE = SHARED_SIZE + SECTORS * SECTOR_SIZE

SLANT_SIZE = 2  # A scene's own latent is its background's code, and then the slant of its lamp.

# A part's Gaussians are those of its sectors, and then these, which lie about its axis.
CAPS = 2
HIGHLIGHTS = 3  # start small and inside, since the highlight on a round object is a fixed point within it
AXIAL = CAPS + HIGHLIGHTS + CASTERS


class Attributes(NamedTuple):
    """The numbers of Gaussians, which networks handle as one axis, as named views. `PartGaussians` explains them."""

    affine: Tensor
    """Has two axes, of 3 and 4, in place of that one."""
    log_density: Tensor
    blend_logit: Tensor
    colour_logit: Tensor
    specular: Tensor

    @staticmethod
    def of(packed: Tensor, axis: int) -> "Attributes":
        affine, *others = packed.split(ATTRIBUTE_SIZES, axis)
        return Attributes(affine.unflatten(axis, (3, 4)), *others)


ATTRIBUTE_SIZES = [12, 1, 1, 3, 3]
ATTRIBUTES = sum(ATTRIBUTE_SIZES)


@dataclass
class Estimate:
    """All that refinement changes."""

    latent: Float[Tensor, "B K Z"]
    """The posterior's means."""
    offsets: Float[Tensor, "B A K G"]
    """Added to the attributes of single Gaussians, for what the latent cannot say."""
    logit: Float[Tensor, "B K"]
    """Of presence."""
    slant: Float[Tensor, "B 2"]
    """Of the lamp."""

    def where(self, chosen: Bool[Tensor, " B"], other: "Estimate") -> "Estimate":
        """This one in the `chosen` scenes, and `other` in the rest."""
        fields = {
            name: torch.where(chosen.view(-1, *[1] * (own.ndim - 1)), own, getattr(other, name))
            for name, own in vars(self).items()
        }
        return Estimate(**fields)


class Gradient(NamedTuple):
    """Of the negative log-likelihood at an `Estimate`."""

    latent: Tensor
    offsets: Tensor
    presence: Tensor
    """With respect to the probability and not its logit, so that an absent part has a gradient too."""
    slant: Tensor
