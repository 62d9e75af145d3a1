"""One capture as the model works on it: some well-spread views, in a frame that their cameras and depth determine."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.geometry import look_at
from wholepart.geometry.pinholes import Pinholes
from wholepart.geometry.similarity import scale_of
from wholepart.models.tabletop3d.config import Tabletop3DConfig
from wholepart.models.tabletop3d.upright import likely_up
from wholepart.views import Views

LEAST_PHOTOS = 3
STEEP = 0.5  # the sine of the elevation from which a view shows the table well
LEAST_FIRMNESS = 0.006  # with which the cameras' axes must fix the point where they meet
CONVENTION = "Poses must be camera-to-world with OpenGL axes; from OpenCV's, negate the second and third columns"


@dataclass(frozen=True)
class Capture:
    """V views. The first few are always as well spread as so few can be."""

    cameras: Pinholes
    image: Float[Tensor, "V 3 H W"]
    depth: Float[Tensor, "V H W"] | None
    """0 is unknown."""
    usable: Bool[Tensor, "V H W"] | None = None
    """False for the pixels that the user has masked out."""

    @staticmethod
    def of(views: Views, config: Tabletop3DConfig) -> "Capture":
        """One scene's views, none of which is padding, in the user's world."""
        usable = None if views.ignore is None or not views.ignore.any() else ~views.ignore
        depth = views.depth if config.use_depth else None
        if depth is not None and usable is not None:
            depth = depth * usable
        if depth is not None and not depth.any():
            depth = None
        if depth is None and views.num_views < LEAST_PHOTOS:
            raise InputError(
                f"{views.num_views} photo{'s' * (views.num_views > 1)} without depth cannot show where the objects "
                f"are; give {LEAST_PHOTOS} or more from different sides, or give depth"
            )
        capture = Capture(Pinholes.of(views.cameras), views.image.movedim(-1, 1), depth, usable)
        return capture.shrunk(config.resolution / max(views.size))

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, views: slice | list[int]) -> "Capture":
        depth, usable = (None if maps is None else maps[views] for maps in (self.depth, self.usable))
        return Capture(self.cameras[views], self.image[views], depth, usable)

    @property
    def views_with_depth(self) -> list[int]:
        """A rig may have a depth sensor on only some of its cameras."""
        return [] if self.depth is None else self.depth.flatten(1).any(1).nonzero()[:, 0].tolist()

    @cached_property
    def pixel_size(self) -> float:
        """The width that a pixel usually has at the origin."""
        return float((self.cameras.eyes.norm(dim=1) / self.cameras.intrinsics[:, :2].mean(1)).median())

    def transformed(self, transform: Float[Tensor, "4 4"]) -> "Capture":
        """In the frame that a similarity leads to."""
        depth = None if self.depth is None else self.depth * float(scale_of(transform))
        return Capture(self.cameras.transformed(transform), self.image, depth, self.usable)

    def shrunk(self, factor: float) -> "Capture":
        """With images `factor` times as wide, unless that would hardly shrink them."""
        if factor > 0.85:
            return self
        size = [max(2, round(side * factor)) for side in self.cameras.size]
        image = interpolate(self.image, size, mode="bilinear", antialias=True)
        depth = None if self.depth is None else resampled_depth(self.depth, size)
        usable = (
            None if self.usable is None else interpolate(self.usable[:, None].float(), size, mode="area")[:, 0] > 0.99
        )
        return Capture(self.cameras.resized(*size), image, depth, usable)


def resampled_depth(depth: Float[Tensor, "V H W"], size: list[int]) -> Float[Tensor, "V h w"]:
    maps = depth[:, None]
    return without_blends(interpolate(maps, size, mode="bilinear"), interpolate(maps, size, mode="nearest-exact"))[:, 0]


def without_blends(interpolated: Tensor, nearest: Tensor) -> Tensor:
    """Interpolated depth, but the nearest sample where it has blended across an edge or into a hole."""
    return torch.where((interpolated - nearest).abs() < 0.004 * nearest, interpolated, nearest)


def spread_views(cameras: Pinholes, centre: Float[Tensor, " 3"], count: int) -> list[int]:
    """Up to `count` views, each from the direction that is farthest from those of the earlier ones.

    A view counts for less the farther `centre` is from its middle, and the more it seems to graze the table. The
    choice does not depend on the views' order.
    """
    direction = normalize(cameras.eyes - centre, dim=1)
    projection = cameras.project(centre[None])
    off_centre = torch.where(projection.in_view, projection.uv.abs().amax(-1), 2)[:, 0]
    quality = (direction @ likely_up(cameras) / STEEP).clamp(0.1, 1) ** 3 / (1 + off_centre**4)
    chosen = [int((quality * (3 - direction @ direction.mean(0))).argmax())]
    separation = torch.full_like(quality, math.inf)
    while len(chosen) < min(count, len(cameras)):
        separation = separation.minimum((direction - direction[chosen[-1]]).norm(dim=1) + 1e-3)
        separation[chosen] = -1
        chosen.append(int((separation * quality).argmax()))
    return chosen


def meeting_point(cameras: Pinholes) -> Float[Tensor, " 3"] | None:
    """The point nearest to all the cameras' axes; None if they are too nearly parallel to place it."""
    point, firmness = look_at.meeting_point(cameras.eyes, cameras.forward, cameras.eyes.mean(0), 1e-6)
    return point if firmness >= LEAST_FIRMNESS else None


def preselected(cameras: Cameras, count: int) -> list[int]:
    """Up to `count` well-spread valid views of one scene, by their cameras alone."""
    valid = cameras.valid.nonzero()[:, 0].tolist()
    if len(valid) <= count:
        return valid
    pinholes = Pinholes.of(cameras)[valid].to(torch.float64)
    centre = meeting_point(pinholes)
    if centre is None:
        middle = pinholes.eyes.mean(0)
        centre = middle + 2 * (pinholes.eyes - middle).norm(dim=1).max() * pinholes.forward.mean(0)
    return sorted(valid[view] for view in spread_views(pinholes, centre, count))
