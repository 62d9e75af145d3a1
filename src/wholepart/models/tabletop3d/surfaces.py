"""From the grouped voxels to one closed mesh for each object, at a finer resolution than the grid's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.ndimage import find_objects
from skimage.measure import marching_cubes
from torch import Tensor
from torch.nn.functional import interpolate, normalize, pad

from wholepart.models.tabletop3d.grid import MARGIN, label_extremes, widened
from wholepart.models.tabletop3d.grouping import Objects
from wholepart.models.tabletop3d.pieces import nearest_seed
from wholepart.models.tabletop3d.volume_network import Field, Volume
from wholepart.scene3d.splats import Splats

LEVEL = -0.1  # the occupancy logit at the surface
# Coarse photos blur outlines, and the networks then make objects too large. So the level rises with a pixel's width.
PIXEL_WIDTHS, LEVEL_RISES = (0.5, 0.75), (0.0, 0.55)  # in voxels, and in logits
SHARP_PHOTOS = 5  # pixels across a voxel, from which surfaces get three vertices along a voxel and not two
BAND = (-2.6, 3.5)  # the logits of the volume between which the surface network is asked
STEEPEST = 5.0  # Logits are clipped here, so that interpolating them does not move the surface.
LEAST_AREA = 0.2  # of a vertex's area before the margin was taken off. Thin parts would otherwise vanish.


@dataclass(frozen=True)
class Surfaces:
    """The meshes of all objects, with N vertices and F faces in all."""

    vertices: Float[Tensor, "N 3"]
    faces: Int[Tensor, "F 3"]
    owner: Int[Tensor, " N"]
    normals: Float[Tensor, "N 3"]
    """Smooth, outward and of unit length. Vertices move along them, and they stay as they are."""
    least_area: Float[Tensor, " N"]
    spacing: float
    """About how far apart the vertices are."""

    @cached_property
    def neighbours(self) -> tuple[Int[Tensor, " E"], Int[Tensor, " E"], Float[Tensor, "N 1"]]:
        """Each directed edge's two ends, and each vertex's number of edges."""
        start, end = self.faces.flatten(), self.faces.roll(1, 1).flatten()
        return start, end, start.bincount(minlength=len(self.vertices)).clamp(min=1)[:, None].float()

    def smoothed(self, values: Float[Tensor, "N C"], rounds: int) -> Float[Tensor, "N C"]:
        """Each round gives every vertex the mean of its own and its neighbours' values."""
        start, end, degree = self.neighbours
        rows = values.T.contiguous()
        for _ in range(rounds):
            around = rows.gather(1, end.expand(len(rows), -1))
            rows = rows.scatter_add(1, start.expand(len(rows), -1), around) / (degree.T + 1)
        return rows.T

    def moved(self, offset: Float[Tensor, " N"]) -> "Surfaces":
        """With each vertex moved outward by its offset. None goes under the support."""
        vertices = torch.addcmul(self.vertices, offset[:, None], self.normals)
        return replace(self, vertices=torch.cat([vertices[:, :2], vertices[:, 2:].clamp(min=0)], 1))

    def splats(self) -> Splats:
        """A grey surfel at each vertex."""
        area_normals = _area_normals(self.vertices, self.faces)
        missing = (self.least_area - (area_normals * self.normals).sum(1)).clamp(min=0)
        area_normals = torch.addcmul(area_normals, missing[:, None], self.normals)
        return Splats.surfels(
            self.vertices, area_normals, self.spacing, torch.full_like(self.vertices, 0.5), self.owner
        )


def _area_normals(vertices: Float[Tensor, "N 3"], faces: Int[Tensor, "F 3"]) -> Float[Tensor, "N 3"]:
    """Each vertex's normal, as long as a third of the area of the faces round it."""
    first, second, third = (vertices.index_select(0, corner) for corner in faces.T)
    rows = (torch.linalg.cross(second - first, third - first) / 6).T.repeat(1, 3)
    return rows.new_zeros(3, len(vertices)).scatter_add(1, faces.T.flatten().expand(3, -1), rows).T


def extract(
    volume: Volume,
    objects: Objects,
    decode: Callable[[Tensor], Field],
    pixel_size: float,
    noise: Float[Tensor, "X Y Z"] | None = None,
) -> Surfaces:
    """`decode` gives the surface network's field at points, and `pixel_size` is the photos', in voxels.

    `noise` is added to the occupancy's logits.
    """
    subdivisions = 3 if pixel_size < 1 / SHARP_PHOTOS else 2
    label = objects.label.short()
    lowest, highest = label_extremes(label, 3)
    is_contested = widened((highest > lowest).short(), 3) > 0
    grown = torch.where(label > 0, label, highest)
    coarse = volume.values[0].clamp(-STEEPEST, STEEPEST)

    # Each object gets a fine lattice of its own box, and the network is asked once for all of them.
    boxes = [(k, box) for k, box in enumerate(find_objects(grown.cpu().numpy())) if box is not None]
    lattices = [_Lattice(box, subdivisions, volume, coarse, grown == k + 1, is_contested) for k, box in boxes]
    field = decode(torch.cat([coarse.new_zeros(0, 3), *(lattice.points for lattice in lattices)]))
    logits = field.occupancy_logit.clamp(-STEEPEST, STEEPEST) - float(np.interp(pixel_size, PIXEL_WIDTHS, LEVEL_RISES))
    if noise is not None:
        logits = logits + volume.grid.sample(noise[None], field.points)[:, 0]
    contested = torch.cat([is_contested.new_zeros(0), *(lattice.is_contested for lattice in lattices)]).nonzero()[:, 0]
    winner = torch.full_like(logits, -1, dtype=torch.long)
    if len(contested):
        winner[contested] = objects.seed_label[nearest_seed(field[contested], objects.seeds)] - 1

    counts = [len(lattice.points) for lattice in lattices]
    parts = zip(boxes, lattices, logits.split(counts), winner.split(counts), strict=True)
    meshes = [(k, mesh) for (k, _), lattice, own, won in parts if (mesh := lattice.mesh(own, (won < 0) | (won == k)))]
    return _without_margin(meshes, 1 / subdivisions, coarse.device)


Mesh = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Vertices, faces, and for each vertex whether it is free, and not in contact with another object."""


class _Lattice:
    """The fine samples in one object's box."""

    def __init__(
        self, box: tuple[slice, ...], subdivisions: int, volume: Volume, coarse: Tensor, own: Tensor, contested: Tensor
    ) -> None:
        def repeated(mask: Tensor) -> Tensor:
            return interpolate(mask[box][None, None].byte(), scale_factor=subdivisions)[0, 0].bool()

        self.subdivisions = subdivisions
        self.corner = volume.grid.corner(coarse.device) + coarse.new_tensor([side.start for side in box])
        self.logits = interpolate(coarse[box][None, None], scale_factor=subdivisions, mode="trilinear")[0, 0]
        self.is_own = repeated(own)
        is_contested = repeated(contested)
        is_unsure = (self.logits > BAND[0]) & ((self.logits < BAND[1]) | is_contested)
        self.is_asked = is_unsure & (self.is_own | is_contested)
        self.is_contested = is_contested[self.is_asked]
        self.points = self.corner + (self.is_asked.nonzero() + 0.5) / subdivisions

    def mesh(self, logits: Float[Tensor, " P"], is_won: Tensor) -> Mesh | None:
        """From the logits at `points`, and whether each is this object's."""
        everything = self.logits.masked_scatter(self.is_asked, logits)
        is_own = self.is_own.masked_scatter(self.is_asked, is_won)
        own = torch.where(is_own, everything, -(everything - LEVEL).abs() + LEVEL - 1e-3)
        if own.max() <= LEVEL:
            return None
        closed = pad(own, (1,) * 6, value=-STEEPEST).cpu().numpy()
        vertices, faces, _, _ = marching_cubes(closed, LEVEL, gradient_direction="ascent")
        is_solid = pad(everything, (1,) * 6, value=-STEEPEST).cpu().numpy() > LEVEL
        # A vertex lies on an edge of the lattice. It is in contact if both of that edge's ends are solid.
        in_contact = (
            is_solid[tuple(np.floor(vertices).astype(int).T)] & is_solid[tuple(np.ceil(vertices).astype(int).T)]
        )
        return self.corner.cpu().numpy() + (vertices - 0.5) / self.subdivisions, faces, ~in_contact


def _without_margin(meshes: list[tuple[int, Mesh]], spacing: float, device: torch.device) -> Surfaces:
    """Joins the meshes, and shrinks their free surfaces by the margin that the network was taught to add."""

    def joined(arrays: list[np.ndarray], tail: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.from_numpy(np.concatenate([np.zeros((0, *tail)), *arrays])).to(device, dtype)

    firsts = np.cumsum([0] + [len(mesh[0]) for _, mesh in meshes])
    vertices = joined([mesh[0] for _, mesh in meshes], (3,), torch.float32)
    faces = joined([mesh[1] + first for (_, mesh), first in zip(meshes, firsts, strict=False)], (3,), torch.long)
    owner = joined([np.full(len(mesh[0]), k) for k, mesh in meshes], (), torch.long)
    is_free = joined([mesh[2] for _, mesh in meshes], (), torch.float32)

    area_normals = _area_normals(vertices, faces)
    grown = Surfaces(vertices, faces, owner, area_normals, LEAST_AREA * area_normals.norm(dim=1), spacing)
    normals, freedom = grown.smoothed(torch.cat([area_normals, is_free[:, None]], 1), 2).split([3, 1], 1)
    return replace(grown, normals=normalize(normals, dim=1)).moved(-MARGIN * freedom[:, 0])
