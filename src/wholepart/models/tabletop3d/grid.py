"""The voxel grid, and the canonical views in which the network sees any capture.

In the grid's frame a voxel is one unit wide, z is up, the support plane is z = 0, and the grid is centred on the z
axis. A canonical view is taken from where a real camera stood, but is level, faces the grid, and has a focal length
that makes a voxel `PIXELS_PER_VOXEL` wide. So the network never meets the user's world, units, lens or roll.
"""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import grid_sample, normalize, pad

from wholepart.geometry.pinholes import Pinholes

LAYERS_BELOW = 2  # of voxels under the support plane, which may have been placed a little too high
PIXELS_PER_VOXEL = 3.0
GRID_MULTIPLE, IMAGE_MULTIPLE = 8, 16  # The networks halve their inputs three and four times.
WIDEST_TANGENT = 1.4  # A canonical view reaches at most 54 degrees from its axis.

MARGIN = 0.5
"""The network predicts the objects grown by this many voxels, so that no wall or handle is thinner than a voxel."""


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, int, int]
    """Voxels along x, y and z."""

    def corner(self, device: torch.device) -> Float[Tensor, " 3"]:
        """The lowest corner."""
        return torch.tensor([-self.shape[0] / 2, -self.shape[1] / 2, -LAYERS_BELOW], device=device)

    def centres(self, device: torch.device) -> Float[Tensor, "X Y Z 3"]:
        axes = [torch.arange(count, device=device) + 0.5 for count in self.shape]
        return torch.stack(torch.meshgrid(*axes, indexing="ij"), -1) + self.corner(device)

    def sample(self, volume: Float[Tensor, "C X Y Z"], points: Float[Tensor, "P 3"]) -> Float[Tensor, "P C"]:
        """Trilinear interpolation."""
        place = (points - self.corner(points.device)) / points.new_tensor(self.shape) * 2 - 1
        values = grid_sample(volume[None], place.flip(1)[None, None, None], padding_mode="border", align_corners=False)
        return values[0, :, 0, 0].T

    def outline(self, device: torch.device) -> Float[Tensor, "P 3"]:
        """Points round the bottom and the top. The corners are cut off: they would cost half as many pixels again."""
        angle = torch.arange(12, device=device) * math.pi / 6
        ring = 0.56 * torch.stack([self.shape[0] * angle.cos(), self.shape[1] * angle.sin(), 0 * angle], 1)
        top = ring.new_tensor([0, 0, self.shape[2] - LAYERS_BELOW])
        return torch.cat([ring, 0.8 * ring + top])


def widened(values: Tensor, axes: int) -> Tensor:
    """The greatest value among each cell's neighbours along the last `axes` axes. Values must not be negative."""
    for axis in range(-axes, 0):
        padded = pad(values, (0, 0) * (-1 - axis) + (1, 1))
        before, here, after = (padded.narrow(axis, start, values.shape[axis]) for start in range(3))
        values = before.maximum(here).maximum(after)
    return values


def label_extremes(label: Tensor, axes: int) -> tuple[Tensor, Tensor]:
    """The lowest and highest label but 0 among each cell's neighbours. Two objects meet where the highest is higher."""
    ceiling = 1 << 14
    highest, mirrored = widened(torch.stack([label, (ceiling - label) * (label > 0)]), axes)
    return ceiling - mirrored, highest


def cell_numbers(points: Float[Tensor, "P 3"], group: Int[Tensor, " P"] | int = 0) -> Int[Tensor, " P"]:
    """Numbers from 0, shared by the points that lie in one unit cube and are of one `group`."""
    x, y, z = (points.floor().long() + 2048).unbind(1)
    return (((group * 4096 + x) * 4096 + y) * 4096 + z).unique(return_inverse=True)[1]


@dataclass(frozen=True)
class CanonicalViews:
    """V views in the grid's frame."""

    cameras: Pinholes
    image: Float[Tensor, "V 3 H W"]
    depth: Float[Tensor, "V H W"]
    """In voxels; 0 is unknown."""
    photographed: Bool[Tensor, "V H W"]
    """Whether the real camera saw this pixel."""


def canonical_cameras(real: Pinholes, outline: Float[Tensor, "P 3"]) -> Pinholes:
    """Canonical cameras whose images hold as much of `outline` as the real ones do. All are in the grid's frame."""
    offset = real.eyes - outline.mean(0)
    back = normalize(offset, dim=1)
    # Straight above the grid there is no level direction, and the real camera's own decides.
    level = torch.stack([-back[:, 1], back[:, 0], torch.zeros_like(back[:, 0])], 1) + 1e-3 * real.pose[:, :3, 0]
    up = normalize(torch.linalg.cross(back, level), dim=1)
    rotation = torch.stack([torch.linalg.cross(up, back), up, back], 2)
    focal = PIXELS_PER_VOXEL * offset.norm(dim=1, keepdim=True)

    def bounds(directions: Tensor) -> tuple[Tensor, Tensor]:
        """Of directions (V, P, 3), in pixels right of and below the principal point."""
        local = directions @ rotation
        tangent = (local[..., :2] / (-local[..., 2:]).clamp(min=1e-3)).clamp(-WIDEST_TANGENT, WIDEST_TANGENT)
        pixels = tangent * focal[:, None] * local.new_tensor([1, -1])
        return pixels.amin(1), pixels.amax(1)

    wanted_low, wanted_high = bounds(outline - real.eyes[:, None])
    seen_low, seen_high = bounds(real.resized(64, 64).rays()[:, ::63, ::63].flatten(1, 2))
    low, high = wanted_low.maximum(seen_low), wanted_high.minimum(seen_high)
    # A camera that stands very near would otherwise make every view large.
    largest = 1.2 * PIXELS_PER_VOXEL * (outline.amax(0) - outline.amin(0)).norm()
    extent = (high - low).amax(0).clamp(max=largest)
    size = ((extent / IMAGE_MULTIPLE).round().clamp(min=2) * IMAGE_MULTIPLE).long()
    pose = real.pose.clone()
    pose[:, :3, :3] = rotation
    intrinsics = torch.cat([focal, focal, size / 2 - (low + high) / 2], 1)
    return Pinholes(pose, intrinsics, (int(size[1]), int(size[0])))
