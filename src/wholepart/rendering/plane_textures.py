"""Textures that cover a whole plane, by contracting it into the unit disc.

A texture spends 70% of its width on the places within `knee` of the origin.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.tensors import constant


@constant
def texel_places(side: int, knee: float, device: torch.device) -> Float[Tensor, "side side 2"]:
    """Where on the plane the centres of the texels lie. Those outside the disc are far away."""
    line = (torch.arange(side, device=device) + 0.5) * 2 / side - 1
    disc = torch.stack(torch.meshgrid(line, line, indexing="xy"), -1)
    return knee * disc * (1 - disc.square().sum(-1, keepdim=True)).clamp(min=1e-3).rsqrt()
