import sys

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.linalg import sqrtm

import wholepart
from wholepart import InputError
from wholepart.evaluation import frechet
from wholepart.evaluation.probe import probe
from wholepart.experiments import welis_paper
from wholepart.experiments.tables import summary


@pytest.mark.parametrize(("rows", "columns"), [(200, 8), (12, 30)])
def test_the_frechet_distance_matches_the_matrix_square_root(rows, columns):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(shift, size=(rows + shift, columns)) @ rng.normal(size=(columns, columns)) for shift in (0, 1))
    first, second = np.cov(a.T), np.cov(b.T)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(first + second - 2 * sqrtm(first @ second).real)
    assert frechet.between(a, b) == pytest.approx(expected, rel=1e-5)
    assert frechet.between(a, a) == pytest.approx(0, abs=1e-8)


def test_dinov2_tells_two_sets_apart(clevr):
    pytest.importorskip("transformers")
    ours, ducks = clevr[:24].image[:, 0], wholepart.read("rgb3-shapes")[:12].image[:, 0]
    try:
        floor = wholepart.frechet_distance(ours[:12], (255 * ours[12:]).round().byte().numpy())
    except InputError as error:
        if "cannot fetch" not in str(error):
            raise
        pytest.skip("its weights are out of reach")
    assert wholepart.frechet_distance(ours[:12], ducks) > 2 * floor > 0


@pytest.mark.parametrize(
    ("images", "message"), [(np.zeros((2, 3, 8, 8)), "shape"), (np.full((2, 8, 8, 3), 9.0), "0 to 1")]
)
def test_bad_images_have_no_distance(images, message):
    with pytest.raises(InputError, match=message):
        wholepart.frechet_distance(images, images)


def test_the_probe_reads_what_is_linear_and_nothing_else():
    rng = np.random.default_rng(0)
    present, noise = rng.random((900, 4)) < 0.5, rng.normal(size=(900, 20))
    count, latents = present.sum(1), np.hstack([1000 * present, noise])
    assert (probe(latents[:700], count[:700], latents[700:]) == count[700:]).mean() > 0.95
    assert (probe(noise[:700], count[:700], noise[700:]) == count[700:]).mean() < 0.5


def test_a_summary_has_the_standard_error_over_seeds():
    assert summary([{"a": 1}, {"a": 2}, {"a": 6}, {}], "a") == pytest.approx((3, (7 / 3) ** 0.5))
    assert summary([{"a": 1}], "b") is None


class TestReproduce:
    @pytest.fixture(autouse=True)
    def _quick(self, monkeypatch):
        """Mean colours stand in for the pretrained network."""
        pytest.importorskip("tyro")
        monkeypatch.setattr(frechet, "_extractor", lambda network, device: lambda images: images.float().mean((2, 3)))
        monkeypatch.setattr("wholepart.experiments.generation.check_installed", lambda network: None)
        monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)

    @pytest.mark.unchecked_shapes
    def test_every_experiment_runs_on_own_data_and_resumes(self, command, refused, data, tmp_path):
        out = tmp_path / "out"
        words = ["--out", out, "--sets", data, "--models", "mulmon,welis-no-flow", "--seeds", 1, "--quiet", "--steps"]
        status, text, errors = command("reproduce", "welis-paper", *words, 5)
        assert status == 0, errors
        assert {path.stem for path in out.glob("*.md")} == set(welis_paper.EXPERIMENTS)
        assert [np.asarray(Image.open(path)).std() > 0 for path in out.glob("*.png")] == [True] * 7
        assert wholepart.load(next(out.glob("runs/welis-no-flow*"))).config.flows == 0

        kept = {path: path.stat().st_mtime_ns for path in (*out.glob("runs/*/*"), *out.glob("scores/*"))}
        again = command("reproduce", "frechet", *words, 5)[1]
        assert again.strip() in text
        assert kept == {path: path.stat().st_mtime_ns for path in kept}
        refused("had the budget", "reproduce", "views", *words, 6)

    def test_the_probe_names_its_extra_before_any_training(self, refused, tmp_path, monkeypatch):
        monkeypatch.setitem(sys.modules, "sklearn", None)
        refused("wholepart[probe]", "reproduce", "counting", "--out", tmp_path)
        assert not (tmp_path / "runs").exists()

    def test_a_trained_run_gets_the_scores_of_eval(self, command, clevr, tmp_path):
        words = "--out", tmp_path, "--sets", "clevr-mv", "--models", "welis3d-clevr-mv", "--scenes", 4
        model = wholepart.load("welis3d-clevr-mv", "cuda" if torch.cuda.is_available() else "cpu")
        expected = wholepart.evaluate(model, clevr.subset(range(4)), observe=[0, 3, 6])
        assert f"| 1 | {expected['rmse']:.4f} | {expected['miou']:.3f} |" in command("reproduce", "flow", *words)[1]
        assert not (tmp_path / "runs").exists()
