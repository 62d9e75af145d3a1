"""What a run reached at the end of its training: how well it fits sound scenes, and how far its predictions err."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

VARIANCE_TERMS = 3  # `evaluation/uncertainty.py` names them.


@dataclass(frozen=True)
class Calibration:
    """Plain values only, so that it is stored as JSON. Each list has an entry for each number of observed views."""

    scenes: int
    """How many it was measured on."""
    held_out: int
    """How many of those the model was not trained on."""
    side: int
    """The longer side of the pictures on which the weights were fitted."""
    brightness: list[float]
    """The usual range of a picture's mean."""
    views: list[int]
    """The numbers of observed views, rising."""
    limits: list[float]
    """The greatest `Fit.error` of a sound scene."""
    observed_weights: list[list[float]]
    """Of the terms whose sum is a pixel's expected squared error, in a view that was observed."""
    novel_weights: list[list[float]]
    """The same in any other view."""
    darkest: float = 0.0
    """A scene fails if the mean of one of its pictures is lower."""
    has_one_lens: bool = False
    """Whether all the scenes had about the same intrinsics."""

    @staticmethod
    def of(values: dict[str, Any]) -> "Calibration":
        """It may come from someone else's file."""
        found = Calibration(**values)
        rows = len(found.views)
        shapes: dict[str, tuple[int, ...]] = {"brightness": (2,), "views": (rows,), "limits": (rows,), "darkest": ()}
        shapes |= dict.fromkeys(("observed_weights", "novel_weights"), (rows, VARIANCE_TERMS))
        for name, shape in shapes.items():
            array = np.array(getattr(found, name), float)
            if array.shape != shape or not ((array >= 0) & (array < math.inf)).all():
                raise ValueError(f"the calibration has no valid {name}")
        if not isinstance(found.side, int) or min(found.side, *found.views) < 1:
            raise ValueError("the calibration has no valid side or views")
        return found

    def limit(self, views: int) -> float:
        """Between two measured numbers of views, the higher of their limits holds."""
        below = np.searchsorted(self.views, views, "right") - 1
        above = np.searchsorted(self.views, views, "left")
        return max(np.take(self.limits, [below, above], mode="clip").tolist())

    def weights(self, views: int) -> list[list[float]]:
        """Those for an observed view and those for a novel one. Errors fall about as 1 / views."""
        measured = [-1 / count for count in self.views]
        return [
            [float(np.interp(-1 / views, measured, term)) for term in zip(*table, strict=True)]
            for table in (self.observed_weights, self.novel_weights)
        ]
