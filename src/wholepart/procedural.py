"""What a procedural scene offers to a model that learns from its exact geometry.

This is the only way in which labels reach a model: `Views` cannot carry any.
"""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from jaxtyping import Bool, Float, Int
from numpy import ndarray
from numpy.random import Generator
from torch import Tensor

from wholepart.geometry.pinholes import Pinholes


@dataclass(frozen=True)
class Photographs:
    """V views as a real rig would give them, and the truth about each pixel."""

    image: Float[Tensor, "V H W 3"]
    sensed_depth: Float[Tensor, "V H W"]
    """With a sensor's noise, and 0 where it fails."""
    depth: Float[Tensor, "V H W"]
    label: Int[Tensor, "V H W"]
    cover: Float[Tensor, "V H W"]
    """The share of the pixel that objects cover."""


@runtime_checkable
class ProceduralScene(Protocol):
    """Objects on the plane z = 0, in metres. They are labelled from 1."""

    cameras: Pinholes
    boxes: Float[ndarray, "K 2 3"]
    """The lowest and highest corner of each object."""

    def photograph(self, cameras: Pinholes, rng: Generator, *, with_depth: bool = True) -> Photographs:
        """The scene from any cameras."""

    def surface(self) -> tuple[Float[ndarray, "P 3"], Int[ndarray, " P"]]:
        """Points spread evenly over the objects' surfaces, and their labels."""

    def nearest_object(
        self, points: Float[ndarray, "P 3"], reach: float
    ) -> tuple[Float[ndarray, " P"], Int[ndarray, " P"]]:
        """Each point's distance to the nearest object, 0 inside it, and its label. Past `reach`: `reach` and 0."""

    def is_over_table(self, places: Float[ndarray, "P 2"]) -> Bool[ndarray, " P"]:
        """Whether the table reaches to each place (x, y)."""


@runtime_checkable
class ProceduralSet(Protocol):
    """A data set that can make any number of further scenes."""

    def draw_scene(self, rng: Generator) -> ProceduralScene:
        """The scene that follows from the generator's state."""
