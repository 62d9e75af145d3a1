"""Inference, from a capture to its scene: the plane, the region, the networks, the surfaces, and their refinement."""

from functools import partial

import torch
from torch.nn.functional import max_pool2d

from wholepart.geometry.similarity import similarity
from wholepart.models.tabletop3d.colouring import Drawing, coloured
from wholepart.models.tabletop3d.grouping import group
from wholepart.models.tabletop3d.resampling import same_rays
from wholepart.models.tabletop3d.surfaces import extract
from wholepart.models.tabletop3d.table_fitting import backdrops, fitted_table, table_texture
from wholepart.scene3d.scene import Scene3D

SURVEY_VIEWS, NETWORK_VIEWS = 6, 10
ROUNDS = 4
from wholepart.models.tabletop3d.locating import INFO


def reconstruct(networks, capture, placement, to_world, cameras, iterations, *, draw):
    INFO["grids"] = placement.grid.shape, float(placement.from_grid[:3, 0].norm()) / capture.pixel_size
    features, volume = networks.look(capture[:NETWORK_VIEWS], placement)
    objects = group(networks.grouping, volume)
    capture = capture.transformed(placement.to_grid)
    subdivisions = 3 if capture.pixel_size < 0.2 else 2
    surfaces = extract(volume, objects, partial(networks.surface, features, volume), subdivisions)
    capture = capture.shrunk(capture.pixel_size * subdivisions * 1.4)
    splats = surfaces.splats()
    drawing = Drawing.of(splats, capture.cameras)
    clear = 1 - max_pool2d((drawing.cover() > 0.05).float(), 5, 1, 2)
    unit = max(placement.grid.shape[:2]) / 2
    to_canonical = similarity(torch.eye(3), 1 / unit, torch.zeros(3))
    canonical = capture.transformed(to_canonical)
    texture, flat = table_texture(canonical, clear, 384)
    backdrop = backdrops(canonical, texture, clear)
    n = len(features.views.cameras)
    back = same_rays(features.views.cameras, capture.cameras[:n])
    fg = (back.sample(features.foreground_logit)[:, 0]).view(n, *capture.cameras.size)
    INFO["state"] = capture, surfaces, backdrop, fg, back.in_view.view(fg.shape), features, volume
    if iterations and len(splats.mean):
        from wholepart.models.tabletop3d.refinement import refined

        surfaces = refined(surfaces, capture, backdrop, fg, back.in_view.view(fg.shape), iterations)
        splats = surfaces.splats()
        drawing = Drawing.of(splats, capture.cameras)
    if len(splats.mean):
        splats = coloured(splats, drawing, capture.image, backdrop, torch.ones_like(clear), ROUNDS)
    splats = splats.transformed(splats.owner >= 0, to_canonical)
    table = fitted_table(texture, flat, splats.mean)
    presence = torch.cat([objects.presence, torch.zeros(int(not len(objects.presence)))])
    to_world = to_world @ (placement.from_grid @ to_canonical.inverse()).double()
    return Scene3D(presence, torch.zeros(len(presence), 1), None, cameras, splats, table, to_world)
