"""Turns a procedural scene into a training example: some views of a random part of it, in a grid's frame."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.functional import interpolate

from wholepart.models.tabletop3d.grid import CanonicalViews, Grid, canonical_cameras
from wholepart.models.tabletop3d.resampling import same_rays
from wholepart.procedural import ProceduralScene

# Each table maps a choice to how often it is made.
GRID_SHAPES = {
    (32, 32, 16): 0.2,
    (40, 40, 16): 0.2,
    (32, 32, 24): 0.2,
    (40, 40, 24): 0.25,
    (32, 32, 32): 0.1,
    (48, 48, 32): 0.05,
}
PHOTO_COUNTS = {2: 0.06, 3: 0.42, 4: 0.17, 5: 0.23, 6: 0.08, 8: 0.04}
DEPTH_COUNTS = {1: 0.42, 2: 0.13, 3: 0.3, 4: 0.08, 6: 0.07}
DEPTH_SHARE = 0.4

# Inference looks twice: with large voxels for the plane and the objects' region, then with small ones at that region.
SURVEY_SHARE = 0.2
SURVEY_VOXELS = 0.011, 0.02  # the range of their widths, in metres
CLOSE_VOXEL = 0.008
VOXEL_SPREAD = 0.22  # the deviation of the log of a voxel's width
# The deviation of the plane's error in height, in voxels. Its tilt is as large at `TILT_RADIUS` from the middle.
SURVEY_PLANE_ERRORS = {0.2: 0.25, 0.8: 0.35, 2.0: 0.4}
CLOSE_PLANE_ERRORS = {0.05: 0.55, 0.2: 0.3, 0.7: 0.15}
TILT_RADIUS = 28
SHARP_SHARE, LEAST_SHARPNESS = 0.55, 0.3  # Other captures have down to this share of a canonical view's resolution.
REACH = 2.0  # voxels, within which a point is given the label of its nearest object


def choose[T](rng: Generator, chances: dict[T, float]) -> T:
    return list(chances)[rng.choice(len(chances), p=list(chances.values()))]


@dataclass(frozen=True)
class Example:
    """Everything is in the grid's frame. The scene is asked for its geometry at the points that the losses choose."""

    views: CanonicalViews
    cover: Float[Tensor, "V H W"]
    label: Int[Tensor, "V H W"]
    true_depth: Float[Tensor, "V H W"]
    scene: ProceduralScene
    to_grid: Float[Tensor, "4 4"]
    voxel: float
    """In metres."""

    def nearest_object(self, points: Float[Tensor, "P 3"]) -> tuple[Float[Tensor, " P"], Int[Tensor, " P"]]:
        """Each point's distance to the nearest object and its label, up to `REACH`."""
        distance, label = self.scene.nearest_object(self._in_world(points).numpy(), REACH * self.voxel)
        return torch.from_numpy(distance / self.voxel).to(points.device), torch.from_numpy(label).to(points.device)

    def surface(self, grid: Grid) -> tuple[Float[Tensor, "P 3"], Int[Tensor, " P"]]:
        """Points on the objects' surfaces within the grid, and their labels."""
        points, label = map(torch.from_numpy, self.scene.surface())
        points = points[::3] @ self.to_grid[:3, :3].T + self.to_grid[:3, 3]
        place = (points - grid.corner(points.device)) / points.new_tensor(grid.shape)
        inside = ((place > 0) & (place < 1)).all(1)
        return points[inside].to(self.cover.device), label[::3][inside].to(self.cover.device)

    def is_over_table(self, places: Float[Tensor, "P 2"]) -> Bool[Tensor, " P"]:
        """Whether the table reaches to each place (x, y)."""
        normal, origin = self.to_grid[:3, 2].to(places.device), self.to_grid[:3, 3].to(places.device)
        height = origin[2] - (places - origin[:2]) @ normal[:2] / normal[2]
        in_world = self._in_world(torch.cat([places, height[:, None]], 1))
        return torch.from_numpy(self.scene.is_over_table(in_world[:, :2].numpy())).to(places.device)

    def _in_world(self, points: Tensor) -> Tensor:
        return (points.detach().cpu() - self.to_grid[:3, 3]) @ self.to_grid[:3, :3] * self.voxel**2


def draw_inputs(rng: Generator) -> tuple[int, bool]:
    """The number of an example's views, and whether they have depth."""
    with_depth = rng.random() < DEPTH_SHARE
    return choose(rng, DEPTH_COUNTS if with_depth else PHOTO_COUNTS), with_depth


def draw_example(
    scene: ProceduralScene, grid: Grid, count: int, with_depth: bool, rng: Generator, device: torch.device
) -> Example:
    is_survey = rng.random() < SURVEY_SHARE
    half_view = float(
        scene.cameras.eyes.norm(dim=1).mean() * scene.cameras.size[1] / 2 / scene.cameras.intrinsics[0, 0]
    )
    usual_voxel = np.clip(half_view / 26, *SURVEY_VOXELS) if is_survey else CLOSE_VOXEL
    voxel = float(usual_voxel * np.exp(VOXEL_SPREAD * np.clip(rng.normal(), -2, 2)))
    plane_error = choose(rng, SURVEY_PLANE_ERRORS if is_survey and not with_depth else CLOSE_PLANE_ERRORS)
    to_grid = _draw_frame(scene, voxel, plane_error, rng)

    chosen = _draw_views(len(scene.cameras), count, rng)
    real = scene.cameras[chosen].transformed(to_grid)
    cameras = canonical_cameras(real, grid.outline(to_grid.device))
    photographed = same_rays(real, cameras).in_view.view(-1, *cameras.size)

    # The canonical views are rendered directly. A capture may have fewer pixels than they do, and is then enlarged.
    sharpness = 1.0 if rng.random() < SHARP_SHARE else LEAST_SHARPNESS ** (rng.random() / (1 + is_survey))
    shooting = cameras.resized(*(round(side * sharpness) for side in cameras.size)).transformed(to_grid.inverse())
    photographs = scene.photograph(shooting, rng, with_depth=with_depth)
    smooth = torch.cat([photographs.image.movedim(-1, 1), photographs.cover[:, None]], 1)
    image, cover = interpolate(smooth, cameras.size, mode="bilinear").to(device).split([3, 1], 1)
    stepped = torch.stack([photographs.sensed_depth / voxel, photographs.depth / voxel, photographs.label], 1)
    sensed, depth, label = interpolate(stepped, cameras.size, mode="nearest-exact").to(device).unbind(1)

    photographed = photographed.to(device)
    views = CanonicalViews(cameras.to(device), image, sensed * photographed, photographed)
    return Example(views, cover[:, 0], label.long(), depth, scene, to_grid, voxel)


def _draw_frame(scene: ProceduralScene, voxel: float, plane_error: float, rng: Generator) -> Float[Tensor, "4 4"]:
    """The similarity from the scene's world to a grid that is mostly centred among the objects."""
    centres = scene.boxes.mean(1) if len(scene.boxes) else np.zeros((1, 3))
    origin = centres[rng.integers(len(centres), size=2)].mean(0) + voxel * rng.normal(0, rng.choice([3, 3, 3, 12]), 3)
    origin[2] = voxel * plane_error * rng.normal()
    tilt = Rotation.from_rotvec([*rng.normal(0, plane_error / TILT_RADIUS, 2), 0])
    rotation = (Rotation.from_rotvec([0, 0, rng.uniform(0, 2 * np.pi)]) * tilt).as_matrix()
    to_grid = np.eye(4)
    to_grid[:3, :3] = rotation / voxel
    to_grid[:3, 3] = -rotation @ origin / voxel
    return torch.from_numpy(to_grid).float()


def _draw_views(available: int, count: int, rng: Generator) -> list[int]:
    """Mostly spread evenly along the cameras' arc, as a careful user would take them."""
    if rng.random() < 0.25:
        return rng.permutation(available)[:count].tolist()
    count = min(count, available)
    return ((np.arange(count) * available / count + rng.uniform(0, available)).astype(int) % available).tolist()
