"""A part is cut like a cake into sectors, and every network treats all of them alike, each in its own frame.

What is learned about a corner or a handle at one turn of an object then holds at all the others. A sector's frame
has x pointing out from the part's axis, y along its rim and z up.
"""

import math

import torch
from torch import Tensor, nn

SECTORS = 8


def turns() -> Tensor:
    """(SECTORS, 3, 3): from each sector's frame to the stage's."""
    angle = 2 * math.pi * torch.arange(SECTORS) / SECTORS
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros(SECTORS)
    return torch.stack([cos, -sin, zero, sin, cos, zero, zero, zero, zero + 1], 1).view(SECTORS, 3, 3)


class Sectors(nn.Module):
    frames: Tensor
    ring: Tensor

    def __init__(self) -> None:
        super().__init__()
        ring = (torch.arange(SECTORS)[:, None] + torch.arange(SECTORS)) % SECTORS
        self.register_buffer("frames", turns().transpose(0, 1).flatten(1), persistent=False)
        self.register_buffer("ring", ring.flatten(), persistent=False)

    def around(self, features: Tensor) -> Tensor:
        """Each sector's features (B, K, S, C) followed by the others', going round: (B, K, S, S * C)."""
        return features.index_select(2, self.ring).view(*features.shape[:3], -1)

    def into(self, vectors: Tensor) -> Tensor:
        """Stage vectors (B, K, 3) in every sector's frame: (B, K, S, 3)."""
        return (vectors @ self.frames).unflatten(-1, (SECTORS, 3))

    def out_of(self, vectors: Tensor) -> Tensor:
        """The mean on the stage, (B, K, 3), of a vector from each sector (B, K, S, 3)."""
        return vectors.flatten(-2) @ self.frames.T / SECTORS
