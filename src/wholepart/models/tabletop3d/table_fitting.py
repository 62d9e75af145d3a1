"""Paints the table from the photos, finds the lamp that casts its shadows, and takes those out again."""

import math
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import grid_sample, max_pool2d, pad

from wholepart.images import blurred, inpainted, resize
from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.table_filling import filled
from wholepart.rendering.plane_textures import texel_places
from wholepart.rendering.shadows import cast, shadow_maps
from wholepart.scene3d.table import KNEE, SHADOW_SIDE, Table, contracted, plane_hits

CHUNK_SAMPLES = 1 << 17
DISAGREEMENT = 0.1  # between views, in colour, past which they do not show a flat table there
LAMP_SIDE = 64  # of the maps on which lamps are tried
LAMP_POINTS = 3000
STEEPEST_SLANT = 2.4
SOFTNESSES = (0.5, 1.2, 2.5, 5.0)


def table_texture(capture: Capture, clear: Float[Tensor, "V 1 H W"], side: int) -> tuple[Tensor, Tensor]:
    """The colours (3, T, T) of the plane z = 0, and how surely (1, T, T) each was seen on a flat table.

    `clear` is 1 where a pixel shows no object. Where views disagree, as they do beyond the table, it is blurred.
    """
    places = pad(texel_places(side, KNEE, clear.device).view(-1, 2), (0, 1))
    maps = torch.cat([capture.image, clear], 1)
    chunks = []
    for points in places.split(max(1, CHUNK_SAMPLES // len(capture))):
        projection = capture.cameras.project(points)
        colour, weight = projection.sample(maps).split([3, 1], 1)
        weight = weight * projection.in_view[:, None]
        total = weight.sum(0)
        mean = (weight * colour).sum(0) / (total + 1e-6)
        distance = (colour - mean).square().sum(1, keepdim=True) / DISAGREEMENT**2
        trust = weight / (1 + distance)
        robust = (trust * colour).sum(0) / (trust.sum(0) + 1e-6)
        chunks.append(torch.cat([robust, total.clamp(max=1), trust.sum(0) / (total + 1e-6)]))
    colour, seen, agreement = torch.cat(chunks, 1).view(1, 5, side, side).split([3, 1, 1], 1)
    agreement = resize(blurred(resize(agreement + 1 - seen, (side // 4, side // 4)), 2.0), (side, side))
    flat = seen * (4 * agreement - 1.8).clamp(0, 1)
    weight = flat + 0.004 * seen
    return inpainted(colour * weight, weight)[0], flat[0]


def backdrops(
    capture: Capture, texture: Float[Tensor, "3 T T"], clear: Float[Tensor, "V 1 H W"]
) -> Float[Tensor, "V 3 H W"]:
    """What each view would show without the objects: the table, and what the view adds to it near by."""
    places = contracted(plane_hits(capture.cameras)[0])
    table = grid_sample(texture.expand(len(capture), -1, -1, -1), places, padding_mode="border", align_corners=False)
    return table + inpainted((capture.image - table) * clear, clear)


def fitted_table(texture: Float[Tensor, "3 T T"], flat: Float[Tensor, "1 T T"], points: Float[Tensor, "P 3"]) -> Table:
    """The table under objects whose surfaces hold `points`."""
    table = replace(Table.plain(texture[:, 0, 0]), texture=texture, bare_texture=texture, photographed_texture=texture)
    if not len(points):
        return table
    small = SHADOW_SIDE, SHADOW_SIDE
    weight = resize(flat, small)
    log_colour = (resize(texture, small).clamp(min=0) + 0.02).log()
    slant = _lamp_slant(log_colour.mean(0), weight[0], points[:: max(1, len(points) // LAMP_POINTS)])

    # The shadows' strengths follow by least squares, once the table's own slow changes are taken out of both sides.
    sharp = shadow_maps(points, slant, 0.0, contracted, SHADOW_SIDE)
    darkening = -_detail(log_colour, weight).flatten(1)
    fits = []
    for softness in SOFTNESSES:
        shadows = torch.stack([blurred(sharp[0], softness), sharp[1]])
        design = _detail(shadows, weight).flatten(1)
        weighted = design * weight.flatten()
        normal = weighted @ design.T + torch.eye(2, device=points.device)
        strength = torch.linalg.solve(normal, weighted @ darkening.T).T.clamp(0, 2)
        error = float(((darkening - strength @ design).square() * weight.flatten()).sum())
        fits.append((error, softness, shadows, strength))
    _, softness, shadows, strength = min(fits, key=lambda fit: fit[0])
    table = replace(
        table, photographed_shadows=shadows, lamp=pad(slant, (0, 1), value=softness), shadow_strength=strength
    )

    # A fitted shadow never matches the real one's edge, so the table under it is painted in from its surroundings.
    darkness = torch.tensordot(strength.mean(0), shadows, 1)[None]
    doubt = (darkness / 0.06 - 0.3).clamp(0, 1).maximum((shadows[1:] / 0.3 - 0.5).clamp(0, 1))
    doubt = resize(blurred(max_pool2d(doubt, 5, 1, 2), 1.0), (texture.shape[1], texture.shape[2]))
    shading = table.shading(shadows)
    hole = (1.2 * doubt).clamp(max=1)
    bare = filled(texture / shading, (1 - hole) * (flat + 0.01).clamp(max=1), hole)
    # What no view saw, behind and under the objects, gets the fitted shadow.
    photographed = texture.lerp(bare * shading, doubt * (1 - flat))
    return replace(table, texture=photographed, bare_texture=bare, photographed_texture=photographed)


def _detail(maps: Float[Tensor, "C t t"], weight: Float[Tensor, "1 t t"]) -> Float[Tensor, "C t t"]:
    width = maps.shape[-1] / 10
    return maps - blurred(maps * weight, width) / (blurred(weight, width) + 1e-6)


def _lamp_slant(
    brightness: Float[Tensor, "t t"], weight: Float[Tensor, "t t"], points: Float[Tensor, "P 3"]
) -> Float[Tensor, " 2"]:
    """The slant of the lamp whose shadows correlate best with the table's darkness, on ever finer grids of slants."""
    weight = resize(weight[None], (LAMP_SIDE, LAMP_SIDE))
    darkness = -(_detail(resize(brightness[None], (LAMP_SIDE, LAMP_SIDE)), weight) * weight).flatten()
    best, reach = points.new_zeros(2), STEEPEST_SLANT
    for count in (9, 5, 5):
        line = torch.linspace(-reach, reach, count, device=points.device)
        slants = best + torch.cartesian_prod(line, line)
        shadows = cast(points, slants, contracted, LAMP_SIDE).flatten(1)
        area = shadows @ weight.flatten()
        best = slants[(shadows @ darkness / (area + 0.005 * math.prod(weight.shape)).sqrt()).argmax()]
        reach = 1.5 * reach / (count - 1)
    return best
