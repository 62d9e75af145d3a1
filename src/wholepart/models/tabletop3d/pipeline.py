"""Inference, from a capture to its scene: the plane, the region, the networks, the surfaces, and their refinement."""

from functools import partial

import torch
from torch.nn.functional import max_pool2d

from wholepart.cameras import Cameras
from wholepart.errors import InputError
from wholepart.geometry.similarity import similarity
from wholepart.models.tabletop3d.capture import Capture
from wholepart.models.tabletop3d.colouring import Drawing, coloured
from wholepart.models.tabletop3d.grouping import group
from wholepart.models.tabletop3d.image_network import ViewFeatures
from wholepart.models.tabletop3d.networks import Networks
from wholepart.models.tabletop3d.normalisation import normalised
from wholepart.models.tabletop3d.region import Placement, close_placement, corrected_plane, survey_placement
from wholepart.models.tabletop3d.resampling import canonical_views, same_rays
from wholepart.models.tabletop3d.support import CONVINCING, NO_SUPPORT, PlaneSearch, plane_in_depth
from wholepart.models.tabletop3d.surfaces import extract
from wholepart.models.tabletop3d.table_fitting import backdrops, fitted_table, table_texture
from wholepart.models.tabletop3d.volume_network import Volume
from wholepart.scene3d.scene import Scene3D

SURVEY_VIEWS, NETWORK_VIEWS = 6, 10
ROUNDS = 4
INFO = {}


def look(networks: Networks, capture: Capture, placement: Placement) -> tuple[ViewFeatures, Volume]:
    features = networks.image(canonical_views(capture.transformed(placement.to_grid), placement.outline))
    return features, networks.volume([features], placement.grid)[0]


def survey(networks, capture, plane):
    placement = survey_placement(capture, plane)
    if placement is None:
        raise InputError(NO_SUPPORT.format("the cameras share no view of the likeliest plane"))
    return placement, look(networks, capture[:SURVEY_VIEWS], placement)[1]


def locate(networks, capture):
    if capture.depth is not None:
        plane = plane_in_depth(capture)
        return plane, *survey(networks, capture, plane)
    search = PlaneSearch(capture)
    plane, score = search.near_level()
    INFO["s0"] = score
    if score < CONVINCING:
        plane, score = max((plane, score), search.anywhere(), key=lambda p: p[1])
    INFO["s1"] = score
    INFO["p1"] = plane
    placement, volume = survey(networks, capture, plane)
    INFO["doubt"] = corrected_plane(volume, placement)[1]
    return plane, placement, volume


def infer(networks, capture: Capture, cameras: Cameras, iterations: int, given=None) -> Scene3D:
    capture, to_world = normalised(capture)
    INFO["to_world"] = to_world
    plane, surveyed, volume = locate(networks, capture)
    INFO["plane"] = plane
    placement = close_placement(volume, surveyed, plane, capture.pixel_size) or surveyed
    INFO["grids"] = (
        surveyed.grid.shape,
        placement.grid.shape,
        float(placement.from_grid[:3, 0].norm()) / capture.pixel_size,
    )
    features, volume = look(networks, capture[:NETWORK_VIEWS], placement)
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
    return Scene3D(presence, presence[:, None], None, cameras, splats, table, to_world)
