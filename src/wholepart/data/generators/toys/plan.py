"""What is drawn first of a toy scene, and at little cost: how many toys there are, how far they spread, the cameras."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator

from wholepart.data.generators.toys.arrangement import MAX_OBJECTS
from wholepart.data.generators.toys.materials import log_uniform
from wholepart.data.generators.toys.room import Viewpoints, draw_viewpoints
from wholepart.geometry.pinholes import Pinholes

EMPTY_SHARE = 0.015
CLUTTERED_SHARE = 0.15


@dataclass(frozen=True)
class Plan:
    count: int
    reach: float
    viewpoints: Viewpoints

    @staticmethod
    def draw(rng: Generator, views: int, counts: Sequence[int] | None = None) -> "Plan":
        """The number of toys is one of `counts`; by default mostly from 3 to 9."""
        count = _draw_count(rng) if counts is None else int(rng.choice(counts))
        reach = np.sqrt(max(1, count)) * log_uniform(rng, 0.045, 0.11)
        return Plan(count, reach, draw_viewpoints(rng, views, 1.15 * reach + 0.13))

    def cameras(self, size: tuple[int, int]) -> Pinholes:
        focal = self.viewpoints.focal * max(size) / 2
        pose = torch.from_numpy(self.viewpoints.pose).float()
        return Pinholes(pose, torch.tensor([focal, focal, size[1] / 2, size[0] / 2]).repeat(len(pose), 1), size)


def _draw_count(rng: Generator) -> int:
    kind = rng.random()
    if kind < EMPTY_SHARE:
        return 0
    if kind > 1 - CLUTTERED_SHARE:
        return int(rng.integers(10, MAX_OBJECTS + 1))
    return 1 + int(rng.binomial(11, rng.uniform(0.2, 0.75)))
