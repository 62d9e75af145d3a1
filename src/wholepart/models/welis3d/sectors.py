"""Equivariance to the cyclic group C8: a part is cut like a cake into sectors, which share all weights.

Each sector sees vectors in its own frame, with x pointing out from the part's axis, y along its rim and z up. What is
learned about a corner or a handle at one turn of an object then holds at all the others.
"""

import math

import torch
from jaxtyping import Float, Int
from torch import Tensor

from wholepart.geometry.similarity import about_z
from wholepart.tensors import constant

SECTORS = 8


def sector_rotations() -> Float[Tensor, "S 3 3"]:
    """From each sector's frame to the canonical frame."""
    return about_z(2 * math.pi * torch.arange(SECTORS) / SECTORS)


@constant
def sector_directions(device: torch.device) -> Float[Tensor, "S 3"]:
    """Outwards through the middle of each sector."""
    return sector_rotations()[:, :, 0].to(device)


def with_all_sectors(features: Float[Tensor, "B K S C"]) -> Float[Tensor, "B K S S*C"]:
    """Each sector's features followed by the others', going round. A linear layer on them is a group convolution."""
    return features.index_select(2, _going_round(features.device)).view(*features.shape[:3], -1)


def in_sector_frames(vectors: Float[Tensor, "B K 3"]) -> Float[Tensor, "B K S 3"]:
    return (vectors @ _side_by_side(vectors.device)).unflatten(-1, (SECTORS, 3))


def from_sector_frames(vectors: Float[Tensor, "B K S 3"]) -> Float[Tensor, "B K 3"]:
    """The mean, in the canonical frame, of one vector from each sector."""
    return vectors.flatten(-2) @ _side_by_side(vectors.device).T / SECTORS


@constant
def _going_round(device: torch.device) -> Int[Tensor, " pairs"]:
    sector = torch.arange(SECTORS, device=device)
    return ((sector[:, None] + sector) % SECTORS).flatten()


@constant
def _side_by_side(device: torch.device) -> Float[Tensor, "3 columns"]:
    return sector_rotations().transpose(0, 1).flatten(1).to(device)
