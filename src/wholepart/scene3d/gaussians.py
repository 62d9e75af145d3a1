"""What all kinds of 3D Gaussians have in common. A subclass adds its own fields, and says how they are drawn."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.geometry.meshes import Mesh
from wholepart.geometry.similarity import rotation_of, transformed_points
from wholepart.scene import Rendering
from wholepart.tensors import Bundle

NO_OWNER = -1
HALF_WIDTH = math.sqrt(2 * math.log(2))  # standard deviations, at which a Gaussian has half its peak density


@dataclass(frozen=True)
class AlphaGaussians:
    """Gaussians as 3D Gaussian Splatting (Kerbl et al., 2023) draws them: sorted by depth, and blended one by one."""

    mean: Float[Tensor, "N 3"]
    covariance: Float[Tensor, "N 3 3"]
    opacity: Float[Tensor, " N"]
    """At the mean."""
    colour: Float[Tensor, "N 3"]
    view_colour: Float[Tensor, "N 3 3"] | None = None
    """For each channel, the vector whose product with the unit direction to the eye is added to the colour."""


@dataclass(repr=False, eq=False)
class Gaussians(Bundle, ABC):
    """N Gaussians in a scene's canonical frame. Every tensor has a row for each; a batch has a leading scene axis."""

    mean: Float[Tensor, "*S N 3"]
    axes: Float[Tensor, "*S N 3 3"]
    """Three vectors as rows. The covariance is the sum of their outer products."""
    log_density: Float[Tensor, "*S N"]
    """At the mean."""
    colour: Float[Tensor, "*S N 3"]
    """In sRGB, without the part that depends on the view."""
    owner: Int64[Tensor, "*S N"]
    """The object that each belongs to, or `NO_OWNER` for padding."""

    directional: ClassVar[tuple[str, ...]] = ()
    """A subclass's fields whose last axis is a direction, and which turn with their object."""

    @property
    def batch_size(self) -> int | None:
        return len(self.mean) if self.mean.ndim == 3 else None

    @abstractmethod
    def render(self, background: "Background", cameras: Cameras, objects: int, *, layers: bool) -> Rendering:
        """Draws a batch, with room for `objects` objects. The cameras and the depth are in the canonical frame."""

    @abstractmethod
    def reach(self, directions: Float[Tensor, "*S D 3"]) -> Float[Tensor, "*S N D"]:
        """How far each one's surface lies from its mean along unit vectors; -inf for one that is no part of a solid."""

    @abstractmethod
    def mesh(self, detail: float = 1.0) -> Mesh:
        """Of one object's Gaussians: their watertight surface, on the CPU. `detail` scales its resolution."""

    @abstractmethod
    def for_alpha_blending(self) -> AlphaGaussians:
        """Of one object's Gaussians: those that look most like them in other programs, on the CPU and in float64."""

    def check(self, background: "Background") -> None:
        """Raises a ValueError if these cannot be drawn on that background, although their fields' shapes agree."""

    def halves(self, point: Float[Tensor, " 3"], normal: Float[Tensor, " 3"]) -> tuple[Self, Self]:
        """Of one object's Gaussians: those behind a plane, and those that its unit normal points to.

        Either is empty if the plane misses the object. A subclass closes the cut, if that leaves its solids open.
        """
        is_ahead = (self.mean - point) @ normal > 0
        return self.pick(~is_ahead), self.pick(is_ahead)

    def bounds(self) -> Float[Tensor, "2 3"]:
        """Of one object's Gaussians: the lowest and highest corner of their box."""
        reach = self.reach(torch.eye(3).to(self.mean))
        return torch.stack([(self.mean - reach).amin(0), (self.mean + reach).amax(0)])

    def on_cpu_in_float64(self) -> Self:
        return self.detach().to("cpu").map(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor)

    def is_like(self, other: "Gaussians") -> bool:
        """Whether the two can be `joined`: they are of one type, and agree in all that is not a tensor."""
        settings = [name for name in vars(self) if name not in self.tensors()]
        return type(self) is type(other) and all(getattr(self, name) == getattr(other, name) for name in settings)

    def pick(self, rows: Bool[Tensor, " N"]) -> Self:
        """Some of one scene's Gaussians."""
        return self.map(lambda tensor: tensor[rows])

    def owned_by(self, k: int) -> Self:
        """The same Gaussians, all of them object k's."""
        return replace(self, owner=torch.full_like(self.owner, k))

    def joined(self, other: Self) -> Self:
        """One scene's Gaussians, then another's."""
        rows = {name: torch.cat([own, getattr(other, name)]) for name, own in self.tensors().items()}
        return replace(self, **rows)

    def transformed(self, rows: Bool[Tensor, " N"], transform: Float[Tensor, "4 4"]) -> Self:
        """With a similarity applied to some of one scene's Gaussians."""
        moved = {"mean": transformed_points(transform, self.mean), "axes": self.axes @ transform[:3, :3].T}
        moved |= {name: getattr(self, name) @ rotation_of(transform).T for name in self.directional}
        chosen = {
            name: torch.where(rows.view(-1, *[1] * (new.ndim - 1)), new, getattr(self, name))
            for name, new in moved.items()
        }
        return replace(self, **chosen)

    @staticmethod
    def stack(scenes: Sequence["Gaussians"]) -> "Gaussians":
        """A batch of single scenes' Gaussians. Those with fewer are padded."""
        pad = torch.nn.utils.rnn.pad_sequence
        rows = {
            name: pad([getattr(scene, name) for scene in scenes], True, NO_OWNER if name == "owner" else 0)
            for name in scenes[0].tensors()
        }
        return replace(scenes[0], **rows)


@dataclass(repr=False, eq=False)
class Background(Bundle, ABC):
    """All of a scene that is not an object. It has a level support plane; a batch has a leading scene axis."""

    support_height: Float[Tensor, "*S"]
    """The plane's z in the canonical frame."""

    @property
    def batch_size(self) -> int | None:
        return len(self.support_height) if self.support_height.ndim else None

    @abstractmethod
    def render(self, cameras: Cameras, *, bare: bool) -> tuple[Float[Tensor, "S V H W 3"], Float[Tensor, "S V H W"]]:
        """Of a batch, the image and the depth. If `bare`, it is without any shadows of the objects."""

    def check(self) -> None:
        """Raises a ValueError if it cannot be drawn, although its fields' shapes agree."""

    def under(self, gaussians: Gaussians) -> Self:
        """One scene's background once its objects have been edited into `gaussians`."""
        return self
