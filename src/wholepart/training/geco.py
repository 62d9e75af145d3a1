"""GECO (Rezende and Viola, 2018): the weight of the KL terms as a Lagrange multiplier on the likelihood.

It is WeLIS's equation 11 and equation 12.
"""

import math
from dataclasses import dataclass

from wholepart.models.base import Constraint

DECAY = 0.99


@dataclass
class Geco:
    """Minimising KL + softplus(u) (NLL - R) over the model, and maximising it over u. Beta is 1 / softplus(u)."""

    u: float
    violation: float = 0.0
    """A moving average of how far the error is above its target."""

    @staticmethod
    def starting_at(beta: float) -> "Geco":
        return Geco(_parameter(beta))

    @property
    def beta(self) -> float:
        return 1 / (max(self.u, 0) + math.log1p(math.exp(-abs(self.u))))

    def update(self, constraint: Constraint, error: float, step: int) -> None:
        self.violation += (1 - DECAY) * (error - constraint.target - self.violation)
        if step >= constraint.delay:
            highest, lowest = map(_parameter, constraint.beta_range)
            self.u = min(highest, max(lowest, self.u + constraint.rate * self.violation))


def _parameter(beta: float) -> float:
    """The u at which 1 / softplus(u) is `beta`."""
    return 1 / beta + math.log(-math.expm1(-1 / beta))
