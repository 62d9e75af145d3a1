"""The sets that MuJoCo renders. They need EGL or OSMesa."""

from ctypes.util import find_library

import numpy as np
import pytest
import torch
from conftest import read_h5

import wholepart
from wholepart.data.generators import recipe, simulated

pytest.importorskip("mujoco")
pytest.importorskip("tyro")
rendered = pytest.mark.skipif(not (find_library("OSMesa") or find_library("EGL")), reason="no EGL or OSMesa")


def check_masks(made):
    """A pixel shows an object exactly if a complete one covers it, and then one of those."""
    covered, label = made["amodal"] > 0, made["label"].astype(int)
    assert np.array_equal(covered.any(2), label > 0)
    assert np.take_along_axis(covered, (label[:, :, None] - 1).clip(0), 2)[:, :, 0][label > 0].all()
    assert np.array_equal(covered.any((1, 3, 4)).sum(1), made["count"])


def misplacement(made, k):
    """In pixels: from the middle of a ball's mask to where the cameras put its centre, if the image has all of it."""
    errors = []
    for scene, view in np.ndindex(made["pose"].shape[:2]):
        mask, (fx, fy, cx, cy) = made["amodal"][scene, view, k] > 0, made["intrinsics"][scene, view]
        if mask.any() and mask.sum() == mask[1:-1, 1:-1].sum():
            x, y, z, _ = np.linalg.inv(made["pose"][scene, view]) @ [*made["position"][scene, k], 1]
            errors.append(np.argwhere(mask).mean(0) + 0.5 - [cy - fy * y / -z, cx + fx * x / -z])
    assert len(errors) > 4
    return np.abs(errors).max()


@rendered
def test_a_tabletop_has_what_was_asked_for_and_true_cameras(command, tmp_path):
    words = "--objects 2,9 --shapes Sphere --textures stripes,dots --cameras free --views 3 --size 128x96 --scenes 6"
    assert command("data", "make", "tabletop", *words.split(), "--out", tmp_path / "set.h5")[0] == 0
    made = read_h5(tmp_path / "set.h5")
    assert (made["amodal"].shape, set(made["count"].tolist())) == ((6, 3, 9, 96, 128), {2, 9})
    assert not np.allclose(made["pose"][0], made["pose"][1])
    check_masks(made)
    assert misplacement(made, 0) < 0.5
    colourful = np.ptp(made["image"], axis=-1) > 0.3 * made["image"].max(-1)
    assert (colourful == (made["label"] > 0)).mean() > 0.98  # the images are of the same scenes, the same way up


@rendered
def test_jaco_is_generated_once_and_follows_its_seed(command, tmp_path, monkeypatch):
    pytest.importorskip("dm_control")
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    monkeypatch.setitem(recipe.SPLITS, "test", 3)
    made = wholepart.read("jaco").arrays(range(3))
    check_masks(made)
    assert misplacement(made, 1) < 0.6
    assert command("data", "make", "jaco", "--scenes", 2, "--out", tmp_path / "two.h5")[0] == 0
    assert np.array_equal(read_h5(tmp_path / "two.h5")["image"], made["image"][:2])
    monkeypatch.delattr(simulated, "simulate")
    assert len(wholepart.read("jaco:test")) == 3


@rendered
def test_the_small_tabletop_has_large_objects_that_hide_each_other(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    monkeypatch.setitem(recipe.SPLITS, "val", 7)
    made = wholepart.read("tabletop-small:val").arrays(range(7))
    assert (made["image"].shape, set(made["count"].tolist())) == ((7, 10, 32, 32, 3), {2, 3})
    assert (made["pose"] == made["pose"][0]).all()
    check_masks(made)
    whole = (made["amodal"] > 0).sum((3, 4))
    visible = (made["label"][:, :, None] == np.arange(1, 4)[:, None, None]).sum((3, 4))
    assert np.median(whole[whole > 0]) > 0.06 * 32**2
    assert 0.15 < (visible < 0.75 * whole).any(2).mean() < 0.75


def test_mistakes_and_a_missing_graphics_library_are_named(refused, tmp_path, monkeypatch):
    words = "data", "make", "tabletop", "--out", tmp_path / "set.h5"
    refused("choose the shapes from cube", *words, "--shapes", "duck")
    refused("between 1 and 32", *words, "--objects", 33)
    refused("jaco has no choice of --objects", "data", "make", "jaco", *words[3:], "--objects", 3)
    monkeypatch.setenv("MUJOCO_GL", "disabled")
    refused("libosmesa6", *words, "--scenes", 1)
    assert not list(tmp_path.iterdir())


@rendered
def test_the_published_networks_bundled_weights_separate_objects(tmp_path):
    simulated.simulate(recipe.Recipe.of("tabletop-small", "test", 32), tmp_path / "test.h5")
    for name in ("welis", "mulmon"):
        model = wholepart.load(f"{name}-paper-tabletop-small")
        assert model.config.networks == "paper"
        report = wholepart.evaluate(model, tmp_path / "test.h5", observe=[0, 3, 6], elbo=False)
        assert report["miou"] > 0.7
        assert report["fg_ari"] > 0.65
