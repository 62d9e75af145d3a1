"""From a located capture to its scene: objects, their surfaces, refinement, colours, and the table behind them."""

from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import interpolate, pad

from wholepart.cameras import Cameras
from wholepart.geometry.similarity import inverted, similarity
from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.colouring import Drawing, coloured
from wholepart.models.tabletop3d.fit import measure_fit
from wholepart.models.tabletop3d.grid import Grid, widened
from wholepart.models.tabletop3d.grouping import group
from wholepart.models.tabletop3d.lens_check import has_wrong_lens
from wholepart.models.tabletop3d.locating import Look
from wholepart.models.tabletop3d.networks import Networks
from wholepart.models.tabletop3d.refinement import Evidence, refined
from wholepart.models.tabletop3d.surfaces import extract
from wholepart.models.tabletop3d.table_fitting import backdrops, fitted_table, table_texture
from wholepart.scene3d.scene import Scene3D

PIXELS_PER_SURFEL = 1.4  # Photos that have more are shrunk for refinement.
REFINED_VIEWS = 10
COLOUR_ROUNDS = 3
SMALL_PHOTOS, TEXTURE_SIDES = 400, (384, 768)  # The table's texture has the first side for photos up to that size.
NOISE_SPACING, NOISE_SCALE = 4, 2.0  # voxels and logits, of the noise that makes a sample of the occupancy


def reconstruct(
    networks: Networks,
    capture: Capture,
    look: Look,
    to_world: Float[Tensor, "4 4"],
    cameras: Cameras,
    iterations: int,
    *,
    draw: bool,
) -> Scene3D:
    """`to_world` leads from the frame of the normalised `capture` to that of the user's `cameras`, in float64.

    With `draw`, the surfaces are a sample from the occupancy and not its median.
    """
    placement, features, volume = look.placement, look.features, look.volume
    objects = group(networks.grouping, volume, placement.holds)

    is_lens_wrong = capture.depth is None and not draw and has_wrong_lens(capture, look)

    # From here on, all is in the grid's frame.
    capture = capture.transformed(placement.to_grid)
    noise = _smooth_noise(placement.grid, capture.image.device) if draw else None
    surfaces = extract(volume, objects, partial(networks.surface, features, volume), capture.pixel_size, noise)
    capture = capture.shrunk(capture.pixel_size / surfaces.spacing * PIXELS_PER_SURFEL)
    splats = surfaces.splats()
    drawing = Drawing.of(splats, capture.cameras)

    to_canonical = similarity(torch.eye(3).to(splats.mean), 2 / max(placement.grid.shape[:2]), splats.mean.new_zeros(3))
    canonical = capture.transformed(to_canonical)
    foreground, is_judged = look.foreground(capture)
    usable = torch.ones_like(foreground) if capture.usable is None else capture.usable[:, None].float()
    clear = usable * (1 - widened(widened((drawing.cover() > 0.05).float(), 2), 2))
    side = TEXTURE_SIDES[max(cameras.size or capture.cameras.size) > SMALL_PHOTOS]
    texture, is_flat = table_texture(canonical, clear, side)

    if len(splats.mean):
        evidence = Evidence(capture, backdrops(canonical, texture, clear), usable, foreground, is_judged)
        if iterations:
            splats = refined(surfaces, evidence.first(REFINED_VIEWS), iterations, drawing).splats()
            drawing = Drawing.of(splats, capture.cameras)
        splats = coloured(splats, drawing, capture.image, evidence.backdrop, usable, COLOUR_ROUNDS if iterations else 1)
    fit = measure_fit(drawing.cover(), foreground, is_judged * usable, look, capture, is_lens_wrong=is_lens_wrong)

    splats = splats.transformed(splats.owner >= 0, to_canonical)
    # An object whose surface vanished at the finer resolution is absent. A scene keeps one row even if it is empty.
    presence = objects.presence * (splats.owner.bincount(minlength=len(objects.presence)) > 0)
    spare = int(not len(presence))
    return Scene3D(
        presence=pad(presence, (0, spare)),
        latent=pad(objects.latent, (0, 0, 0, spare)),
        global_latent=None,
        cameras=cameras,
        gaussians=splats,
        background=fitted_table(texture, is_flat, splats.mean),
        to_world=to_world @ (placement.from_grid @ inverted(to_canonical)).double(),
        fit=fit,
    )


def _smooth_noise(grid: Grid, device: torch.device) -> Float[Tensor, "X Y Z"]:
    coarse = torch.randn(1, 1, *(side // NOISE_SPACING for side in grid.shape), device=device)
    return NOISE_SCALE * interpolate(coarse, grid.shape, mode="trilinear")[0, 0]
