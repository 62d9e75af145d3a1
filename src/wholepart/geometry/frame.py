"""The stage: where the training cameras look, which way is up, and how much they see."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.tensors import first_place


@dataclass(frozen=True)
class Frame:
    """Stage coordinates have z up, their origin where the cameras' axes meet, and 1 at the edge of a usual view."""

    origin: list[float]
    axes: list[list[float]]
    """Columns are the stage's x, y and z in the user's world."""
    unit: float
    """In world units."""
    distance: float
    """Of a usual camera from the origin, in stage units."""

    def __post_init__(self) -> None:
        rows = torch.tensor([self.origin, *self.axes, [self.unit, self.distance, 1]], dtype=torch.float32)
        if rows.shape != (5, 3) or not rows.isfinite().all() or rows[4].min() <= 0 or abs(rows[1:4].det() - 1) > 0.01:
            raise InputError("the cameras' stage has no finite origin, axes and size")

    @staticmethod
    def of(pose: Tensor, intrinsics: Tensor, size: tuple[int, int]) -> "Frame":
        """The stage of cameras (N, 4, 4) and (N, 4)."""
        right, up, back = torch.nn.functional.normalize(pose[:, :3, :3].double(), dim=1).unbind(2)
        eye, identity = pose[:, :3, 3].double(), torch.eye(3, dtype=torch.float64)
        # The point nearest to all axes. Where they are parallel, a faint pull settles it ahead of the cameras.
        across = identity - back[:, :, None] * back[:, None]
        ahead = eye.mean(0) - 4 * (float(eye.std(0, correction=0).norm()) or 1.0) * back.mean(0)
        origin = torch.linalg.solve(
            across.mean(0) + 1e-4 * identity, (across @ eye[..., None]).mean(0)[:, 0] + 1e-4 * ahead
        )
        # Cameras are held level, so up is across their right axes; where that leaves a choice, it is their own up.
        z = torch.linalg.solve(right.T @ right / len(right) + 1e-3 * identity, up.mean(0))
        z = z / z.norm() if z.norm() > 1e-6 else up[0]
        y = torch.nn.functional.normalize(
            torch.linalg.cross(z, identity[(z.abs() + 0.01 * torch.arange(3)).argmin()]), dim=0
        )
        focal = float(intrinsics[:, :2].abs().median()) / (max(size) / 2) or 1.0
        depth = float((eye - origin).norm(dim=1).median()) or 1.0
        return Frame(origin.tolist(), torch.stack([torch.linalg.cross(y, z), y, z], 1).tolist(), depth / focal, focal)

    def to_world(self, points: Tensor) -> Tensor:
        """Stage points (..., 3) in the user's world."""
        return self.unit * points @ points.new_tensor(self.axes).T + points.new_tensor(self.origin)

    def from_world(self, vectors: Tensor) -> Tensor:
        """World displacements (..., 3) on the stage."""
        return vectors @ vectors.new_tensor(self.axes) / self.unit

    def projections(self, cameras: Cameras) -> Tensor:
        """The cameras as 3x4 projections of stage points, in the units of `parts.places.project`."""
        if cameras.pose is None or cameras.intrinsics is None or cameras.size is None:
            raise InputError(NO_CAMERAS)
        pose = torch.where(cameras.valid[..., None, None], cameras.pose, torch.eye(4, device=cameras.pose.device))
        intrinsics = torch.where(cameras.valid[..., None], cameras.intrinsics, 1)
        rotation = torch.nn.functional.normalize(pose[..., :3, :3], dim=-2)
        skewed = (rotation.mT @ rotation - torch.eye(3, device=pose.device)).abs().amax((-1, -2)) > 0.02
        if (bad := skewed | (intrinsics[..., :2] <= 0).any(-1)).any():
            raise InputError(
                f"the camera of {first_place(bad)} is impossible: "
                "its pose must hold a rotation, and fx and fy must be positive"
            )
        turn = (rotation.mT @ pose.new_tensor(self.axes)) * pose.new_tensor([[1], [-1], [-1]])  # right, down, forward
        eye = self.from_world(pose[..., :3, 3] - pose.new_tensor(self.origin))
        across, depth = (torch.cat([turn, -turn @ eye[..., None]], -1) / self.distance).split([2, 1], -2)
        height, width = cameras.size
        focal, centre = ((intrinsics - pose.new_tensor([0, 0, width / 2, height / 2])) * 2 / max(width, height))[
            ..., None
        ].chunk(2, -2)
        return torch.cat([focal * across + centre * depth, depth], -2)

    def check_in_view(self, projections: Tensor, valid: Tensor) -> None:
        """Refuses a scene if none of its cameras (B, V, 3, 4) has the stage before it."""
        across, depth = projections[..., 3].split([2, 1], -1)
        sees = (across.abs() < 3 * depth).all(-1) & (depth[..., 0].clamp(min=1e-9).log().abs() < math.log(4))
        if not (sees & valid).any(1).all():
            origin = ", ".join(f"{value:.3g}" for value in self.origin)
            raise InputError(
                f"a scene's cameras do not face the model's stage, which is at ({origin}) and is seen from about "
                f"{self.unit * self.distance:.3g} units away. Poses must be camera-to-world with OpenGL axes, and all "
                "scenes must be in the world that the model was trained in"
            )


NO_CAMERAS = (
    "welis3d needs cameras: a 'pose' and 'intrinsics' for each view. "
    "With viewpoint vectors alone, or poses without intrinsics, use the model welis"
)
