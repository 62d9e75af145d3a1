"""Parts drawn tile by tile. Each tile is a small view of the few parts that reach it, or whose shadows do."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from wholepart.rendering.canvas import read_pixels
from wholepart.rendering.floor_shadows import Lighting
from wholepart.rendering.part_splatting import ProjectedParts, RenderedParts, draw_parts
from wholepart.rendering.splatting import conic_boxes, monomials
from wholepart.tensors import constant

SMALL_IMAGE = 256  # pixels along the longer side, up to which tiles are small
SMALL_TILE = 8
LARGE_TILE = 16
CHUNK_VALUES = 1 << 16  # pixels times parts that are drawn at once on a CPU
GPU_CHUNK_VALUES = 1 << 22


@dataclass
class DrawnTiles:
    """T tiles of P pixels, each with M parts."""

    scene: Int[Tensor, " T"]
    view: Int[Tensor, " T"]
    """Counts through the views of all scenes."""
    pixel: Int[Tensor, "T P"]
    """Counts through the pixels of all those views."""
    is_inside: Bool[Tensor, "T P"] | None
    """False where a tile reaches past its image; None if none does."""
    part: Int[Tensor, "T M"]
    is_used: Bool[Tensor, "T M"]
    """False for the padding of a tile that has fewer parts."""
    rendered: RenderedParts
    """Each tile is a scene with one view."""


def draw_tiles(
    parts: ProjectedParts, lighting: Lighting, background: Float[Tensor, "S V H W 3"], faintest: float
) -> Iterator[DrawnTiles]:
    """The tiles in which a Gaussian's density exceeds `faintest`, some at a time. The rest show the background."""
    _, views, height, width, _ = background.shape
    side = SMALL_TILE if max(height, width) <= SMALL_IMAGE else LARGE_TILE
    columns, xs = _tiled_axis(width, max(height, width), side, background.device)
    rows, ys = _tiled_axis(height, max(height, width), side, background.device)
    # Each monomial is a power of x times a power of y.
    of_columns = monomials(torch.stack([xs, torch.ones_like(xs)], -1))
    of_rows = monomials(torch.stack([torch.ones_like(ys), ys], -1))
    is_reached = _reached(parts, xs, ys, faintest)
    for tile, part, is_used in _chunks(is_reached.flatten(0, 3), side):
        view = tile // (len(ys) * len(xs))
        across = tile % len(xs)
        down = tile // len(xs) % len(ys)
        column = columns[across, None]  # (T, 1, side)
        row = rows[down, :, None]  # (T, side, 1)
        is_inside = None
        if height % side or width % side:
            is_inside = ((row < height) & (column < width)).flatten(1)
            column = column.clamp(max=width - 1)
            row = row.clamp(max=height - 1)
        pixel = ((view[:, None, None] * height + row) * width + column).flatten(1)
        pixels = (of_columns[across, :, None] * of_rows[down, :, :, None]).flatten(2)  # (T, 6, P)

        scene = view // views
        own_lighting = Lighting(lighting.floor_height[scene], lighting.lamp_nearness[scene], lighting.darkness[scene])
        behind = read_pixels(background, pixel)
        rendered = draw_parts(_picked(parts, view, part, is_used), own_lighting, pixels[:, None], behind[:, None])
        yield DrawnTiles(scene, view, pixel, is_inside, part, is_used, rendered)


@constant
def _tiled_axis(
    length: int, longest: int, side: int, device: torch.device
) -> tuple[Int[Tensor, "tiles side"], Float[Tensor, "tiles side"]]:
    """The pixels of each tile along one axis of an image, and their image coordinates."""
    index = torch.arange(-(-length // side) * side, device=device).view(-1, side)
    return index, (2 * index + 1 - length) / longest


@torch.no_grad()
def _reached(
    parts: ProjectedParts, xs: Float[Tensor, "columns side"], ys: Float[Tensor, "rows side"], faintest: float
) -> Bool[Tensor, "S V rows columns K"]:
    """Which tiles meet the box round any Gaussian of each part."""
    centre, reach = conic_boxes(torch.cat([parts.conics, parts.shadow_conics], 3), faintest)  # (2, S, V, K, G)
    overlaps = []
    for axis, pixels in enumerate((xs, ys)):
        half_tile = (pixels[0, -1] - pixels[0, 0]) / 2
        margin = (reach[axis, ..., None] + half_tile) - (centre[axis, ..., None] - pixels.mean(1)).abs_()
        # A box that is NaN meets every tile, so that the fault shows in the image.
        overlaps.append(margin.nan_to_num_(1).clamp_(0, 1))
    in_column, in_row = overlaps
    return ((in_row.mT @ in_column > 0) & (parts.presence > 0)[:, None, :, None, None]).movedim(2, -1)


def _chunks(
    is_reached: Bool[Tensor, "tiles K"], side: int
) -> Iterator[tuple[Int[Tensor, " T"], Int[Tensor, "T M"], Bool[Tensor, "T M"]]]:
    """Tiles, their parts, and which of those are no padding. The fullest come first, so that little is padded."""
    count, order = is_reached.sum(1).sort(descending=True, stable=True)
    # One tile is always drawn, so that an image without objects also has a gradient.
    counts = count[: max(1, int(count.count_nonzero()))].clamp(min=1).tolist()
    values = CHUNK_VALUES if is_reached.device.type == "cpu" else GPU_CHUNK_VALUES
    start = 0
    while start < len(counts):
        most = counts[start]
        stop = min(len(counts), start + max(1, values // (most * side**2)))
        is_used, part = is_reached[order[start:stop]].sort(dim=1, descending=True, stable=True)
        yield order[start:stop], part[:, :most], is_used[:, :most]
        start = stop


def _picked(
    parts: ProjectedParts, view: Int[Tensor, " T"], part: Int[Tensor, "T M"], is_used: Bool[Tensor, "T M"]
) -> ProjectedParts:
    index = (view[:, None] * parts.presence.shape[1] + part).flatten()

    def rows(field: Tensor) -> Tensor:
        return field.flatten(0, 2).index_select(0, index).unflatten(0, (len(part), 1, -1))

    return ProjectedParts(
        presence=rows(parts.presence[:, None].expand_as(parts.centre_depth))[:, 0] * is_used,
        conics=rows(parts.conics),
        shadow_conics=rows(parts.shadow_conics),
        values=rows(parts.values),
        centre_depth=rows(parts.centre_depth),
    )
