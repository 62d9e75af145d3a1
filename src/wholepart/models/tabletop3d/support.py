"""Finds the support plane of a normalised capture: among its depth's planes, or where its photos agree."""

import math

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize, pad

from wholepart.errors import InputError
from wholepart.geometry.planes import Plane, dominant_planes
from wholepart.models.tabletop3d.agreement import Agreement
from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.normalisation import middle_weight

NO_SUPPORT = (
    "no support plane was found: {}. The objects must stand on a table or floor that shows in the views; "
    "if they do, check the poses and intrinsics, or give the plane as the support"
)

# With depth. Lengths are in the normalised frame.
TOLERANCE = 0.013
LEAST_SHARE = 0.12  # of the points near the middles of the views, that lie on the support
DEPTH_POINTS = 6000

# With photos alone.
PATCH = 1.15  # half the width of the patch of a plane on which the photos are compared
HEIGHT_RANGE, HEIGHT_STEP = (-0.6, 0.3), 0.018
STEEPEST_SLOPE, SLOPE_STEP = 0.2, 0.02
SWEEP_SIDE, BLOCKS = 72, 9  # cells, and blocks of them, along a patch
POLISH_SIDES = (72, 100, 140)
MOST_NORMALS = 24
CONVINCING = 0.2  # an agreement that no other plane than a real one reaches
SEARCH_VIEWS = 6


def plane_in_depth(capture: Capture) -> Plane:
    """The plane that the objects stand on, which need not be the largest: a floor or a wall may show more."""
    views = capture[:SEARCH_VIEWS]
    views = views.shrunk(math.sqrt(DEPTH_POINTS / len(views) / math.prod(views.cameras.size)))
    assert views.depth is not None
    points = views.cameras.unproject(views.depth)
    weight = (
        middle_weight(views.cameras.size, points.device) * (views.depth > 0) / (1 + (points.norm(dim=-1) / 1.5) ** 4)
    )
    points, weight = points.view(-1, 3), weight.flatten() / weight.sum()
    eyes = views.cameras.eyes

    def merit(plane: Plane) -> float:
        height = plane.height(points)
        is_on = height.abs() < 1.5 * TOLERANCE
        # The face of a box has the table just behind it. A table has the floor far below, and that little near it.
        just_below = weight[(height < -4 * TOLERANCE) & (height > -0.6)].sum()
        facing_up = 0.25 + 0.75 * ((plane.normal[2] - 0.3) / 0.4).clamp(0, 1)
        near_the_origin = 1 / (1 + (plane.offset / 0.5) ** 4)
        is_under_cameras = (plane.height(eyes) > 0.1).float().mean()
        return float((weight[is_on].sum() - 0.5 * just_below) * facing_up * near_the_origin * is_under_cameras)

    planes = dominant_planes(points, weight, eyes.mean(0), TOLERANCE, 4)
    best = max(planes, key=merit, default=None)
    if best is None or merit(best) <= 0 or weight[best.height(points).abs() < 1.5 * TOLERANCE].sum() < LEAST_SHARE:
        raise InputError(NO_SUPPORT.format("no flat surface below the objects fills enough of the depth"))
    return best.refitted(points, weight, 1.5 * TOLERANCE)


class PlaneSearch:
    """Searches planes for the agreement of the photos. Each method gives a plane and its agreement."""

    def __init__(self, capture: Capture) -> None:
        views = capture[:SEARCH_VIEWS]
        self.views = views.shrunk(views.pixel_size * POLISH_SIDES[-1] / PATCH)
        self.agreement = Agreement(self.views)
        self.device = capture.image.device

    def near_level(self) -> tuple[Plane, float]:
        """The best among the planes that are about level in the cameras' eyes."""
        return self.polished(self._swept(torch.tensor([0.0, 0, 1], device=self.device))[0])

    def anywhere(self) -> tuple[Plane, float]:
        """The best among all planes that the cameras look down on, however they were held."""
        count = round(4 * math.pi / (1.6 * STEEPEST_SLOPE) ** 2)
        index = torch.arange(count, device=self.device) + 0.5
        z, turn = 1 - 2 * index / count, index * math.pi * (3 - math.sqrt(5))  # a Fibonacci lattice on the sphere
        normals = torch.stack([(1 - z * z).sqrt() * turn.cos(), (1 - z * z).sqrt() * turn.sin(), z], 1)
        lowest_camera = (normals @ normalize(self.views.cameras.eyes, dim=1).T).amin(1)
        likeliest = normals[lowest_camera.topk(min(MOST_NORMALS, max(1, int((lowest_camera > 0).sum())))).indices]
        return self.polished(max(map(self._swept, likeliest), key=lambda found: found[1])[0])

    def polished(self, plane: Plane) -> tuple[Plane, float]:
        """Climbs to the nearest peak of agreement, by fitting parabolas along the two slopes and the height."""
        star = torch.cat([torch.zeros(1, 3), torch.eye(3), -torch.eye(3)]).to(self.device)
        score = 0.0
        for side in POLISH_SIDES:
            step = 0.7 / side * torch.tensor([1.8, 1.8, 1], device=self.device)
            normals, offsets = self._moved(plane, star * step)
            scores = self._scores(normals, offsets, side, 1)[:, 0]
            slope = (scores[1:4] - scores[4:]) / 2
            curvature = 2 * scores[0] - scores[1:4] - scores[4:]
            normals, offsets = self._moved(plane, (step * slope / curvature.maximum(slope.abs() + 1e-9))[None])
            plane, score = Plane(normals[0], offsets[0]), float(scores.max())
        return plane, score

    def _swept(self, normal: Float[Tensor, " 3"]) -> tuple[Plane, float]:
        """Sweeps a plane along its normal, and lets the blocks of its patch vote for a tilted one (a Hough transform).

        A block is too small to mind a tilt, so one sweep serves all slopes up to `STEEPEST_SLOPE`.
        """
        heights = torch.arange(*HEIGHT_RANGE, HEIGHT_STEP, device=self.device)
        local = self._scores(normal.expand(len(heights), 3), heights, SWEEP_SIDE, BLOCKS)  # (heights, blocks)
        line = PATCH * ((torch.arange(BLOCKS, device=self.device) + 0.5) * 2 / BLOCKS - 1)
        slope_line = torch.arange(-STEEPEST_SLOPE, STEEPEST_SLOPE + 1e-6, SLOPE_STEP, device=self.device)
        slopes = torch.cartesian_prod(slope_line, slope_line)
        steps_up = (slopes @ torch.cartesian_prod(line, line).T / HEIGHT_STEP).round().long()  # (slopes, blocks)
        reach = int(steps_up.max())
        columns = pad(local.T, (reach, reach)).unfold(1, len(heights), 1)  # (blocks, steps up, heights)
        votes = columns[torch.arange(BLOCKS**2, device=self.device), steps_up + reach].sum(1)  # (slopes, heights)
        slope, height = divmod(int(votes.argmax()), len(heights))
        tilted = normal - slopes[slope] @ _tangents(normal[None])[0]
        return Plane.through(heights[height] * normal, tilted), float(votes.max())

    def _moved(self, plane: Plane, moves: Float[Tensor, "N 3"]) -> tuple[Tensor, Tensor]:
        """The normals and offsets of the plane once it is tilted by two slopes and raised."""
        normals = normalize(plane.normal + moves[:, :2] @ _tangents(plane.normal[None])[0], dim=1)
        return normals, (plane.offset + moves[:, 2]) * (normals @ plane.normal)

    def _scores(
        self, normals: Float[Tensor, "N 3"], offsets: Float[Tensor, " N"], side: int, blocks: int
    ) -> Float[Tensor, "N B"]:
        cell_pixels = 2 * PATCH / side / self.views.pixel_size
        return self.agreement.local_scores(
            normals * offsets[:, None], PATCH * _tangents(normals), side, cell_pixels, blocks
        )


def _tangents(normals: Float[Tensor, "N 3"]) -> Float[Tensor, "N 2 3"]:
    """Two unit vectors across each normal, and across each other."""
    first = normalize(torch.linalg.cross(normals.new_tensor([[0.02, 1, 0.01]]), normals), dim=1)
    return torch.stack([first, torch.linalg.cross(normals, first)], 1)
