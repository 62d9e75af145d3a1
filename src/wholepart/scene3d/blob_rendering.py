"""Whole images of parts: the tiles that they reach are drawn over the background, and parts are joined into objects."""

import math

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from wholepart.images import interpolated
from wholepart.rendering.canvas import Canvas
from wholepart.rendering.floor_shadows import Lighting
from wholepart.rendering.part_splatting import ProjectedParts, RenderedParts
from wholepart.rendering.tiles import DrawnTiles, draw_tiles
from wholepart.scene import Rendering
from wholepart.scene3d.ray_background import RayBackground

# A Gaussian is left out where its density is below these.
FAINTEST_TRACE = 5e-5  # Up to three times this, an opacity is 0 in float32, so even `owner` stays as it would be.
FAINTEST_SEEN = 1e-3  # A shadow of this density takes less than a fifth of a grey level.

BACKGROUND_SIDE = 512  # pixels. A longer side of the background is enlarged, since its texture is much coarser.
VISIBLE_WEIGHT = 100  # Where an object's parts overlap, a visible one counts this much more in the object's colour.


def render_background(
    background: RayBackground, camera: Float[Tensor, "S V 3 4"], size: tuple[int, int]
) -> tuple[Float[Tensor, "S V H W 3"], Float[Tensor, "S V H W 1"]]:
    """Its colour and depth."""
    lattice = min(size[0], BACKGROUND_SIDE), min(size[1], BACKGROUND_SIDE)
    image, depth = background.render_projected(camera, size, lattice)
    return interpolated(image.movedim(2, -1), size), interpolated(depth[..., None], size)


def render_image(
    parts: ProjectedParts, lighting: Lighting, bare: Float[Tensor, "S V H W 3"]
) -> Float[Tensor, "S V H W 3"]:
    image = Canvas.of(bare)
    for tiles in draw_tiles(parts, lighting, bare, FAINTEST_SEEN):
        _write_image(image, tiles)
    return image.images


def render_objects(
    parts: ProjectedParts,
    part_owner: Int[Tensor, "S K"],
    background: RayBackground,
    camera: Float[Tensor, "S V 3 4"],
    size: tuple[int, int],
    layers: int,
) -> Rendering:
    """Takes each part's object, and how many objects get `layers`: all or none. The `order` is left out."""
    bare, floor_depth = render_background(background, camera, size)
    image = Canvas.of(bare)
    depth = Canvas.of(floor_depth)
    label, owner = (Canvas(tuple(floor_depth.shape), camera.device, torch.long) for _ in range(2))
    owner.images.fill_(1)
    amodal, appearance = (Canvas((*camera.shape[:2], layers, *size, channels), camera.device) for channels in (1, 3))

    for tiles in draw_tiles(parts, background.lighting, bare, FAINTEST_TRACE):
        rendered = tiles.rendered
        _write_image(image, tiles)
        # Each part's row gets the values of its whole object.
        of_part = part_owner[tiles.scene[:, None], tiles.part]  # (T, M)
        is_same = (of_part[:, :, None] == of_part[:, None]) & tiles.is_used[:, None]
        members = is_same.float()[:, None]
        opacity = 1 - (members @ (1 - rendered.alpha).log()).exp()  # (T, 1, M, P)
        # Where nothing is visible, the faintest trace of an object decides which is the likeliest.
        highest, best = (members @ rendered.weight + 1e-6 * opacity).detach().max(2)
        likeliest = of_part[:, None].gather(2, best) * (highest > 0) + 1  # (T, 1, P)
        is_object = _inside(tiles, rendered.transmittance[:, 0, 0] < 0.5)
        owner.write(tiles.pixel, likeliest, tiles.is_inside)
        label.write(tiles.pixel, likeliest, is_object)
        depth.write(tiles.pixel, _depth(rendered) * background.camera_distance[tiles.scene, None, None], is_object)
        if layers:
            tile, row = (tiles.is_used & ~is_same.tril(-1).any(2)).nonzero().unbind(1)  # each object's first part
            # A pixel moves from its view's image to the image of that view's layer.
            shift = (tiles.view[tile] * (layers - 1) + of_part[tile, row]) * math.prod(size)
            pixel = tiles.pixel[tile] + shift[:, None]
            is_inside = None if tiles.is_inside is None else tiles.is_inside[tile]
            amodal.write(pixel, opacity[tile, :, row], is_inside)
            appearance.write(pixel, _appearance(rendered, members)[tile, 0, row].clamp(0, 1), is_inside)

    return Rendering(
        image=image.images,
        label=label.images[..., 0],
        owner=owner.images[..., 0],
        amodal=amodal.images[..., 0],
        appearance=appearance.images,
        background=bare,
        depth=depth.images[..., 0],
    )


def _write_image(image: Canvas, tiles: DrawnTiles) -> None:
    image.write(tiles.pixel, tiles.rendered.image[:, 0].clamp(0, 1), tiles.is_inside)


def _inside(tiles: DrawnTiles, mask: Bool[Tensor, "T P"]) -> Bool[Tensor, "T P"]:
    return mask if tiles.is_inside is None else mask & tiles.is_inside


def _depth(rendered: RenderedParts) -> Float[Tensor, "T 1 P"]:
    assert rendered.surface_depth is not None
    return (rendered.weight * rendered.surface_depth).sum(2) / (rendered.weight.sum(2) + 1e-9)


def _appearance(rendered: RenderedParts, members: Float[Tensor, "T 1 M M"]) -> Float[Tensor, "T 1 M 3 P"]:
    weight = rendered.alpha + VISIBLE_WEIGHT * rendered.weight + 1e-9
    weighted = (members @ (weight[:, :, :, None] * rendered.colour).flatten(3)).unflatten(3, (3, -1))
    return weighted / ((members @ weight)[:, :, :, None] + 1e-12)
