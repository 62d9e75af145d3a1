"""What a user may tell the model of a capture: its support plane, and a box round the objects of interest."""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from wholepart.errors import InputError
from wholepart.geometry.planes import Plane
from wholepart.geometry.similarity import inverted, rotation_of, transformed_points
from wholepart.tensors import Array, as_tensor

MEANINGS = {"support": "a point of the plane and its normal", "region": "the box's lowest and highest corner"}


@dataclass(frozen=True)
class Known:
    """The hints in a capture's normalised frame."""

    plane: Plane | None = None
    corners: Float[Tensor, "8 3"] | None = None


@dataclass(frozen=True)
class Hints:
    """In the user's world."""

    support: Float[Tensor, "2 3"] | None = None
    region: Float[Tensor, "2 3"] | None = None

    def changed(self, **given: Array | None) -> "Hints":
        return replace(
            self, **{name: None if value is None else _checked(name, value) for name, value in given.items()}
        )

    def in_frame(self, to_world: Float[Tensor, "4 4"]) -> Known:
        from_world = inverted(to_world)
        plane = corners = None
        if self.support is not None:
            point, normal = self.support.to(to_world.device)
            normal = rotation_of(from_world) @ (normal / normal.norm())
            point = transformed_points(from_world, point[None])[0]
            plane = Plane(normal.float(), (normal @ point).float())
        if self.region is not None:
            corners = transformed_points(from_world, torch.cartesian_prod(*self.region.to(to_world.device).T)).float()
        return Known(plane, corners)


def _checked(name: str, value: Array) -> Float[Tensor, "2 3"]:
    tensor = as_tensor(name, value, torch.float64)
    if tensor.numel() != 6 or not tensor.isfinite().all():
        raise InputError(f"the {name} is six finite numbers, {MEANINGS[name]}, not {value}")
    first, second = tensor = tensor.reshape(2, 3)
    if name == "support" and not second.any():
        raise InputError("the support's normal is zero; give the direction that is up from the table")
    if name == "region" and not (first < second).all():
        raise InputError(f"the region is {MEANINGS[name]}, but {first.tolist()} is not below {second.tolist()}")
    return tensor
