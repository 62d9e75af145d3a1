"""What the ``fast`` presets of GMIOO and AIR share: how an object's patch starts, and how its priors come in."""

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.tensors import constant

RAMP_STEPS = 300
ABSENT_KL_WEIGHT = 0.05  # An absent object's KL counts this much, so that its latent does not drift.
LOGIT_WEIGHT = 0.01  # of the squared logits of presence, which keeps them from saturating


def ramp_at(step: int) -> float:
    """The weight of the priors. It lets objects learn before they are charged for."""
    return min(1.0, step / RAMP_STEPS)


def presence_temperature(ramp: float) -> float:
    """Of the relaxed Bernoulli samples of presence. It falls from 1 to 0.4."""
    return 1 - 0.6 * ramp


@constant
def cell_positions(cells: int, device: torch.device) -> Float[Tensor, " cells"]:
    """Along one side of a patch, from -1 to 1."""
    return torch.linspace(-1, 1, cells, device=device)


@constant
def central_weights(cells: int, device: torch.device) -> Float[Tensor, "cells cells"]:
    """A bell over a patch, which favours the object in its middle over those at its edges."""
    return (-3 * _squared_radius(cells, device)).exp()


def soft_blob(cells: int) -> Float[Tensor, "cells cells"]:
    """The logits of the shape that every object starts as."""
    return (0.5 - 4 * _squared_radius(cells, torch.device("cpu"))).clamp(min=-4)


def _squared_radius(cells: int, device: torch.device) -> Tensor:
    position = cell_positions(cells, device)
    return position[:, None].square() + position.square()
