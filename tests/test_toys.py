"""The toys' geometry against independent answers: closed forms, trimesh, and their own pictures."""

import pickle

import numpy as np
import pytest
import torch
import trimesh
from conftest import read_h5

import wholepart
from wholepart import InputError
from wholepart.data.generators.toy_set import ToyRecipe, ToySet
from wholepart.data.generators.toys.materials import plain
from wholepart.data.generators.toys.solids import box, cylinder, ellipsoid
from wholepart.data.generators.toys.things import KINDS

pytest.importorskip("embreex")


def scene_of(seed, count, size=(48, 64)):
    recipe = ToyRecipe("test", 1, seed, views=3, size=size, objects=[count])
    return recipe.scene(recipe.generator(0))


def as_mesh(solid):
    return trimesh.Trimesh(**trimesh.triangles.to_kwargs(1000 * solid.corners.astype(float)))


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.make.__name__)
def test_every_kind_is_made_of_closed_solids_that_face_outward(kind):
    for solid in (solid for seed in range(3) for solid in kind.make(np.random.default_rng(seed))):
        mesh = as_mesh(solid)
        assert mesh.is_watertight
        assert mesh.volume > 0


def test_solids_have_the_volumes_of_their_shapes():
    material = plain(np.random.default_rng(0))
    volumes = [
        as_mesh(solid).volume / 1e9
        for solid in (box((1, 2, 3), material), cylinder(2, 3, material), ellipsoid((2, 4, 6), material))
    ]
    assert volumes == pytest.approx([6, 3 * np.pi, 8 * np.pi], rel=0.03)


@pytest.mark.parametrize(("seed", "count"), [(0, 0), (1, 1), (2, 6), (3, 9), (4, 25)])
def test_toys_stand_on_the_table_or_on_each_other_and_never_intersect(seed, count):
    scene = scene_of(seed, count)
    assert len(scene.boxes) == count
    assert (scene.boxes[:, 0, 2] > -1e-5).all()
    assert scene.is_over_table(scene.boxes.mean(1)[:, :2]).all()
    points, label = scene.surface()
    distance, nearest = scene.nearest_object(points[::7], 0.01)
    assert (distance < 1e-4).all()
    assert (nearest != label[::7]).sum() <= 0.003 * len(nearest)


def test_distances_agree_with_brute_force():
    scene, rng = scene_of(5, 2), np.random.default_rng(0)
    points = (scene.surface()[0][::150] + rng.normal(0, 0.006, 3) * rng.normal(size=(1, 1))).astype(np.float32)
    corners = np.concatenate([solid.corners for toy in scene.toys for solid in toy.solids]).astype(float)
    exact = [
        np.linalg.norm(
            trimesh.triangles.closest_point(corners, np.tile(point, (len(corners), 1))) - point, axis=1
        ).min()
        for point in points
    ]
    distance, _ = scene.nearest_object(points, 0.05)
    outside = distance > 0
    assert 0.2 < outside.mean() < 0.95
    np.testing.assert_allclose(distance[outside], np.array(exact)[outside], atol=0.0015)


def test_labels_depth_and_cameras_describe_one_geometry():
    scene = scene_of(6, 5)
    scene.sensor = type(scene.sensor)(**vars(scene.sensor) | {"aim_error": 0})
    photographs = scene.photograph(scene.cameras, np.random.default_rng(0))
    is_object = photographs.label > 0
    distance, label = scene.nearest_object(scene.cameras.unproject(photographs.depth)[is_object].numpy(), 0.01)
    assert is_object.sum() > 100
    assert np.quantile(distance, 0.99) < 0.0015
    assert (label == photographs.label[is_object].numpy()).mean() > 0.98
    amodal = torch.from_numpy(scene.amodal_masks(scene.cameras))
    assert amodal.gather(1, (photographs.label[:, None] - 1).clamp(min=0))[:, 0][is_object].all()
    known = is_object & (photographs.sensed_depth > 0)
    assert (photographs.sensed_depth - photographs.depth)[known].abs().median() < 0.02


def test_a_scene_follows_from_its_split_seed_and_number_alone():
    few, many = (ToySet(ToyRecipe("test", scenes, views=2, size=(24, 32))) for scenes in (2, 5))
    many.arrays([4])
    assert torch.equal(few[1].image, pickle.loads(pickle.dumps(many))[1].image)
    assert not torch.equal(few[1].image, ToySet(ToyRecipe("train", 2, views=2, size=(24, 32)))[1].image)


def test_the_named_set_and_the_command_give_the_same_scenes(command, refused, tmp_path):
    named = wholepart.read("toys")
    assert (len(named), named.num_views, named.size, named.metres_per_unit) == (200, 10, (192, 256), 1)
    assert command("data", "make", "toys", "--scenes", 2, "--size", "32x24", "--out", tmp_path / "a.h5")[0] == 0
    made = read_h5(tmp_path / "a.h5")
    assert made.keys() == {"image", "pose", "intrinsics", "depth", "label", "amodal", "count", "position"}
    np.testing.assert_array_equal(made["pose"], named.arrays([0, 1], ["pose"])["pose"])
    np.testing.assert_array_equal(np.isfinite(made["position"][..., 0]).sum(1), made["count"])
    refused("between 0 and 25", "data", "make", "toys", "--objects", 26, "--out", tmp_path / "b.h5")
    refused("no choice of --shapes", "data", "make", "toys", "--shapes", "cube", "--out", tmp_path / "b.h5")
    with pytest.raises(InputError, match="scenes must lie"):
        ToyRecipe("test", 0)
