"""The shadows of 3D Gaussians on a level floor, under one lamp.

A few Gaussians of each part, its *casters*, are never seen. They are flattened onto the floor and splatted there: the
first `CAST` along the lamp's rays, and the other `CONTACT` straight down, for the darkness under an object.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from wholepart.rendering.splatting import splat
from wholepart.tensors import constant

CAST = 3
CONTACT = 2
CASTERS = CAST + CONTACT
LEAST_CLEARANCE = 0.3  # A point counts as at least this far below the lamp, as a share of the lamp's height.


@dataclass
class Lighting:
    """The floor and the lamp of B scenes, or of all scenes alike. Where the lamp stands is given apart, as a `slant`:
    how far along x and y the shadow of a point above the origin moves for each unit of the point's height."""

    floor_height: Float[Tensor, " #B"]
    lamp_nearness: Float[Tensor, " #B"]
    """One over the lamp's height, so 0 for the sun."""
    darkness: Float[Tensor, "#B 2"]
    """The share of the light that a full cast shadow takes, and that a full contact shadow takes."""

    def slant_at(
        self, points: Float[Tensor, "B 3 K #N"], slant: Float[Tensor, "#B 2 1 #N"]
    ) -> tuple[Float[Tensor, "B 2 K N"], Float[Tensor, "B 1 K #N"]]:
        """The slant of the lamp's ray through each point, and the point's height above the floor."""
        nearness = self.lamp_nearness.view(-1, 1, 1, 1)
        xy, z = points.split([2, 1], 1)
        height = (z - self.floor_height.view(-1, 1, 1, 1)).clamp(min=0)
        return torch.addcmul(slant, nearness, xy) / (1 - nearness * height).clamp(min=LEAST_CLEARANCE), height

    def onto_floor(
        self, casters: Float[Tensor, "B 3 4 K C"], slant: Float[Tensor, "B 2"]
    ) -> Float[Tensor, "B 3 4 K C"]:
        """Flattens casters, each given as the matrix of its mean and its three axes."""
        ray_slant, height = self.slant_at(casters[:, :, 0], slant[..., None, None])
        ray_slant = ray_slant * _kinds(casters.device)[0]  # (B, 2, K, C), and 0 for contact shadows
        xy, z = casters.split([2, 1], 1)
        rise = torch.cat([height[:, None], z[:, :, 1:]], 2)  # (B, 1, 4, K, C): of the mean, and along each axis
        floor = self.floor_height.view(-1, 1, 1, 1).expand_as(height)
        flat_z = pad(floor[:, None], (0, 0, 0, 0, 0, 3))  # The mean lies on the floor, and the axes have no height.
        return torch.cat([torch.addcmul(xy, ray_slant[:, :, None], rise), flat_z], 1)

    def shading(
        self, conics: Float[Tensor, "B V K C 6"], presence: Float[Tensor, "B K"], monomials: Float[Tensor, "B V 6 P"]
    ) -> Float[Tensor, "B V 1 P"]:
        """The factor by which flattened and projected casters darken the background."""
        # The casters of all parts are one group, whose two channels add up the two kinds of shadow.
        strength = (presence[:, None, :, None] * _kinds(presence.device)[:, None]).flatten(2)  # (B, 2, K * C)
        strength = strength[:, None, None].expand(-1, conics.shape[1], -1, -1, -1)
        density = splat(conics.flatten(2, 3)[:, :, None], strength, monomials)[:, :, 0]  # (B, V, 2, P)
        depth = 2 * (2 * density).sigmoid() - 1  # This is tanh, in half of its time on a CPU.
        cast, contact = (1 - self.darkness[:, None, :, None] * depth).split(1, 2)
        return cast * contact


@constant
def _kinds(device: torch.device) -> Float[Tensor, "2 C"]:
    """Marks the casters of cast shadows, and those of contact shadows."""
    return torch.tensor([[1.0] * CAST + [0] * CONTACT, [0] * CAST + [1] * CONTACT], device=device)
