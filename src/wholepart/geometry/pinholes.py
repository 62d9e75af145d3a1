"""Pinhole cameras of one scene: from points to pixels, and from pixels to rays."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import grid_sample

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.geometry.similarity import transformed_poses

NEAREST_DEPTH = 1e-3  # A point that is nearer than this, or behind the camera, is out of view.


@dataclass(frozen=True)
class Projection:
    """Where P points fall in V views."""

    uv: Float[Tensor, "V P 2"]
    """From -1 at the image's left and top edges to 1 at its right and bottom edges, as `grid_sample` takes them."""
    depth: Float[Tensor, "V P"]

    @property
    def in_view(self) -> Bool[Tensor, "V P"]:
        u, v = self.uv.unbind(-1)
        return (u.abs() < 1) & (v.abs() < 1) & (self.depth > NEAREST_DEPTH)

    def sample(self, maps: Float[Tensor, "V C H W"], mode: str = "bilinear") -> Float[Tensor, "V C P"]:
        """Each view's map at the points. Beyond its border, a map keeps the border's values."""
        return grid_sample(maps, self.uv[:, None], mode, "border", align_corners=False)[:, :, 0]


@dataclass(frozen=True)
class Pinholes:
    """V cameras, in the conventions of `Cameras` but unchecked, unpadded and unbatched, for use inside computations."""

    pose: Float[Tensor, "V 4 4"]
    intrinsics: Float[Tensor, "V 4"]
    size: tuple[int, int]
    """(height, width)."""

    @staticmethod
    def of(cameras: Cameras) -> "Pinholes":
        """The cameras of one scene, padding included."""
        if cameras.pose is None or cameras.intrinsics is None or cameras.size is None:
            raise InputError("a 3D scene needs cameras: a 'pose' and 'intrinsics' for each view")
        return Pinholes(cameras.pose, cameras.intrinsics, cameras.size)

    def __len__(self) -> int:
        return len(self.pose)

    def __getitem__(self, views: slice | list[int] | Tensor) -> "Pinholes":
        return Pinholes(self.pose[views], self.intrinsics[views], self.size)

    @property
    def eyes(self) -> Float[Tensor, "V 3"]:
        return self.pose[:, :3, 3]

    @property
    def forward(self) -> Float[Tensor, "V 3"]:
        """The direction in which each camera looks."""
        return -self.pose[:, :3, 2]

    def to(self, target: torch.device | torch.dtype) -> "Pinholes":
        return Pinholes(self.pose.to(target), self.intrinsics.to(target), self.size)

    def resized(self, height: int, width: int) -> "Pinholes":
        """The same cameras, for images of another size."""
        factors = self.intrinsics.new_tensor([width / self.size[1], height / self.size[0]] * 2)
        return Pinholes(self.pose, self.intrinsics * factors, (height, width))

    def transformed(self, similarity: Float[Tensor, "4 4"]) -> "Pinholes":
        """The same cameras in another frame, to which `similarity` takes points. It also sets the precision."""
        pose = transformed_poses(similarity, self.pose.to(similarity.dtype))
        return Pinholes(pose.to(self.intrinsics.dtype), self.intrinsics, self.size)

    def matrices(self) -> Float[Tensor, "V 3 4"]:
        """Projections of homogeneous points to (u * depth, v * depth, depth), with u and v as in `Projection`."""
        right, up, back = self.pose[:, :3, :3].unbind(2)
        height, width = self.size
        fx, fy, cx, cy = (2 * self.intrinsics / self.intrinsics.new_tensor([width, height] * 2)).T[..., None]
        rows = torch.stack([fx * right - (cx - 1) * back, -fy * up - (cy - 1) * back, -back], 1)
        return torch.cat([rows, -rows @ self.eyes[..., None]], 2)

    def pixel_matrices(self) -> Float[Tensor, "V 3 4"]:
        """The same, to (column * depth, row * depth, depth)."""
        height, width = self.size
        return (
            self.intrinsics.new_tensor([[width / 2, 0, width / 2], [0, height / 2, height / 2], [0, 0, 1]])
            @ self.matrices()
        )

    def project(self, points: Float[Tensor, "*views P 3"]) -> Projection:
        """Takes the same points for all views, or each view's own."""
        matrices = self.matrices()
        projected = matrices[..., :3] @ points.mT + matrices[..., 3:]  # (V, 3, P)
        depth = projected[:, 2]
        return Projection((projected[:, :2] / depth.clamp(min=NEAREST_DEPTH)[:, None]).mT, depth)

    def rays(self) -> Float[Tensor, "V H W 3"]:
        """Through each pixel's centre, the step that adds 1 to the depth."""
        right, up, back = self.pose[:, None, None, :3, :3].unbind(-1)
        fx, fy, cx, cy = self.intrinsics.T[..., None, None, None]
        rows, columns = (torch.arange(side, device=self.pose.device) + 0.5 for side in self.size)
        return ((columns[:, None] - cx) / fx * right - back) + (cy - rows[:, None, None]) / fy * up

    def unproject(self, depth: Float[Tensor, "V H W"]) -> Float[Tensor, "V H W 3"]:
        """The point that each pixel sees."""
        return torch.addcmul(self.eyes[:, None, None], self.rays(), depth[..., None])
