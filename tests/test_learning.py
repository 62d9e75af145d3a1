"""Each ``fast`` preset of a published model learns objects, from images alone, in seconds.

These presets start from good guesses: proposals, colours read from the image, and round shapes. So each bound lies well
above what the same run reaches when the objects' stage has a learning rate of 1e-8. Seeds 0 to 3 all meet the bounds.
"""

import colorsys

import numpy as np
import pytest
from conftest import write_h5

import wholepart

pytestmark = pytest.mark.unchecked_shapes

SIDE = 24
AZIMUTHS = np.arange(6) * np.pi / 3


@pytest.fixture(autouse=True)
def _short_run(monkeypatch):
    """The priors and penalties come into force early, so that these runs learn to count too."""
    monkeypatch.setattr("wholepart.models.layered.fast.RAMP_STEPS", 50)
    monkeypatch.setattr("wholepart.models.slots.training.RAMP_STEPS", 50)
    monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)


def pillars(path, scenes, seed):
    """One or two upright pillars of different hues on grey, seen by an orthographic camera that circles above them."""
    rng = np.random.default_rng(seed)
    rows, columns = (np.mgrid[:SIDE, :SIDE] + 0.5) * 2 / SIDE - 1
    image = np.full((scenes, len(AZIMUTHS), SIDE, SIDE, 3), 110, np.uint8)
    label = np.zeros(image.shape[:-1], np.uint8)
    count = rng.integers(1, 3, scenes)
    for scene in range(scenes):
        hues = rng.permutation(6) / 6
        bearings = rng.uniform(0, 2 * np.pi) + np.pi * np.arange(count[scene]) + rng.uniform(-0.5, 0.5, count[scene])
        distances = rng.uniform(0.35, 0.65, count[scene])
        for view, azimuth in enumerate(AZIMUTHS):
            across, towards = distances * np.cos(bearings - azimuth), distances * np.sin(bearings - azimuth)
            for k in towards.argsort():
                is_inside = (abs(columns - across[k]) < 0.17) & (abs(rows - 0.7 * towards[k]) < 0.4)
                image[scene, view, is_inside] = 255 * np.array(colorsys.hsv_to_rgb(hues[k], 0.9, 0.9))
                label[scene, view, is_inside] = k + 1
    viewpoint = np.tile(np.stack([np.cos(AZIMUTHS), np.sin(AZIMUTHS)], 1), (scenes, 1, 1)).astype(np.float32)
    return write_h5(path, {"image": image, "label": label, "count": count.astype(np.uint8), "viewpoint": viewpoint})


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("welis", {"steps": 360, "max_observed": 3, "global_latent": 524, "flows": 2, "prior_share": 0.05}),
        ("mulmon", {"steps": 300, "max_observed": 2}),
    ],
)
def test_a_model_of_several_views_learns_to_segment_novel_views(name, settings, tmp_path):
    small = {"resolution": SIDE, "slots": 4, "batch": 4, "iterations": 2, "queries": 1, "pixels": 64, "lr": 5e-3}
    training = pillars(tmp_path / "train.h5", 64, seed=0)
    model = wholepart.train(name, training, tmp_path / "run", quiet=True, **small, **settings)
    report = wholepart.evaluate(model, pillars(tmp_path / "test.h5", 32, seed=1), observe=[0, 2], elbo=False)
    assert report["object_iou"] > 0.77  # 0.48 without learning
    assert report["rmse"] < 0.095  # 0.16
    assert report["count"] > 0.9  # 0.16


def trained_on_shapes(name, folder, **settings):
    training = wholepart.read("rgb1-shapes:train").subset(range(200))
    return wholepart.train(name, training, folder, batch=8, slots=3, quiet=True, **settings)


def scores_on_shapes(model):
    return wholepart.evaluate(model, wholepart.read("rgb1-shapes:test").subset(range(64)), elbo=False)


def test_gmioo_learns_complete_shapes_and_to_count(tmp_path):
    model = trained_on_shapes("gmioo", tmp_path, steps=130, collages=8, lr=5e-3)
    report = scores_on_shapes(model.adjust(sharpen=False))  # Sharpening would copy the shapes from the image.
    assert report["amodal_iou"] > 0.7  # 0.28 without learning
    assert report["count"] > 0.55  # 0.45


def test_air_learns_complete_shapes(tmp_path):
    report = scores_on_shapes(trained_on_shapes("air", tmp_path, steps=220, lr=5e-3))
    assert report["amodal_iou"] > 0.76  # 0.47 without learning
    assert report["rmse"] < 0.21  # 0.36


def test_nem_learns_to_segment(tmp_path):
    report = scores_on_shapes(trained_on_shapes("nem", tmp_path, steps=120, iterations=3, lr=1e-2))
    assert report["object_iou"] > 0.56  # 0.03 without learning
    assert report["rmse"] < 0.28  # 0.5
