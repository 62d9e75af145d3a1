import itertools

import numpy as np
import pytest
from conftest import write_h5
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import sem
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

import wholepart
from wholepart.evaluation import metrics
from wholepart.evaluation.report import Report

label_pairs = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1, max_size=60).map(
    lambda pairs: np.array(pairs).T
)


def random_scenes(rng, objects, scenes=5, views=3):
    """Blocky masks, of which some objects and some whole scenes are empty."""
    amodal = (rng.random((scenes, views, objects, 4, 4)) < 0.3).repeat(3, 3).repeat(3, 4) * rng.integers(
        100, 256, (scenes, views, objects, 12, 12)
    )
    amodal = (amodal * (rng.random((scenes, 1, objects, 1, 1)) < 0.7)).astype(np.uint8)
    owner = amodal.argmax(2).astype(np.uint8) + 1
    colours = {
        name: rng.integers(256, size=(scenes, views, *k, 12, 12, 3), dtype=np.uint8)
        for name, k in (("image", []), ("background", []), ("appearance", [objects]))
    }
    return colours | {
        "amodal": amodal,
        "owner": owner,
        "label": owner * (amodal.max(2) > 127),
        "count": amodal.any((1, 3, 4)).sum(1).astype(np.uint8),
    }


def score_scene(found, true):
    return wholepart.score(*({name: np.asarray(a)[None] for name, a in side.items()} for side in (found, true))).means


@given(label_pairs)
def test_ari_matches_scikit_learn(labels):
    table = metrics.contingency(labels[:1], labels[1:])[0]
    assert metrics.adjusted_rand_index(table) == pytest.approx(adjusted_rand_score(*labels), abs=1e-9)


@given(label_pairs.filter(lambda labels: len(set(labels[0])) < labels.shape[1]))
def test_ami_matches_scikit_learn(labels):
    table = metrics.contingency(labels[:1], labels[1:])[0]
    assert metrics.adjusted_mutual_information(table) == pytest.approx(
        adjusted_mutual_info_score(*labels, average_method="max"), abs=1e-7
    )


def test_scores_worked_by_hand():
    true = {"image": np.zeros((1, 1, 6, 3), np.uint8), "label": np.uint8([[[0, 0, 1, 1, 2, 2]]])}
    found = {"image": np.full((1, 1, 6, 3), 51, np.uint8), "label": np.uint8([[[0, 0, 0, 5, 5, 5]]])}
    expected = {
        "rmse": 0.2 * 3**0.5,
        "psnr": 13.9794,
        "object_psnr": 13.9794,
        "miou": (2 / 3 + 1 / 4 + 2 / 3) / 3,
        "object_iou": (1 / 4 + 2 / 3) / 2,
        "fg_ari": 0,
    }
    assert score_scene(found, true) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_scores_agree_with_the_reference(reference, seed, tmp_path):
    rng = np.random.default_rng(seed)
    true, found, views = random_scenes(rng, 3), random_scenes(rng, 1 + seed % 5), [None, [2, 1]][seed % 2]
    for name in [[], ["owner"], ["appearance"], ["amodal", "count"]][seed % 4]:
        del found[name]
    ours = wholepart.score(write_h5(tmp_path / "found.h5", found), write_h5(tmp_path / "true.h5", true), views=views)
    assert ours.means == pytest.approx(reference.score(found, true, views), abs=1e-4)


@pytest.mark.parametrize("empty", [["found"], ["true"], ["found", "true"], ["true amodal"], ["found rows"]])
def test_empty_masks_never_give_nan(empty):
    rng = np.random.default_rng(0)
    sides = {side: {name: array[0] for name, array in random_scenes(rng, 6).items()} for side in ("found", "true")}
    for side, _, part in (entry.partition(" ") for entry in empty):
        if part == "rows":
            sides[side] |= {name: sides[side][name][:, :0] for name in ("amodal", "appearance")}
        for name in ["amodal"] if part else ["amodal", "label", "owner"]:
            sides[side][name][:] = 0
    scores = score_scene(**sides)
    assert np.isfinite(list(scores.values())).all()
    assert ("miou" in scores) == ("true" not in empty)


def test_padding_is_not_scored(arrays, tmp_path):
    found = arrays | {"image": arrays["image"].copy()}
    found["image"][:, 3] = 0
    truth = write_h5(tmp_path / "true.h5", arrays | {"valid": np.tile([True, True, True, False], (6, 1))})
    report = wholepart.score(write_h5(tmp_path / "found.h5", found), truth)
    assert (report["rmse"], report["miou"], report.standard_errors["rmse"]) == (0, 1, 0)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=5), st.integers(0, 6))
def test_the_sampled_count_matches_enumeration(presence, count):
    draws = [draw for draw in itertools.product((0, 1), repeat=len(presence)) if sum(draw) == count]
    expected = sum(np.prod(np.where(draw, presence, 1 - np.array(presence))) for draw in draws)
    assert metrics.count_chance(np.array(presence), count) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("stored_order", [True, False])
def test_order_accuracy_weighs_pairs_by_their_overlap(tmp_path, stored_order):
    """In scene 0 green hides one pixel of red, and in scene 1 three. The prediction is right in scene 1 only."""
    amodal = 255 * np.uint8([[[1, 1, 1, 0, 0], [0, 0, 1, 1, 0]], [[1, 1, 1, 1, 0], [0, 1, 1, 1, 1]]])[:, None, :, None]
    true = {
        "image": np.zeros((2, 1, 1, 5, 3), np.uint8),
        "background": np.zeros((2, 1, 1, 5, 3), np.uint8),
        "label": (amodal // 255 * np.uint8([1, 2])[:, None, None]).max(2),
        "amodal": amodal,
        "appearance": np.broadcast_to(np.uint8([[255, 0, 0], [0, 255, 0]])[:, None, None], (2, 1, 2, 1, 5, 3)),
        "count": np.uint8([2, 2]),
    }
    found = true | {name: true[name][:, :, ::-1] for name in ("amodal", "appearance")}
    found |= {"order": np.uint8([[[1, 0]], [[0, 1]]]), "count": np.uint8([2, 3])}
    true |= {"order": np.uint8([[[1, 0]]] * 2)} if stored_order else {}
    report = wholepart.score(write_h5(tmp_path / "found.h5", found), write_h5(tmp_path / "true.h5", true))
    assert (report["order"], report["layer_mse"]) == pytest.approx((3 / 4, 0))
    assert report.count_table == {2: {2: 1, 3: 1}}


def test_standard_errors_match_scipy():
    values = np.random.default_rng(0).random(7)
    assert Report([{"miou": v} for v in values], [0]).standard_errors["miou"] == pytest.approx(sem(values))
