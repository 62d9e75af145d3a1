"""Large views of slots: a coarse rendering is enlarged, and pixels are decoded only where that would show."""

from collections.abc import Callable

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from wholepart.images import interpolated
from wholepart.rendering.pixels import Pixels
from wholepart.scene import Rendering
from wholepart.tensors import blank

LARGEST_EXACT = 256  # pixels along the longer side, up to which all are decoded
LATTICE_SIDE = 176  # A larger view is first decoded at about so many points along its longer side, or fewer.
GREATEST_BEND = 2 / 255  # a second difference between lattice points, which interpolation's error stays below
FAINTEST_LAYER = 1e-3  # An object's layers are 0 outside the box in which its opacity is above this.
CHUNK_PIXELS = 1 << 16

Draw = Callable[[Pixels, tuple[int, int]], Rendering]
"""Renders some pixels, as if they were an image of the given size."""


def draw_large(draw: Draw, size: tuple[int, int], device: torch.device) -> Rendering:
    """A *cell* is the square of pixels round one lattice point."""
    step = -(-max(size) // LATTICE_SIDE)
    # One cell beyond each edge gives the outermost pixels something to be interpolated from.
    rows, columns = ((torch.arange(-1, -(-side // step) + 1, device=device) + 0.5) * step for side in size)
    row, column = torch.meshgrid(rows, columns, indexing="ij")
    uv = _uv(row, column, size).flatten(0, 1)
    coarse = draw(Pixels(uv), (len(rows), len(columns)))
    whole = _enlarged(coarse, step, size)

    is_rough = _rough_cells(coarse).repeat_interleave(step, 1)[:, : size[1]].repeat_interleave(step, 0)[: size[0]]
    for pixel in is_rough.flatten().nonzero()[:, 0].split(CHUNK_PIXELS):
        if not len(pixel):  # No cell is rough.
            break
        exact = draw(Pixels(_uv(pixel // size[1] + 0.5, pixel % size[1] + 0.5, size)), (1, len(pixel)))
        for name in ("image", "label", "owner"):
            getattr(whole, name).flatten(2, 3).index_copy_(2, pixel, getattr(exact, name)[:, :, 0])
        # The layers are written only where an object is, since the rest of them then takes no memory.
        opacity = exact.amodal.flatten(0, 3)  # (layers, pixels)
        enlarged = whole.amodal.flatten(3).flatten(0, 2).detach().index_select(1, pixel)
        layer, index = (opacity.maximum(enlarged) > FAINTEST_LAYER).nonzero().unbind(1)
        place = layer * size[0] * size[1] + pixel[index]
        whole.amodal.view(-1).index_copy_(0, place, opacity[layer, index])
        whole.appearance.view(-1, 3).index_copy_(0, place, exact.appearance.flatten(0, 3)[layer, index])
    return whole


def _uv(row: Tensor, column: Tensor, size: tuple[int, int]) -> Tensor:
    """From distances to the image's top and left edge, in pixels."""
    return torch.stack([column * 2 / size[1] - 1, row * 2 / size[0] - 1], -1)


def _enlarged(coarse: Rendering, step: int, size: tuple[int, int]) -> Rendering:
    def smooth(points: Tensor, height: int, width: int) -> Tensor:
        """The first pixels of a lattice (..., h, w, C), after its margin."""
        large = interpolated(points, (points.shape[-3] * step, points.shape[-2] * step))
        return large[..., step : step + height, step : step + width, :]

    def nearest(labels: Tensor) -> Tensor:
        row, column = (torch.arange(side, device=labels.device) // step + 1 for side in size)
        return labels[..., column].index_select(-2, row)

    def copied(images: Tensor) -> Tensor:
        return blank(tuple(images.shape), images.dtype, images.device).copy_(images)

    layers = tuple(coarse.amodal.shape[:3])
    amodal = blank((*layers, *size), torch.float32, coarse.image.device)
    appearance = blank((*layers, *size, 3), torch.float32, coarse.image.device)
    for k in range(layers[2]):
        shown = (coarse.amodal[:, :, k, 1:-1, 1:-1] > FAINTEST_LAYER).flatten(0, 1).any(0).nonzero()
        if len(shown):
            top, left = shown.amin(0).tolist()
            bottom, right = (shown.amax(0) + 1).tolist()
            window = (slice(None), slice(None), k, slice(top * step, bottom * step), slice(left * step, right * step))
            points = torch.cat([coarse.amodal[:, :, k, ..., None], coarse.appearance[:, :, k]], -1)
            large = smooth(points[:, :, top : bottom + 2, left : right + 2], *amodal[window].shape[2:])
            amodal[window] = large[..., 0]
            appearance[window] = large[..., 1:]
    return Rendering(
        image=copied(smooth(coarse.image, *size)),
        label=nearest(coarse.label),
        owner=nearest(coarse.owner),
        amodal=amodal,
        appearance=appearance,
        background=copied(smooth(coarse.background, *size)),
        order=coarse.order,
    )


@torch.no_grad()
def _rough_cells(coarse: Rendering) -> Bool[Tensor, "rows columns"]:
    """Those, within the margin, where in any view the image or an opacity bends, or the label changes."""
    maps = torch.cat([coarse.image.movedim(-1, 2), coarse.amodal], 2).flatten(0, 2)
    bend = maps[:, :, 1:-1].diff(2, 1).abs().maximum(maps[:, 1:-1].diff(2, 2).abs()).amax(0)
    label = coarse.label.flatten(0, 1).float()
    is_edge = (_highest_nearby(label) != -_highest_nearby(-label)).any(0)
    return (bend > GREATEST_BEND) | is_edge


def _highest_nearby(maps: Float[Tensor, "N h w"]) -> Float[Tensor, "N h-2 w-2"]:
    return torch.nn.functional.max_pool2d(maps, 3, 1)
