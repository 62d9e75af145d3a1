"""Watertight triangle meshes, of a cloud of large Gaussians or of a surface of small discs. All is on the CPU."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import grid_sample, normalize

HULL_DIRECTIONS = 32  # from which a visual hull is carved
NEIGHBOURS = 8  # discs that are asked about each point
SHELL_GAPS = 1.5  # The shell round discs is at least this many of their radii thick, to close the gaps between them.
CORE = 0.4  # the share of a disc's radius that counts as surface. Its rim would stand out from a sharp edge.


@dataclass(frozen=True)
class Mesh:
    vertices: Float[Tensor, "P 3"]
    faces: Int[Tensor, "F 3"]
    """Anticlockwise, seen from outside."""
    colour: Float[Tensor, "P 3"]
    """Of each vertex, in sRGB."""


@dataclass(frozen=True)
class Grid:
    """Points `step` apart along the three axes, in float64."""

    corner: Float[Tensor, " 3"]
    step: float
    shape: tuple[int, ...]

    @property
    def points(self) -> Float[Tensor, "P 3"]:
        lines = (torch.arange(side, dtype=torch.float64) for side in self.shape)
        return self.corner + self.step * torch.cartesian_prod(*lines)

    def nearest(self, points: Float[Tensor, "P 3"]) -> tuple[Tensor, ...]:
        """The three indices of the grid's point that is nearest to each."""
        return ((points - self.corner) / self.step).round().long().unbind(1)


def grid_round(box: Float[Tensor, "2 3"], voxels: int, margin: float) -> Grid:
    """With `voxels` steps along the box's longest side, and at least `margin` more beyond every side."""
    low, high = box.detach().cpu().double()
    step = float((high - low).max()) / voxels
    shape = tuple(math.ceil(side / step + 2 * margin - 1e-6) + 1 for side in (high - low).tolist())
    return Grid(low - margin * step, step, shape)


def level_surface(field: Float[Tensor, " points"], grid: Grid) -> tuple[Float[Tensor, "P 3"], Int[Tensor, "F 3"]]:
    """The closed surface round the grid's points at which `field` is positive, by marching cubes."""
    from skimage.measure import marching_cubes

    # A value near 0 would put several vertices in one place, which readers merge into a surface with seams.
    least = 1e-4 * float(field.max())
    values = torch.where(field > 0, field.clamp(min=least), field.clamp(max=-least)).view(grid.shape).numpy()
    vertices, faces, _, _ = marching_cubes(np.pad(values, 1, constant_values=-10), 0, gradient_direction="ascent")
    return (torch.from_numpy(vertices.copy()).double() - 1) * grid.step + grid.corner, torch.tensor(faces.copy()).long()


def visual_hull(
    mean: Float[Tensor, "N 3"],
    covariance: Float[Tensor, "N 3 3"],
    log_density: Float[Tensor, " N"],
    points: Float[Tensor, "P 3"],
    pixels: int,
) -> Float[Tensor, " P"]:
    """At each point, the least log density that the Gaussians have in any of many parallel projections.

    Each projection is drawn into a picture of `pixels` a side, in which the points are then looked up.
    """
    centre = points.mean(0)
    radius = (points - centre).norm(dim=1).max()
    # The directions lie on a Fibonacci spiral over the upper half of the sphere.
    height = (torch.arange(HULL_DIRECTIONS, dtype=torch.float64) + 0.5) / HULL_DIRECTIONS
    azimuth = height * HULL_DIRECTIONS * math.pi * (3 - math.sqrt(5))
    right = torch.stack([-azimuth.sin(), azimuth.cos(), torch.zeros_like(azimuth)], 1)
    up = torch.stack([-height * azimuth.cos(), -height * azimuth.sin(), (1 - height**2).sqrt()], 1)
    to_picture = torch.stack([right, up], 2) / radius  # (D, 3, 2)

    # The whitening matrices are triangular, so the second whitened coordinate depends on the row alone.
    projected_covariance = to_picture.mT[:, None] @ covariance @ to_picture[:, None]  # (D, N, 2, 2)
    whiten = torch.linalg.cholesky(projected_covariance.inverse()).float()
    projected_mean = ((mean - centre) @ to_picture).float()
    x, y = (torch.linspace(-1, 1, pixels) - projected_mean[..., None]).unbind(2)  # each (D, N, pixels)
    first = (x * whiten[..., 0, 0, None])[:, :, None] + (y * whiten[..., 1, 0, None])[..., None]
    by_row = log_density.float()[:, None] - 0.5 * (y * whiten[..., 1, 1, None]).square()
    pictures = first.square_().mul_(-0.5).add_(by_row[..., None]).clamp_(min=-20).exp_().sum(1, keepdim=True).log()
    uv = (points - centre).float() @ to_picture.float()
    return grid_sample(pictures, uv[:, None], padding_mode="border", align_corners=True).amin(0).flatten()


@dataclass(frozen=True)
class Discs:
    """Discs with rounded rims, in float64. One with no `radius` is a ball."""

    centre: Float[Tensor, "N 3"]
    normal: Float[Tensor, "N 3"]
    """A unit vector out of the solid; zero for a disc that has no outer side."""
    radius: Float[Tensor, " N"]
    half_thickness: Float[Tensor, " N"]
    area: Float[Tensor, " N"]
    """Of the surface that it stands for."""
    colour: Float[Tensor, "N 3"]

    def mesh(self, voxels: int) -> Mesh:
        """Of the solid that the discs enclose. Hollows stay open, and walls may be thinner than a voxel.

        The discs are wrapped in a shell that is thick enough to have no gaps. What a flood from outside does not reach
        is meshed, and the mesh is then shrunk by the shell's thickness.
        """
        from scipy import ndimage

        size = (self.radius + self.half_thickness)[:, None]
        box = torch.stack([(self.centre - size).amin(0), (self.centre + size).amax(0)])
        step = float((box[1] - box[0]).max()) / voxels
        shell = max(step, SHELL_GAPS * float(self.radius.median()))
        grid = grid_round(box, voxels, margin=shell / step + 1)
        points = grid.points

        # Only the points near a disc are looked up. The others are far outside, or deep inside.
        has_disc = torch.zeros(grid.shape, dtype=torch.bool)
        has_disc[grid.nearest(self.centre)] = True
        gap = torch.from_numpy(ndimage.distance_transform_edt(~has_disc.numpy(), step)).flatten()
        is_near = gap < float(size.max()) + shell + 1.5 * step
        field = torch.full_like(gap, -step).masked_scatter(is_near, shell - self._distance(points[is_near]))
        # The winding number keeps the flood out even where the discs leave a hole.
        field = field.where((field > 0) | (self._winding_number(grid, shell / 2) < 0.5), step)
        regions, _ = ndimage.label((field <= 0).view(grid.shape).numpy())
        is_enclosed = torch.from_numpy(regions != regions[0, 0, 0]).flatten()
        vertices, faces = level_surface(field.where(~is_enclosed | (field > 0), step), grid)

        # A twentieth of the shell stays, so that the two sides of a sheet do not meet.
        normal = _vertex_normals(vertices, faces)
        vertices = _smoothed(vertices - 0.95 * shell * normal, faces)
        return Mesh(vertices, faces, self._colour_at(vertices, normal, self._nearest(vertices)))

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(self.centre.numpy())

    def _nearest(self, points: Float[Tensor, "P 3"]) -> Int[Tensor, "P k"]:
        ranks = list(range(1, min(NEIGHBOURS, len(self.centre)) + 1))
        return torch.from_numpy(self._tree.query(points.numpy(), ranks)[1])

    def _distance(self, points: Float[Tensor, "P 3"]) -> Float[Tensor, " P"]:
        """To the nearest disc."""
        nearest = self._nearest(points)
        offset = points[:, None] - self.centre[nearest]  # (P, k, 3)
        above = torch.linalg.vecdot(offset, self.normal[nearest])
        beyond_rim = ((offset.square().sum(-1) - above.square()).relu().sqrt() - CORE * self.radius[nearest]).relu()
        return (above.hypot(beyond_rim) - self.half_thickness[nearest]).amin(1)

    def _winding_number(self, grid: Grid, blur: float) -> Float[Tensor, " points"]:
        """About 1 inside the surface and 0 outside, but blind to thin walls.

        Its gradient is minus the field of normals, so it solves a Poisson equation (Kazhdan, 2005), here by FFT.
        """
        normals = self.centre.new_zeros(*grid.shape, 3)
        normals.index_put_(grid.nearest(self.centre), self.normal * self.area[:, None] / grid.step**3, accumulate=True)
        lines = (2 * math.pi * torch.fft.fftfreq(side, grid.step) for side in grid.shape)
        wave = torch.stack(torch.meshgrid(*lines, indexing="ij"), -1)
        squared = wave.square().sum(-1)
        divergence = 1j * (torch.fft.fftn(normals.float(), dim=(0, 1, 2)) * wave).sum(-1)
        spectrum = divergence * (-0.5 * blur**2 * squared).exp() / squared.where(squared > 0, 1)
        winding = torch.fft.ifftn(spectrum).real.flatten()
        return winding - winding[0]

    def _colour_at(
        self, points: Float[Tensor, "P 3"], normal: Float[Tensor, "P 3"], nearest: Int[Tensor, "P k"]
    ) -> Float[Tensor, "P 3"]:
        """Of the discs nearby. Those on the other side of a thin wall face the other way, and hardly count."""
        size = (self.radius + self.half_thickness)[nearest]
        squared_distance = ((points[:, None] - self.centre[nearest]) / size[..., None]).square().sum(-1)
        agreement = torch.linalg.vecdot(self.normal[nearest], normal[:, None])
        return ((4 * agreement - squared_distance).softmax(1)[:, None] @ self.colour[nearest])[:, 0]


def _vertex_normals(vertices: Float[Tensor, "P 3"], faces: Int[Tensor, "F 3"]) -> Float[Tensor, "P 3"]:
    a, b, c = vertices[faces].unbind(1)
    return normalize(_smoothed(_sum_at_vertices(torch.linalg.cross(b - a, c - a), faces), faces))


def _smoothed(values: Float[Tensor, "P 3"], faces: Int[Tensor, "F 3"]) -> Float[Tensor, "P 3"]:
    """Averaged over two rings of faces, which evens out the slivers that marching cubes leaves."""
    corners = 3 * faces.flatten().bincount()[:, None]
    for _ in range(2):
        values = _sum_at_vertices(values[faces].sum(1), faces) / corners
    return values


def _sum_at_vertices(of_faces: Float[Tensor, "F 3"], faces: Int[Tensor, "F 3"]) -> Float[Tensor, "P 3"]:
    sums = of_faces.new_zeros(int(faces.max()) + 1, 3)
    return sums.index_add_(0, faces.flatten(), of_faces.repeat_interleave(3, 0))
