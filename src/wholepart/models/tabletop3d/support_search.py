"""Finds the support plane of a normalised capture from photos alone, as the plane on which they agree."""

import math
from dataclasses import replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import normalize, pad

from wholepart.geometry.agreement import Agreement
from wholepart.geometry.planes import Plane
from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.upright import HAND_ROLL, RIG_ROLL, level_normal

# Lengths are in the normalised frame.
PATCH = 1.15  # half the width of the patch of a plane on which the photos are compared
HEIGHT_RANGE, HEIGHT_STEP = (-0.6, 0.3), 0.018
USUAL_HEIGHTS = (-0.2, 0.02)  # of a table, since cameras look at the objects a little above it
STEEPEST_SLOPE, SLOPE_STEP = 0.2, 0.02
SWEEP_SIDE, BLOCKS = 72, 9  # cells, and blocks of them, along a patch
POLISH_SIDES = (72, 100, 140)
MOST_NORMALS = 24
SEARCH_VIEWS = 6
CONVINCING = 0.2  # No other plane than the support reaches this agreement, even where objects are not masked out.
TILT_EVIDENCE = 0.03  # the agreement that a plane must gain, to be tilted against a level rig


class PlaneSearch:
    """Searches planes for the agreement of the photos. Each method gives a plane and its agreement."""

    def __init__(self, capture: Capture) -> None:
        views = capture[:SEARCH_VIEWS]
        self.views = views.shrunk(views.pixel_size * POLISH_SIDES[-1] / PATCH)
        self.agreement = Agreement(self.views.cameras, self.views.image, self.views.usable)
        self.device = capture.image.device
        self.rig_up = level_normal(self.views.cameras, RIG_ROLL)
        self.knows_up = level_normal(self.views.cameras, HAND_ROLL) is not None
        self.up = torch.tensor([0.0, 0, 1], device=self.device) if self.rig_up is None else self.rig_up

    def without(self, masked: Bool[Tensor, "V H W"]) -> "PlaneSearch":
        """A search that ignores some pixels of `views`."""
        usable = ~masked if self.views.usable is None else self.views.usable & ~masked
        return PlaneSearch(replace(self.views, usable=usable))

    def guess(self, doubtful: Plane) -> Plane:
        """A level plane at a usual height, as near to a doubtful one as that allows."""
        return Plane(self.up, doubtful.offset.clamp(*USUAL_HEIGHTS))

    def near(self, normal: Float[Tensor, " 3"]) -> tuple[Plane, float]:
        """The best among the planes whose normals are about this one. A level rig's own is preferred."""
        heights, local = self._sweep(normal)
        plane, agreement = self.polished(self._voted(normal, heights, local)[0])
        if self.rig_up is None or not torch.equal(normal, self.rig_up):
            return plane, agreement
        level, level_agreement = self.polished(Plane(self.up, heights[local.sum(1).argmax()]), may_tilt=False)
        return (plane, agreement) if agreement > level_agreement + TILT_EVIDENCE else (level, level_agreement)

    def anywhere(self) -> tuple[Plane, float]:
        """The best among all planes that the cameras look down on, however they were held."""
        count = round(4 * math.pi / (1.6 * STEEPEST_SLOPE) ** 2)
        index = torch.arange(count, device=self.device) + 0.5
        z, turn = 1 - 2 * index / count, index * math.pi * (3 - math.sqrt(5))  # a Fibonacci lattice on the sphere
        normals = torch.stack([(1 - z * z).sqrt() * turn.cos(), (1 - z * z).sqrt() * turn.sin(), z], 1)
        lowest_camera = (normals @ normalize(self.views.cameras.eyes, dim=1).T).amin(1)
        likeliest = normals[lowest_camera.topk(min(MOST_NORMALS, max(1, int((lowest_camera > 0).sum())))).indices]
        voted = (self._voted(normal, *self._sweep(normal)) for normal in likeliest)
        return self.polished(max(voted, key=lambda found: found[1])[0])

    def polished(self, plane: Plane, *, may_tilt: bool = True) -> tuple[Plane, float]:
        """Climbs to the nearest peak of agreement, by fitting parabolas along the two slopes and the height."""
        star = torch.cat([torch.zeros(1, 3), torch.eye(3), -torch.eye(3)]).to(self.device)
        score = 0.0
        for side in POLISH_SIDES:
            step = 0.7 / side * torch.tensor([1.8 * may_tilt, 1.8 * may_tilt, 1], device=self.device)
            normals, offsets = self._moved(plane, star * step)
            scores = self._scores(normals, offsets, side, 1)[:, 0]
            slope = (scores[1:4] - scores[4:]) / 2
            curvature = 2 * scores[0] - scores[1:4] - scores[4:]
            normals, offsets = self._moved(plane, (step * slope / curvature.maximum(slope.abs() + 1e-9))[None])
            plane, score = Plane(normals[0], offsets[0]), float(scores.max())
        return plane, score

    def _sweep(self, normal: Float[Tensor, " 3"]) -> tuple[Float[Tensor, " N"], Float[Tensor, "N B"]]:
        """The heights of a plane that moves along its normal, and at each the agreement on the blocks of its patch."""
        heights = torch.arange(*HEIGHT_RANGE, HEIGHT_STEP, device=self.device)
        return heights, self._scores(normal.expand(len(heights), 3), heights, SWEEP_SIDE, BLOCKS)

    def _voted(
        self, normal: Float[Tensor, " 3"], heights: Float[Tensor, " N"], local: Float[Tensor, "N B"]
    ) -> tuple[Plane, float]:
        """Lets the blocks of a sweep vote for a tilted plane (a Hough transform).

        A block is too small to mind a tilt, so one sweep serves all slopes up to `STEEPEST_SLOPE`.
        """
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
