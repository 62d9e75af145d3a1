"""Surface splatting (Zwicker et al., 2001) of many small Gaussians, at a cost that follows the pixels which they touch.

A *splat* is one Gaussian in one view. A *fragment* is one object at one pixel of one view. Each splat adds its density
to the fragments in a small window round its centre. The Gaussians of a surface have densities that sum to 1 on it, so
the sum at a fragment is how much of the pixel the object covers, and no sorting of Gaussians is needed. Only the
fragments of different objects are composited in depth order.

Arrays of splats, pairs and fragments have their channels first, so that gathering and scattering run along rows.
"""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from wholepart.geometry.pinholes import NEAREST_DEPTH, Pinholes

PIXEL_VARIANCE = 0.07  # of the filter that stands for a pixel's area, in square pixels
FAINTEST = 0.012  # A splat's window ends where its density falls below this.
FLAT = 0.3  # A Gaussian whose third axis is shorter than this share of its first is seen from that axis's side only.
WINDOWS = (2, 3, 4, 5, 6, 8, 11, 16, 23, 32, 45, 64, 90, 128)  # in pixels; splats are handled in groups of one size
EDGE_GAIN = 1.5  # Steepens coverage round one half, so that ripples in the sum of densities leave no holes.
LAYER_DEPTH = 7.0  # standard deviations behind an object's nearest splat, past which a splat is of a farther surface
OPAQUE = 1 - 1e-6


@dataclass(frozen=True)
class Footprints:
    """M splats."""

    view: Int[Tensor, " M"]
    gaussian: Int[Tensor, " M"]
    shape: Float[Tensor, "6 M"]
    """The centre (x, y) in pixels, the coefficients of dx², dx dy and dy² in the log density, and the log's peak."""
    depth: Float[Tensor, " M"]
    spread: Float[Tensor, " M"]
    """The Gaussian's standard deviation along its first axis."""
    reach: Float[Tensor, " M"]
    """Half the width of the window that holds it, in pixels."""


def visible_splats(
    mean: Float[Tensor, "N 3"], axes: Float[Tensor, "N 3 3"], cameras: Pinholes
) -> tuple[Int[Tensor, " M"], Int[Tensor, " M"]]:
    """The view and the Gaussian of each splat that lies near the image, and does not face away."""
    with torch.no_grad():
        projection = cameras.project(mean)
        first, _, third = axes.unbind(1)
        is_flat = third.square().sum(1) < FLAT**2 * first.square().sum(1)
        faces_camera = cameras.eyes @ third.T > (mean * third).sum(1)
        focal = 2 * cameras.intrinsics[:, :2].amax(1, keepdim=True) / min(cameras.size)
        margin = 3 * focal * axes.flatten(1).norm(dim=1) / projection.depth.clamp(min=NEAREST_DEPTH)
        u, v = projection.uv.unbind(-1)
        is_near = (u.abs().maximum(v.abs()) < 1.05 + margin.clamp(max=1)) & (projection.depth > NEAREST_DEPTH)
        view, gaussian = (is_near & (faces_camera | ~is_flat)).nonzero().T
    return view, gaussian


def project(
    mean: Float[Tensor, "N 3"],
    axes: Float[Tensor, "N 3 3"],
    log_density: Float[Tensor, " N"],
    cameras: Pinholes,
    splats: tuple[Int[Tensor, " M"], Int[Tensor, " M"]],
) -> Footprints:
    """Projects Gaussians whose covariance is the sum of the outer products of their three axes."""
    view, gaussian = splats
    matrices = cameras.pixel_matrices()
    vectors = torch.cat([mean[:, None], axes], 1).permute(2, 1, 0)  # (3, mean and three axes, N)
    counts = view.bincount(minlength=len(cameras)).tolist()
    seen = []
    for matrix, some in zip(matrices, take(vectors.reshape(12, -1), gaussian).split(counts, 1), strict=True):
        shift = torch.nn.functional.pad(matrix[:, 3:], (0, 3))[..., None]
        seen.append((matrix[:, :3] @ some.reshape(3, -1)).view(3, 4, -1) + shift)
    scaled_x, scaled_y, deep = torch.cat(seen, 2)  # each (4, M)

    depth = deep[0].clamp(min=NEAREST_DEPTH)
    x, y = scaled_x[0] / depth, scaled_y[0] / depth
    # The projection is linearised at the mean: these are the axes in pixels, (3, M).
    axes_x = (scaled_x[1:] - x * deep[1:]) / depth
    axes_y = (scaled_y[1:] - y * deep[1:]) / depth
    xx, xy, yy = axes_x.square().sum(0), (axes_x * axes_y).sum(0), axes_y.square().sum(0)
    sharp_determinant = (xx * yy - xy * xy).clamp(min=1e-10)
    xx, yy = xx + PIXEL_VARIANCE, yy + PIXEL_VARIANCE
    determinant = (xx * yy - xy * xy).clamp(min=PIXEL_VARIANCE**2)
    # The pixel's filter spreads a splat out but keeps its integral, so a surface seen edge on covers nothing.
    log_peak = log_density.index_select(0, gaussian) + 0.5 * (sharp_determinant / determinant).log()
    shape = torch.stack([x, y, -0.5 * yy / determinant, xy / determinant, -0.5 * xx / determinant, log_peak])
    with torch.no_grad():
        reach = (2 * (log_peak - math.log(FAINTEST)).clamp(min=0) * xx.maximum(yy)).sqrt()
        spread = axes[:, 0].norm(dim=1)[gaussian]
    return Footprints(view, gaussian, shape, depth, spread, reach)


@dataclass(frozen=True)
class Overlaps:
    """Which splats touch which fragments: P pairs, and F fragments. They stay valid while splats move only a little."""

    splat: Int[Tensor, " P"]
    fragment: Int[Tensor, " P"]
    place: Float[Tensor, "2 P"]
    """The centre (x, y) of the pair's pixel."""
    is_front: Float[Tensor, " P"]
    """1 if the splat is of the object's nearest surface at that pixel, else 0."""
    pixel: Int[Tensor, " F"]
    """Numbered through all views. Fragments are sorted by it, and then from front to back."""
    owner: Int[Tensor, " F"]
    first: Int[Tensor, " F"]
    """The foremost fragment of the same pixel."""

    @staticmethod
    @torch.no_grad()
    def of(footprints: Footprints, owner: Int[Tensor, " N"], size: tuple[int, int]) -> "Overlaps":
        """`owner` is the object of each Gaussian."""
        splat, column, row, log_density = _pairs(footprints, size)
        pixel = (footprints.view[splat] * size[0] + row) * size[1] + column
        owner = owner[footprints.gaussian][splat]
        fragment, example = _number_fragments(pixel, owner)

        # A faint tail does not decide where the nearest surface is.
        depth, spread = footprints.depth[splat], footprints.spread[splat]
        nearest = depth.new_full((len(example),), math.inf)
        nearest.scatter_reduce_(0, fragment, depth - spread * log_density.clamp(max=0), "amin")
        is_front = (depth < nearest[fragment] + LAYER_DEPTH * spread).to(depth.dtype)

        by_depth = nearest.view(torch.int32).argsort()  # Positive floats sort as their bits do, and those faster.
        pixel, by_pixel = pixel[example][by_depth].sort(stable=True)
        order = by_depth[by_pixel]
        rank = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))
        place = torch.stack([column, row]) + 0.5
        return Overlaps(
            splat, rank[fragment], place, is_front, pixel, owner[example][order], torch.searchsorted(pixel, pixel)
        )

    def weights(self, footprints: Footprints) -> tuple[Float[Tensor, " P"], Float[Tensor, " F"]]:
        """Each pair's share in its fragment's colour, and each fragment's opacity."""
        x, y, xx, xy, yy, log_peak = take(footprints.shape, self.splat)
        dx, dy = self.place[0] - x, self.place[1] - y
        density = (dx * (xx * dx + xy * dy) + yy * dy * dy + log_peak).clamp(min=-20).exp()
        in_front = density * self.is_front
        front, total = self.sum_pairs(torch.stack([in_front, density]))
        # A farther surface of the same object shows only where the nearest leaves room.
        back = total - front
        room = (1 - EDGE_GAIN * front).clamp(min=0) / back.clamp(min=1)
        normaliser = 1 / (front + room * back + 1e-9)
        front_factor, back_factor = take(torch.stack([normaliser, room * normaliser]), self.fragment)
        opacity = (EDGE_GAIN * (total - 0.5) + 0.5).clamp(0, OPAQUE)
        return in_front * front_factor + (density - in_front) * back_factor, opacity

    def sum_pairs(self, values: Float[Tensor, "C P"]) -> Float[Tensor, "C F"]:
        return add_up(values, self.fragment, len(self.pixel))

    def blend(self, weight: Float[Tensor, " P"], values: Float[Tensor, "C M"]) -> Float[Tensor, "C F"]:
        """Each fragment's mean of the splats' values."""
        return self.sum_pairs(weight * take(values, self.splat))

    def composite(self, opacity: Float[Tensor, " F"]) -> Float[Tensor, " F"]:
        """Each fragment's share of its pixel: its opacity times the transmittance of those in front of it."""
        log_clear = (-opacity).log1p().double()  # The running sum goes through all pixels, and needs the digits.
        before = log_clear.cumsum(0) - log_clear
        return opacity * (before - before.index_select(0, self.first)).to(opacity.dtype).exp()


def take(values: Float[Tensor, "C N"], index: Int[Tensor, " P"]) -> Float[Tensor, "C P"]:
    return values.gather(1, index.expand(len(values), -1))


def add_up(values: Float[Tensor, "C P"], index: Int[Tensor, " P"], count: int) -> Float[Tensor, "C N"]:
    return values.new_zeros(len(values), count).scatter_add(1, index.expand(len(values), -1), values)


def _pairs(footprints: Footprints, size: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The splat, column, row and log density of every pair whose density is not negligible."""
    device = footprints.depth.device
    group = torch.bucketize(2 * footprints.reach, footprints.reach.new_tensor(WINDOWS[:-1]))
    found = [(group[:0], group[:0], group[:0], footprints.depth[:0])]
    for number in group.bincount().nonzero()[:, 0].tolist():
        window = WINDOWS[number]
        splats = (group == number).nonzero()[:, 0]
        x, y, xx, xy, yy, log_peak = take(footprints.shape, splats)
        steps = torch.arange(window, device=device)[:, None]
        columns = (x - window / 2).round() + steps  # (window, splats)
        rows = (y - window / 2).round() + steps
        dx, dy = columns + 0.5 - x, rows + 0.5 - y
        along_x = (xx * dx * dx + log_peak).masked_fill((columns < 0) | (columns >= size[1]), -math.inf)
        along_y = (yy * dy * dy).masked_fill((rows < 0) | (rows >= size[0]), -math.inf)
        log_density = torch.addcmul(along_x + along_y[:, None], xy * dx, dy[:, None])  # (window, window, splats)
        is_kept = log_density > math.log(FAINTEST)
        row, column, splat = is_kept.nonzero().T
        in_row = row * len(splats) + splat
        in_column = column * len(splats) + splat
        kept = log_density.take(in_column + row * (window * len(splats)))
        found.append((splats.take(splat), columns.long().take(in_column), rows.long().take(in_row), kept))
    splat, column, row, log_density = map(torch.cat, zip(*found, strict=True))
    return splat, column, row, log_density


def _number_fragments(pixel: Int[Tensor, " P"], owner: Int[Tensor, " P"]) -> tuple[Tensor, Tensor]:
    """Numbers the distinct (pixel, owner) without sorting. Gives each pair's number, and one pair of each number.

    Each round settles the object with the highest number at every pixel, so few rounds are needed.
    """
    fragment = torch.empty_like(pixel)
    pairs = torch.arange(len(pixel), device=pixel.device)
    examples = [pairs[:0]]
    table = pixel.new_empty(int(pixel.max()) + 1 if len(pixel) else 0)
    while len(pairs):
        code = owner * len(fragment) + pairs
        best = table.scatter_reduce_(0, pixel, code, "amax", include_self=False).take(pixel)
        leads = (code == best).nonzero()[:, 0]
        numbers = torch.arange(len(leads), device=pixel.device) + sum(map(len, examples))
        examples.append(pairs.take(leads))
        fragment.scatter_(0, pairs, table.scatter_(0, pixel.take(leads), numbers).take(pixel))
        left = (owner * len(fragment) + len(fragment) <= best).nonzero()[:, 0]
        pairs, pixel, owner = pairs.take(left), pixel.take(left), owner.take(left)
    return fragment, torch.cat(examples)
