"""Places the grids: a coarse one that surveys all that the cameras share, then a fine one round the objects in it."""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad

from wholepart.errors import InputError
from wholepart.geometry.planes import Plane
from wholepart.geometry.similarity import inverted, level_axes, scale_of, similarity, transformed_points
from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.grid import GRID_MULTIPLE, LAYERS_BELOW, Grid
from wholepart.models.tabletop3d.grounding import SUSPECTED
from wholepart.models.tabletop3d.support import NO_SUPPORT
from wholepart.models.tabletop3d.volume_network import Volume

# Lengths are in the normalised frame, unless they are said to be in voxels.
SURVEY_VOXEL = 1 / 24
SURVEY_LAYERS = 24
SURVEY_REACH = 2.0
LARGEST_VOXEL = 1 / 44
OBJECT_RADIUS = 4.8  # voxels, that the usual object is given
LEAST_PIXELS = 2.2  # of the photos, across a voxel
MOST_VOXELS = 500_000
BORDER = 3.0  # voxels between the objects and the fine grid's sides


@dataclass(frozen=True)
class Placement:
    """A grid in the normalised frame."""

    grid: Grid
    from_grid: Float[Tensor, "4 4"]
    outline: Float[Tensor, "P 3"]
    """The points, in the grid's frame, that the canonical views must hold."""
    region: Float[Tensor, "8 3"] | None = None
    """The corners of the user's box round the objects of interest, in the normalised frame."""

    @property
    def to_grid(self) -> Float[Tensor, "4 4"]:
        return inverted(self.from_grid)

    def holds(self, points: Float[Tensor, "P 3"]) -> Bool[Tensor, " P"]:
        """Whether points of the grid's frame lie in the user's region, if there is one."""
        if self.region is None:
            return torch.ones_like(points[:, 0], dtype=torch.bool)
        edges = self.region[[4, 2, 1]] - self.region[0]
        along = (transformed_points(self.from_grid, points) - self.region[0]) @ edges.T / edges.square().sum(1)
        return ((along >= 0) & (along <= 1)).all(1)


def _on_plane(plane: Plane) -> Float[Tensor, "4 4"]:
    """From the frame in which the plane is z = 0 to the normalised one."""
    axes = level_axes(plane.normal, plane.normal.new_tensor([1, 0, 0]))
    return similarity(axes, 1.0, plane.offset * plane.normal)


def _holding(points: Float[Tensor, "P 3"], plane: Plane, voxel: float, border: float) -> tuple[Grid, Tensor]:
    """The smallest grid on the plane that holds points, which are given in the plane's frame, and its `from_grid`."""
    low, high = points.amin(0), points.amax(0)
    extent = [*((high - low)[:2] / voxel + 2 * border).tolist(), float(high[2]) / voxel + border + LAYERS_BELOW]
    x, y, z = (GRID_MULTIPLE * max(2, math.ceil(side / GRID_MULTIPLE - 0.15)) for side in extent)
    middle = pad((low + high)[:2] / 2, (0, 1))
    return Grid((x, y, z)), _on_plane(plane) @ similarity(torch.eye(3).to(middle), voxel, middle)


def survey_placement(capture: Capture, plane: Plane, corners: Float[Tensor, "8 3"] | None) -> Placement:
    """Over the box with these `corners`; or without them, over the part of the plane that enough views see."""
    if corners is not None:
        points = transformed_points(inverted(_on_plane(plane)), corners)
        line = torch.linspace(0, 1, 9, device=corners.device)
        inside = corners[0] + torch.cartesian_prod(line, line, line) @ (corners[[4, 2, 1]] - corners[0])
        if points[:, 2].max() <= 0 or not capture.cameras.project(inside).in_view.any():
            raise InputError("the region lies under the support or out of every view; give it in the poses' world")
        longest = float((points.amax(0) - points.amin(0))[:2].max())
        return _placement_round(points, plane, max(SURVEY_VOXEL, longest / 96), 0)
    line = torch.linspace(-SURVEY_REACH, SURVEY_REACH, 41, device=plane.normal.device)
    places = pad(torch.cartesian_prod(line, line), (0, 1))
    seen = capture.cameras.project(transformed_points(_on_plane(plane), places)).in_view.sum(0)
    needed = min(3, max(2, 0.6 * len(capture))) if capture.depth is None else min(2, max(1, 0.45 * len(capture)))
    places = places[(seen >= min(needed, int(seen.max()))) & (places.norm(dim=1) <= SURVEY_REACH)]
    if seen.max() < (2 if capture.depth is None else 1) or len(places) < 4:
        raise InputError(NO_SUPPORT.format("the cameras have no common view of the plane"))
    grid, from_grid = _holding(places, plane, SURVEY_VOXEL, 1)
    grid = Grid((*grid.shape[:2], SURVEY_LAYERS))
    return Placement(grid, from_grid, grid.outline(places.device))


def close_placement(volume: Volume, survey: Placement, plane: Plane, pixel_size: float) -> Placement:
    """Round whatever the survey suspects to be an object, with voxels that suit its size."""
    field = volume.field
    occupancy = field.occupancy_logit.sigmoid()
    to_plane = inverted(_on_plane(plane)) @ survey.from_grid
    if occupancy.max() <= SUSPECTED:  # There may still be something too small for the survey.
        middle = survey.outline * survey.outline.new_tensor([0.6, 0.6, 0.15])
        return _placement_round(transformed_points(to_plane, middle), plane, LARGEST_VOXEL, 0)
    suspected = field[occupancy > SUSPECTED]
    points = transformed_points(to_plane, suspected.points)
    if suspected.points[:, 2].max() > volume.grid.shape[2] - LAYERS_BELOW - 1:  # It goes on above the survey.
        points = torch.cat([points, points[points[:, 2].argmax(), None] * points.new_tensor([1, 1, 1.4])])

    # Each object counts alike, however many voxels it has. The survey's margin makes its radius a little too large.
    weight = suspected.occupancy_logit.sigmoid() / suspected.radius**3
    radius = float((weight @ suspected.radius.log() / weight.sum()).exp() - 0.15) * float(scale_of(survey.from_grid))
    voxel = min(max(radius / OBJECT_RADIUS, LEAST_PIXELS * pixel_size), LARGEST_VOXEL)
    return _placement_round(points, plane, voxel, BORDER)


def _placement_round(points: Float[Tensor, "P 3"], plane: Plane, voxel: float, border: float) -> Placement:
    """Holds points that are given in the plane's frame. The voxels grow if there would be too many of them."""
    grid, from_grid = _holding(points, plane, voxel, border)
    while math.prod(grid.shape) > MOST_VOXELS:
        voxel *= 1.05
        grid, from_grid = _holding(points, plane, voxel, border)
    in_grid = transformed_points(inverted(from_grid) @ _on_plane(plane), points)
    grounded = torch.cat([in_grid, in_grid * in_grid.new_tensor([1, 1, 0])])
    reach = (BORDER + 1.5) * torch.cat([torch.eye(3), -torch.eye(3)[:2]]).to(points)
    return Placement(grid, from_grid, (grounded[:, None] + reach).flatten(0, 1))
