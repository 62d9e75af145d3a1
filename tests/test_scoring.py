"""What is scored, from whatever it is given as, and at any size."""

import json
import shutil
import tracemalloc

import numpy as np
import pytest
import torch
from conftest import DEVICE, TINY, read_h5, write_h5
from PIL import Image
from test_metrics import random_scenes

import wholepart
from wholepart import DataWarning, InputError, Views
from wholepart.data.bands import in_bands

FLAT, SOLID = "gmioo-rgb3-shapes", "welis3d-clevr-mv"
CLOSE = 1e-5 if DEVICE == "cpu" else 1e-2


@pytest.fixture
def pair():
    rng = np.random.default_rng(0)
    return random_scenes(rng, 4), random_scenes(rng, 3)


@pytest.fixture(scope="module")
def solid():
    return wholepart.load(SOLID, DEVICE)


@pytest.mark.parametrize("kind", [bool, np.uint8, np.int64, np.float32])
@pytest.mark.parametrize("as_file", [False, True])
def test_masks_of_0_and_1_score_as_those_of_0_and_255(pair, tmp_path, kind, as_file):
    sides = [side | {"amodal": (side["amodal"] > 127).astype(kind)} for side in pair]
    expected = wholepart.score(*(side | {"amodal": np.uint8(255) * (side["amodal"] > 127)} for side in pair))
    given = [write_h5(tmp_path / f"{i}.h5", side) for i, side in enumerate(sides)] if as_file else sides
    assert wholepart.score(*given).means == expected.means
    assert 0 < expected["amodal_iou"] < 1


def test_faint_masks_of_one_scene_stay_faint(pair):
    pair[0]["amodal"][0] = 1
    assert wholepart.read(pair[0]).arrays([0])["amodal"].max() == 1


@pytest.mark.parametrize(
    ("name", "value"), [("presence", np.nan), ("presence", -0.5), ("presence", 3), ("amodal", -2.0), ("label", -1)]
)
def test_impossible_values_are_refused(pair, name, value):
    found, true = pair
    with pytest.raises(InputError, match=f"'{name}'"):
        wholepart.score(found | {name: np.full(found[name].shape if name in found else (5, 4), value)}, true)


def test_presence_may_be_boolean_and_an_infinite_depth_is_unknown(pair):
    found, true = pair
    is_present = np.arange(4) < true["count"][:, None]
    depth = np.full(true["label"].shape, 2.0)
    report = wholepart.score(found | {"presence": is_present, "depth": np.inf * depth}, true | {"depth": depth})
    assert (report["sampled_count"], report["depth_error"]) == (1, 2)


def test_the_padding_of_a_prediction_is_not_scored(pair):
    true = pair[1]
    valid = np.tile([True, False, True], (5, 1))
    found = true | {"valid": valid, "image": true["image"] * valid[..., None, None, None]}
    report = wholepart.score(found, true)
    assert (report["rmse"], report.views) == (0, [0, 2])
    with pytest.raises(InputError, match="only padding for view 1"):
        wholepart.score(found, true, views=[0, 1])


def test_ignored_pixels_are_not_scored(pair):
    sides = [{name: side[name] for name in ("image", "label", "amodal")} for side in pair]
    sides = [side | {"depth": 1 + side["image"][..., 0].astype(np.float32)} for side in sides]
    ignore = np.broadcast_to(np.arange(12)[:, None] >= 8, (5, 3, 12, 12))
    cropped = [{name: a[:, :, :8] if name == "image" else a[..., :8, :] for name, a in side.items()} for side in sides]
    assert wholepart.score(sides[0], sides[1] | {"ignore": ignore}).means == wholepart.score(*cropped).means


def test_labels_alone_get_the_scores_of_labels(pair, tmp_path):
    found, true = pair
    whole = wholepart.score(found, true)
    np.save(tmp_path / "a.npy", found["label"])
    np.savez(tmp_path / "a.npz", label=found["label"])
    write_h5(tmp_path / "a.h5", {"label": found["label"]})
    for given in (found["label"], torch.from_numpy(found["label"]).long(), *tmp_path.iterdir()):
        for truth in (true, true["label"]):
            assert wholepart.score(given, truth).means == {n: whole[n] for n in ("miou", "object_iou", "fg_ari")}
    with pytest.raises(InputError, match=r"expected \(S, V, H, W\)"):
        wholepart.score(found["label"][:, 0], true)
    with pytest.raises(InputError, match="share no images"):
        wholepart.score(found["label"], {"image": true["image"]})


def test_evaluate_takes_what_train_takes_and_score_takes_a_rendering(solid, clevr):
    two = clevr.subset([4, 7])
    expected = wholepart.evaluate(solid, two, observe=[0, 3], views=[1, 2], elbo=False)

    def means(data):
        return wholepart.evaluate(solid, data, observe=[0, 3], views=[1, 2], elbo=False).means

    assert means(torch.utils.data.Subset(clevr, [4, 7])) == pytest.approx(expected.means, abs=CLOSE)
    for unlabelled in ([two[0].select(range(4)), two[1]], two[:]):
        assert means(unlabelled) == pytest.approx({name: expected[name] for name in ("rmse", "psnr")}, abs=CLOSE)
    rendered = wholepart.score(solid.infer(two[:].select([0, 3])).render(two[:].cameras), two, views=[1, 2])
    assert rendered.means == pytest.approx({name: expected[name] for name in rendered.means}, abs=CLOSE)
    assert rendered.means.keys() >= {"rmse", "miou", "amodal_iou"}
    with pytest.raises(InputError, match="item 0"):
        means([1, 2])


@pytest.mark.parametrize("observe", [None, [2, 0]])
def test_a_model_of_single_images_scores_the_same_in_eval_and_from_its_file(tmp_path, observe):
    sprites = wholepart.read("rgb3-shapes").arrays(range(6), ["image", "label", "amodal", "appearance", "background"])
    true = {name: array.reshape(2, 3, *array.shape[2:]) for name, array in sprites.items()} | {"count": [2, 3]}
    true["valid"] = np.array([[True, True, True], [True, True, False]])
    model = wholepart.load(FLAT, DEVICE)
    wholepart.predict(model, true, tmp_path / "found.h5", observe=observe, posterior_samples=0)
    scored = wholepart.score(tmp_path / "found.h5", true)
    evaluated = wholepart.evaluate(model, true, observe=observe, elbo=False)
    assert scored.means == pytest.approx(evaluated.means, abs=max(CLOSE, 1e-4))
    assert scored.counts == evaluated.counts
    assert str(scored).splitlines()[0] == str(evaluated).splitlines()[0]
    assert "all of which the model observed" in str(scored)


def test_eval_says_when_the_scenes_are_the_training_data(command, data, arrays, tmp_path, monkeypatch):
    monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)
    model = wholepart.train("nem", data, tmp_path / "run", steps=1, **TINY | {"resolution": 8})
    copy = shutil.copy(data, tmp_path / "copy.h5")
    other = write_h5(tmp_path / "other.h5", arrays | {"image": 255 - arrays["image"]})
    _, text, errors = command("eval", tmp_path / "run", copy, "--observe", 0)
    assert "training data; views 0 scored" in text
    assert "was trained on" in errors
    assert not json.loads(command("eval", tmp_path / "run", other, "--observe", 0, "--json")[1])["on_training_data"]
    with pytest.warns(DataWarning, match="was trained on"):
        assert wholepart.evaluate(model, wholepart.read(data).subset([2]), observe=[0]).on_training_data


@pytest.mark.parametrize("form", ["file", "views"])
def test_eval_knows_training_scenes_among_others(form, data, arrays, tmp_path, monkeypatch):
    monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)
    trained_on = data if form == "file" else list(wholepart.Views(arrays["image"]))
    model = wholepart.train("nem", trained_on, tmp_path / "run", steps=1, **TINY | {"resolution": 8})
    mixture = {"image": np.concatenate([arrays["image"][[4, 1], :2], 255 - arrays["image"][:1, :2]])}
    with pytest.warns(DataWarning, match="trained on at least 2 of the 3 scenes"):
        assert wholepart.evaluate(model, mixture, observe=[0]).on_training_data


def test_a_bundled_model_knows_its_training_set(solid, clevr):
    copied = wholepart.read("clevr-mv:train").arrays([7, 1400], views=[0, 3])
    assert wholepart.evaluate(solid, copied, observe=[0], elbo=False).on_training_data
    for scenes, expected in ((wholepart.read("clevr-mv:train"), True), (clevr, False)):
        assert wholepart.evaluate(solid, scenes.subset([0]), observe=[0], elbo=False).on_training_data == expected


def test_scores_do_not_depend_on_how_a_scene_is_cut(pair, monkeypatch):
    sides = [{name: side[name] for name in ("image", "label", "amodal", "count")} for side in pair]
    sides = [side | {"depth": 1 + side["image"][..., 0].astype(np.float32)} for side in sides]
    whole = wholepart.score(*sides)
    monkeypatch.setattr("wholepart.data.scene_set.BATCH_PIXELS", 1)
    monkeypatch.setattr("wholepart.data.bands.BAND_PIXELS", 5 * 12)
    assert wholepart.score(*sides).means == pytest.approx(whole.means, abs=1e-12)
    monkeypatch.setattr("wholepart.evaluation.tally.MAX_DEPTH_ERRORS", 100)
    assert wholepart.score(*sides)["depth_error"] == pytest.approx(whole["depth_error"], rel=0.2)


def test_bands_enlarge_as_pillow_does(monkeypatch):
    monkeypatch.setattr("wholepart.data.bands.BAND_PIXELS", 100)
    small = np.random.default_rng(0).integers(256, size=(5, 8, 3), dtype=np.uint8)
    bands = [band["appearance"][0, 0, 0] for band in in_bands({"appearance": small[None, None, None]}, (17, 27))]
    np.testing.assert_array_equal(np.vstack(bands), Image.fromarray(small).resize((27, 17), Image.Resampling.NEAREST))


@pytest.mark.parametrize("run", [FLAT, SOLID])
def test_a_large_view_is_rendered_smaller_and_written_in_bands(clevr, tmp_path, monkeypatch, run):
    model, true = wholepart.load(run, DEVICE), clevr.subset([0]).resized(128, 128)
    options = {"observe": [0, 3]}
    exact = wholepart.evaluate(model, true, elbo=False, **options)
    for name in ("data.bands.BAND_PIXELS", "data.scene_set.BATCH_PIXELS", "evaluation.arrays.BATCH_PIXELS"):
        monkeypatch.setattr(f"wholepart.{name}", 80 * 80)
    monkeypatch.setattr("wholepart.evaluation.arrays.RENDERED_VALUES", 0)
    wholepart.predict(model, true, tmp_path / "found.h5", posterior_samples=2, **options)
    found = read_h5(tmp_path / "found.h5")
    assert found["label"].shape == found["uncertainty"].shape == (1, 10, 128, 128)
    np.testing.assert_array_equal(found["intrinsics"], true.arrays([0])["intrinsics"])
    evaluated = wholepart.evaluate(model, true, elbo=False, **options)
    assert wholepart.score(tmp_path / "found.h5", true).means == pytest.approx(evaluated.means, abs=CLOSE)
    assert evaluated["miou"] == pytest.approx(exact["miou"], abs=0.05)


def test_memory_of_scoring_does_not_grow_with_the_views():
    def peak(views):
        label = np.broadcast_to(np.eye(256, dtype=np.uint8), (1, views, 256, 256))
        tracemalloc.start()
        assert wholepart.score(label, label)["miou"] == 1
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(200) < 1.5 * peak(20)


def test_of_very_many_views_a_model_looks_at_evenly_spaced_ones(solid, clevr, monkeypatch):
    monkeypatch.setattr("wholepart.Model.max_observed_pixels", 0)
    many = clevr[0].map(lambda tensor: tensor.repeat_interleave(4, 0))
    assert isinstance(many, Views)
    with pytest.warns(DataWarning, match="looks at 16"):
        chosen = solid.views_to_read(many.cameras)
    assert (len(chosen), {view // 4 for view in chosen}) == (16, set(range(10)))


def test_a_scene_with_no_view_left_to_score_counts_in_neither_eval_nor_score(solid, clevr, tmp_path):
    ragged = clevr.arrays(range(2), views=[0, 3]) | {"valid": np.array([[True, True], [True, False]])}
    wholepart.predict(solid, ragged, tmp_path / "out.h5", observe=[0], posterior_samples=0)
    for report in (wholepart.evaluate(solid, ragged, observe=[0]), wholepart.score(tmp_path / "out.h5", ragged)):
        assert str(report).startswith("1 of 2 scenes")
    with pytest.raises(InputError, match="only padding among the observed views of scene 1;"):
        wholepart.evaluate(solid, ragged, observe=[1])
