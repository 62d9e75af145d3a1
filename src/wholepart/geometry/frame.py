"""The canonical frame of a set of cameras: where they look, which way is up, and how much they see."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Float64
from torch import Tensor
from torch.nn.functional import normalize

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.geometry.checks import checked_pinholes
from wholepart.geometry.look_at import meeting_point
from wholepart.geometry.projection import projection_matrices
from wholepart.geometry.similarity import rotation_of, scale_of, similarity

FARTHEST_OFF_AXIS = 3  # half widths of the image, within which a camera counts as facing the origin
DEPTH_RATIO = 4  # A camera may be this many times nearer to the origin than a usual one, or farther.


@dataclass(frozen=True)
class Frame:
    """Canonical coordinates have z up, their origin where the cameras' axes meet, and 1 at the edge of a usual view.

    It holds plain numbers only, so that a run stores it as JSON.
    """

    origin: list[float]
    axes: list[list[float]]
    """Columns are the canonical x, y and z in the user's world."""
    unit: float
    """In world units."""
    distance: float
    """Of a usual camera from the origin, in canonical units."""

    def __post_init__(self) -> None:
        rows = torch.tensor([self.origin, *self.axes, [self.unit, self.distance, 1]], dtype=torch.float32)
        if rows.shape != (5, 3) or not rows.isfinite().all() or rows[4].min() <= 0 or abs(rows[1:4].det() - 1) > 0.01:
            raise InputError("the cameras' canonical frame has no finite origin, axes and size")

    @staticmethod
    def of(pose: Float[Tensor, "N 4 4"], intrinsics: Float[Tensor, "_ 4"], size: tuple[int, int]) -> "Frame":
        right, up, back = rotation_of(pose.double()).unbind(2)
        eye = pose[:, :3, 3].double()
        identity = torch.eye(3, dtype=torch.float64)
        # Where the axes are parallel, a faint pull settles the origin ahead of the cameras.
        ahead = eye.mean(0) - 4 * (float(eye.std(0, correction=0).norm()) or 1.0) * back.mean(0)
        origin, _ = meeting_point(eye, back, ahead, pull=1e-4)
        # Cameras are held level, so up is across their right axes; where that leaves a choice, it is their own up.
        z = torch.linalg.solve(right.T @ right / len(right) + 1e-3 * identity, up.mean(0))
        z = z / z.norm() if z.norm() > 1e-6 else up[0]
        most_level_axis = identity[(z.abs() + 0.01 * torch.arange(3)).argmin()]
        y = normalize(torch.linalg.cross(z, most_level_axis), dim=0)
        axes = torch.stack([torch.linalg.cross(y, z), y, z], 1)
        focal = float(intrinsics[:, :2].abs().median()) / (max(size) / 2) or 1.0
        depth = float((eye - origin).norm(dim=1).median()) or 1.0
        return Frame(origin.tolist(), axes.tolist(), depth / focal, focal)

    @staticmethod
    def of_transform(to_world: Float[Tensor, "4 4"], eyes: Float[Tensor, "N 3"]) -> "Frame":
        """The frame with this `transform`, as cameras at these places in the user's world see it."""
        origin = to_world[:3, 3]
        unit = float(scale_of(to_world))
        distance = float((eyes - origin).norm(dim=1).median()) / unit or 1.0
        return Frame(origin.tolist(), rotation_of(to_world).tolist(), unit, distance)

    @cached_property
    def transform(self) -> Float64[Tensor, "4 4"]:
        """The similarity from canonical coordinates to the user's world. Callers must not change it."""
        axes, origin = (torch.tensor(values, dtype=torch.float64) for values in (self.axes, self.origin))
        return similarity(axes, float(self.unit), origin)

    def to_world(self, points: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
        return self.unit * points @ points.new_tensor(self.axes).T + points.new_tensor(self.origin)

    def from_world(self, displacements: Float[Tensor, "*batch 3"]) -> Float[Tensor, "*batch 3"]:
        return displacements @ displacements.new_tensor(self.axes) / self.unit

    def projections(self, cameras: Cameras) -> Float[Tensor, "B V 3 4"]:
        """A batch of cameras as projections of canonical points, as `geometry/projection.py` describes them."""
        assert cameras.size is not None
        pose, intrinsics = checked_pinholes(cameras)
        rotation = (rotation_of(pose).mT @ pose.new_tensor(self.axes)).mT.float()
        eye = self.from_world(pose[..., :3, 3] - pose.new_tensor(self.origin)).float()
        return projection_matrices(rotation, eye, intrinsics, cameras.size, float(self.distance))

    def check_in_view(self, projections: Float[Tensor, "B V 3 4"], valid: Bool[Tensor, "B V"]) -> None:
        """Refuses a scene if none of its cameras has the origin before it, at about the usual distance."""
        lateral, depth = projections[..., 3].split([2, 1], -1)
        faces_origin = (lateral.abs() < FARTHEST_OFF_AXIS * depth).all(-1)
        is_at_usual_depth = depth[..., 0].clamp(min=1e-9).log().abs() < math.log(DEPTH_RATIO)
        if not (faces_origin & is_at_usual_depth & valid).any(1).all():
            origin = ", ".join(f"{value:.3g}" for value in self.origin)
            raise InputError(
                f"a scene's cameras do not face the model's region, which is at ({origin}) and is seen from about "
                f"{self.unit * self.distance:.3g} units away. Poses must be camera-to-world with OpenGL axes, and all "
                "scenes must be in the world that the model was trained in"
            )
