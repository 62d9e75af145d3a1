"""Scenes in another world than the model's give the same answers, in their own world."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import TINY, read_h5, write_h5
from scipy.spatial.transform import Rotation

import wholepart
from wholepart import Views
from wholepart.cameras import viewpoints
from wholepart.geometry.alignment import TrainingWorld, frame_of
from wholepart.geometry.frame import Frame
from wholepart.geometry.look_at import pose_of
from wholepart.geometry.similarity import similarity, transformed_points, transformed_poses
from wholepart.models import MODELS
from wholepart.models.rig import Rig
from wholepart.runs.record import Record
from wholepart.training.common_world import CommonWorld
from wholepart.training.feed import Feed


def world(degrees=(0, 0, 0), scale=1.0, shift=(0, 0, 0)):
    rotation = torch.tensor(Rotation.from_euler("xyz", degrees, degrees=True).as_matrix())
    return similarity(rotation, scale, torch.tensor(shift, dtype=torch.float64))


WORLDS = {
    "y up": world((-90, 0, 0)),
    "millimetres and a lower origin": world(scale=1000.0, shift=(0, 0, 1000)),
    "half a turn, which keeps the ring of cameras": world((0, 0, 180)),
    "any, far from the origin": world((20, 130, 50), 0.01, (583214.37, 4507345.81, 31.2)),
}


def moved(views, to_world):
    """With the viewpoint vectors that a converter would derive there."""
    pose = transformed_poses(to_world, views.cameras.pose.double())
    return Views(views.image, pose, views.cameras.intrinsics, viewpoints(pose, "ring"))


def free_cameras(count, seed):
    """They face one point from one distance."""
    azimuth, elevation = np.random.default_rng(seed).uniform([0, 0.2], [2 * math.pi, 1], (count, 2)).T
    back = np.stack([np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)], 1)
    right = np.stack([-np.sin(azimuth), np.cos(azimuth), 0 * azimuth], 1)
    return torch.from_numpy(pose_of(right, back, 1.6 * back + (0, 0, 0.4)))


@pytest.fixture(scope="module", params=["welis3d-clevr-mv", "welis-clevr-mv"])
def model(request):
    return wholepart.load(request.param)


@pytest.mark.parametrize("name", WORLDS)
def test_a_scene_looks_the_same_from_the_same_cameras(model, clevr, name):
    here = clevr[1]
    there = moved(here, WORLDS[name])
    expected, found = (model.infer(views.select([0, 3, 6])) for views in (here, there))
    assert found.fit.ok
    assert torch.equal(found.cameras.pose, there.cameras.pose[[0, 3, 6]])
    image = found.render(there.cameras.select([1])).image
    torch.testing.assert_close(image, expected.render(here.cameras.select([1])).image, atol=0.02, rtol=0)
    if model.gives_3d:
        means = [transformed_points(scene.to_world, scene.gaussians.mean.double()) for scene in (expected, found)]
        back = transformed_points(WORLDS[name].inverse(), means[1])
        torch.testing.assert_close(back, means[0], atol=0.02, rtol=0)


def test_each_scene_of_a_batch_has_its_own_world(model, clevr):
    scenes = [clevr[0], moved(clevr[0], WORLDS["y up"]), moved(clevr[0], world(scale=3.0))]
    batch = Views.stack([views.select([0, 3]) for views in scenes])
    image = model.infer(batch).render().image
    torch.testing.assert_close(image[1:], image[:1].expand_as(image[1:]), atol=0.02, rtol=0)
    with torch.no_grad():
        torch.testing.assert_close(model.elbo(batch[1]), model.elbo(batch[0]), rtol=1e-3, atol=0)


def test_cameras_that_are_not_observed_place_a_single_view(model, clevr, tmp_path):
    arrays = clevr.arrays([0], ["image", "pose", "intrinsics", "label"], [0, 1, 4])
    to_world = world((-90, 0, 0), 2.0, (5, 6, 7))
    pose = transformed_poses(to_world[None], torch.from_numpy(arrays["pose"]).double()).numpy()
    files = write_h5(tmp_path / "here.h5", arrays), write_h5(tmp_path / "there.h5", arrays | {"pose": pose})
    expected, found = (wholepart.evaluate(model, file, observe=[0], elbo=False) for file in files)
    assert found.means == pytest.approx(expected.means, abs=2e-3)
    wholepart.predict(model, files[1], tmp_path / "out.h5", observe=[0], posterior_samples=0)
    np.testing.assert_allclose(read_h5(tmp_path / "out.h5")["pose"], pose, atol=1e-4)


def test_edits_and_saved_scenes_stay_in_the_users_world(clevr, tmp_path):
    scene = wholepart.load("welis3d-clevr-mv").infer(moved(clevr[0], world((-90, 0, 0), 100.0)).select([0, 3, 6]))
    scene.move(0, (0, 50, 0)).save(tmp_path / "scene.safetensors")
    lifted = wholepart.load_scene(tmp_path / "scene.safetensors")
    torch.testing.assert_close(lifted.up, torch.tensor([0.0, 1, 0]), atol=1e-3, rtol=0)
    torch.testing.assert_close(lifted.position[0] - scene.position[0], torch.tensor([0.0, 50, 0]), atol=0.01, rtol=0)
    assert lifted.fit.error == scene.fit.error


def test_new_cameras_in_the_models_own_world_stay_where_they_are(clevr):
    """Nearer cameras look just like those of a world with larger units. The pictures tell the two apart."""
    model = wholepart.load("welis3d-clevr-mv")
    scene = model.infer(clevr[1])
    cameras = moved(clevr[1], world((0, 0, 10), 0.9)).cameras.select([0, 3, 6])
    found = model.infer(Views(scene.render(cameras).image, cameras.pose, cameras.intrinsics))
    assert torch.equal(found.to_world, scene.to_world)


def test_mulmon_is_given_the_viewpoints_of_its_own_world(clevr):
    views = clevr[0].select([0, 3, 6])
    config = replace(MODELS["mulmon"].preset("fast"), resolution=16, iterations=1)
    model = MODELS["mulmon"].model_class(config)(config, Rig.of(clevr[:1].cameras, clevr[:1].cameras))
    there = moved(Views(**views.fields()), world((-90, 0, 0), 2.0))
    cameras = model.infer(there).in_training_world().cameras
    # Untrained, it cannot tell which place on the ring is which.
    assert model.rig.world.knows(cameras.pose).all()
    torch.testing.assert_close(cameras.viewpoint, viewpoints(cameras.pose, "ring"))


def test_scenes_in_a_world_each_are_trained_on_as_if_in_one(arrays, tmp_path, monkeypatch):
    monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)
    scenes = list(Views(arrays["image"], arrays["pose"], arrays["intrinsics"]))
    worlds = [world(), *(world((50 * i, 70 * i, 0), 3.0**i, (100 * i, 0, -7)) for i in range(1, 6))]
    apart = [moved(views, to_world) for views, to_world in zip(scenes, worlds, strict=True)]
    with pytest.warns(wholepart.DataWarning, match="do not share one world"):
        found = wholepart.train("welis3d", apart, tmp_path, steps=1, **TINY)
    expected = Rig.of(*[Views.stack(scenes).cameras] * 2)
    torch.testing.assert_close(found.frame.transform, expected.world.frame.transform, atol=0.02, rtol=0)

    feed = Feed(apart, 16)
    feed.world = CommonWorld.stored(Record.read(tmp_path).data["world"])
    torch.testing.assert_close(feed.first(6).cameras.pose.float(), torch.tensor(arrays["pose"]), atol=1e-4, rtol=0)


def test_welis_is_fine_tuned_in_the_world_of_its_weights(clevr, tmp_path, monkeypatch):
    monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)
    scenes = [moved(clevr[i].select([0, 3, 6]), WORLDS["y up"]) for i in range(2)]
    tuned = wholepart.train("welis", scenes, tmp_path, init="welis-clevr-mv", steps=1, lr=1e-8, batch=1, quiet=True)
    torch.testing.assert_close(tuned.rig.cameras().viewpoint, clevr[0].cameras.viewpoint[[0, 3, 6]], atol=1e-4, rtol=0)
    assert tuned.infer(scenes[0]).fit.error < 0.3


@pytest.mark.parametrize("seed", range(5))
def test_free_cameras_give_back_the_world_up_to_a_turn(seed):
    known = TrainingWorld(Frame.of(free_cameras(200, 99), torch.ones(1, 4), (2, 2)), free_cameras(10, 98))
    pose = free_cameras(4, seed)
    assert not known.is_far_from(frame_of(pose))
    there = transformed_poses(world(np.random.default_rng(seed).uniform(0, 360, 3), 70.0, (9, -400, 3)), pose)
    assert known.is_far_from(frame_of(there))
    assert not len(known.rig_matches(there))
    eyes = torch.stack([transformed_points(one, there[:, :3, 3]) for one in known.frame_matches(frame_of(there))])
    # The turns are 10 degrees apart, so the nearest one misses by at most 5.
    assert (eyes - pose[:, :3, 3]).norm(dim=2).amax(1).min() < 1.6 * math.radians(5.5)
