"""3D scenes of solids whose shapes are known exactly."""

from dataclasses import replace

import numpy as np
import torch
import trimesh
from scipy.spatial.transform import Rotation

from wholepart import Cameras, Scene3D
from wholepart.geometry.similarity import similarity, transformed_poses
from wholepart.scene3d.splats import Splats
from wholepart.scene3d.table import Table

SPACING = 0.012


def surfels_of(mesh, owner=0, spacing=SPACING, colour=(0.8, 0.2, 0.2)):
    """Scattered over a mesh at random, which leaves wider gaps than a model does."""
    points, face = trimesh.sample.sample_surface(mesh, round(mesh.area / spacing**2), seed=0)
    normals = torch.tensor(mesh.face_normals[face] * spacing**2).float()
    colours = torch.tensor(colour).expand(len(points), 3)
    return Splats.surfels(torch.tensor(points).float(), normals, spacing, colours, torch.full((len(points),), owner))


def cup(wall):
    """Of radius 0.15 and height 0.3, with its wall and its base `wall` thick."""
    outline = [[0, 0], [0.15, 0], [0.15, 0.3], [0.15 - wall, 0.3], [0.15 - wall, wall], [0, wall]]
    return trimesh.creation.revolve(np.array(outline), sections=48)


def splat_scene(cameras, to_world, spacing=0.015):
    """A box, a ball and a tall box on a grey table."""
    meshes = [
        trimesh.creation.box([0.4, 0.2, 0.2]).apply_translation([0.4, 0, 0.1]),
        trimesh.creation.icosphere(3, 0.15).apply_translation([-0.3, 0.3, 0.15]),
        trimesh.creation.box([0.15, 0.25, 0.4]).apply_translation([-0.2, -0.4, 0.2]),
    ]
    first, second, third = (
        surfels_of(mesh, k, spacing, np.roll([0.8, 0.2, 0.2], k).tolist()) for k, mesh in enumerate(meshes)
    )
    table = Table.plain(torch.full((3,), 0.5))
    return Scene3D(torch.ones(3), torch.zeros(3, 0), None, cameras, first.joined(second).joined(third), table, to_world)


def in_another_world(scene):
    """The same scene, turned, 100 times as large and far away; and that transform."""
    rotation = torch.tensor(Rotation.random(random_state=0).as_matrix())
    change = similarity(rotation, 100.0, torch.tensor([700.0, -300, 50]).double()).to(scene.to_world.device)
    cameras = scene.cameras
    moved = Cameras(transformed_poses(change, cameras.pose.double()), cameras.intrinsics, size=cameras.size)
    return replace(scene, to_world=change @ scene.to_world, cameras=moved), change
