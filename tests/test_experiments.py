import json
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.linalg import sqrtm

import wholepart
from wholepart import InputError
from wholepart.evaluation import frechet
from wholepart.evaluation.probe import probe
from wholepart.experiments import figures, generation, inference, welis_paper
from wholepart.experiments.plan import Plan, Run, slug
from wholepart.experiments.tables import summary
from wholepart.experiments.verdicts import Claim, verdicts
from wholepart.sheets import CAPTION, GAP, MARGIN, TILE, colour_labels
from wholepart.training.schedule import Budget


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


@pytest.mark.parametrize(
    ("ours", "theirs", "higher", "cells"),
    [
        ([1, 2, 3], [2, 3, 4], False, "1 ± 0.82 | holds"),  # The error is the root of 1/3 + 1/3.
        ([1, 2, 3], [1.8, 2.8, 3.8], False, "0.8 ± 0.82 | not seen"),
        ([1, 2, 3], [2, 3, 4], True, "-1 ± 0.82 | not seen"),
        ([0, 0, 0], [0, 0, 0], False, "0 ± 0 | not seen"),
        ([1, 1], [9, 9, 9], False, "8 ± 0 | not seen: fewer than 3 seeds"),
        ([1], [9], False, "8 | not seen: fewer than 3 seeds"),
    ],
)
def test_a_claim_holds_only_where_three_seeds_put_the_gap_beyond_its_standard_error(ours, theirs, higher, cells):
    sides = {"a": ours, "b": theirs}
    grid = [[SimpleNamespace(data="set", name=name, value=value) for value in sides[name]] for name in sides]
    claims = [Claim("A wins", ("a", "x"), ("b", "x"), higher), Claim("Not run", ("a", "x"), ("c", "x"))]
    assert verdicts(grid, lambda run: {"x": run.value}, claims).splitlines()[3:] == [f"| set | A wins | {cells} |"]


@pytest.mark.parametrize(
    ("data", "last_beta", "verdict"),
    [
        ("tabletop", 0.005, "holds"),
        ("tabletop", 0.015, "not seen: GECO hardly moved beta"),
        ("clevr-aug", 0.005, "not seen: the images are stored with loss"),
    ],
)
def test_geco_is_judged_only_if_it_acted_and_on_images_without_loss(data, last_beta, verdict, tmp_path):
    model = wholepart.load("welis-clevr-mv")  # Its beta starts at 0.02.
    rows = [{"step": step, "stage": "scenes", "beta": beta} for step, beta in enumerate([0.02, last_beta])]
    (tmp_path / "metrics.jsonl").write_text("\n".join(map(json.dumps, rows)))
    distance = {"welis": 100, "welis-fixed-beta": 200}
    grid = [[SimpleNamespace(data=data, name=name, folder=tmp_path, model=model)] * 3 for name in distance]
    table = verdicts(grid, lambda run: {"sampled": distance[run.name]}, generation.ABLATION_CLAIMS)
    assert table.endswith(f"| GECO improves samples | 100 ± 0 | {verdict} |\n")


def panels(picture, rows, *columns, side=TILE):
    """A sheet, cut back into panels (rows, columns, 64, 64, 3) of so many columns each."""
    assert picture.height == CAPTION + rows * (side + GAP) + MARGIN
    left = MARGIN
    for count in columns:
        tiles = []
        for row, column in np.ndindex(rows, count):
            x, y = left + column * (side + GAP), CAPTION + row * (side + GAP)
            tiles.append(picture.crop((x, y, x + side, y + side)).resize((64, 64), Image.Resampling.NEAREST))
        yield torch.from_numpy(np.stack(tiles)).unflatten(0, (rows, count)) / 255
        left += count * (side + GAP) + MARGIN


def difference(a, b):
    """The root mean square, over all axes."""
    return float((a.cpu() - b.cpu()).square().mean().sqrt())


@pytest.mark.unchecked_shapes
class TestFigures:
    """Each figure of a trained model shows what its captions say."""

    SAME = 0.004  # a grey level

    @pytest.fixture
    def run(self, tmp_path, monkeypatch):
        monkeypatch.setattr(figures, "ROWS", 2)
        return Run(Plan(tmp_path, Budget(steps=1), scenes=2), "welis-clevr-mv", "clevr-mv", 0)

    def test_novel_views_stand_beside_their_truth(self, run, clevr):
        (picture,) = figures.new_views(run)
        observed, truth, predicted, masks = panels(picture, 2, 3, 2, 2, 2)
        assert difference(observed, clevr[:2].image[:, [0, 3, 6]]) < self.SAME
        assert difference(truth, clevr[:2].image[:, [1, 5]]) < self.SAME
        assert self.SAME < difference(predicted, truth) < 0.03
        is_background = (masks - colour_labels(torch.tensor(0))).abs().amax(-1) < self.SAME
        assert (is_background.numpy() == (clevr.arrays([0, 1])["label"][:, [1, 5]] == 0)).mean() > 0.97

    def test_samples_are_shown_with_and_without_the_structured_prior(self, run):
        _, picture = figures.samples(run)
        with_prior, without = (panel.flatten(0, 1) for panel in panels(picture, 2, 6, 6))
        scenes = run.model.sample(12, seed=0)
        unstructured = run.model.generate(scenes.global_latent, structured=False, seed=0)
        camera = scenes.cameras.select([0])
        assert difference(with_prior, scenes.render(camera).image[:, 0]) < self.SAME
        assert difference(without, unstructured.render(camera).image[:, 0]) < self.SAME
        assert difference(with_prior, without) > 5 * self.SAME

    def test_near_global_latents_give_nearer_scenes_than_another_does(self, run):
        (picture,) = figures.global_latent(run)
        near, towards = panels(picture, 2, 5, 8)
        assert difference(near[:, 0], towards[:, 0]) == 0
        assert self.SAME < difference(near[:, 1:], near[:, :1]) < difference(towards[:, -1], towards[:, 0])

    def test_the_variance_and_the_error_fall_with_more_views(self, run, clevr, monkeypatch):
        monkeypatch.setattr(figures, "POSTERIOR_SAMPLES", 2)
        (picture,) = figures.uncertainty(run)
        truth, from_one, _, from_five = panels(picture, 2, 1, 2, 2, 2)
        assert difference(truth, clevr[:2].image[:, [9]]) < self.SAME
        assert difference(from_five[:, :1], truth) < difference(from_one[:, :1], truth)
        assert 0 < from_five[:, 1].mean() < from_one[:, 1].mean()

    def test_a_traversal_leads_away_from_the_inferred_scene(self, run, clevr, monkeypatch):
        monkeypatch.setattr(figures, "DIMENSIONS", 2)
        (picture,) = figures.traversals(run)
        (tiles,) = panels(picture, 9, 2, side=64)
        inferred = run.model.infer(clevr[0].select([0, 3, 6])).render(clevr[0].cameras.select([9])).image
        assert difference(tiles[4], inferred) < self.SAME
        for row in (0, 8):
            assert min(difference(tile, inferred) for tile in tiles[row]) > 2 * self.SAME
            assert difference(*tiles[row]) > 2 * self.SAME


def test_the_curves_over_views_plot_each_score_with_its_mean_over_seeds(tmp_path, monkeypatch):
    def scores(run, count, kind):
        return {"rmse": 1 / count + run.seed, "miou": count * (2 if kind == "new" else 3)}

    saved = []
    monkeypatch.setattr(inference, "scores", scores)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, path, **_: saved.append(self) or path.touch())
    inference.views(Plan(tmp_path, Budget(steps=1), sets=["clevr-mv"], models=["welis"], seeds=[0, 2]))
    curves = {axes.get_ylabel(): axes.lines[0].get_xydata() for figure in saved for axes in figure.axes}
    counts = np.arange(1, 7)
    assert len(curves) == 4
    for kind, slope in (("new", 2), ("observed", 3)):
        np.testing.assert_allclose(curves[f"rmse on {kind} views"].T, [counts, 1 / counts + 1])
        np.testing.assert_allclose(curves[f"miou on {kind} views"].T, [counts, slope * counts])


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
        linked = [name for page in out.glob("*.md") for name in re.findall(r"\((\S+\.png)\)", page.read_text("utf-8"))]
        pictured = [f"{figure.name}-{slug(str(data))}.png" for figure in welis_paper.FIGURES]
        assert sorted(linked) == sorted(pictured)
        assert {path.name for path in out.glob("*.png")} == {*pictured, "views-new.png", "views-observed.png"}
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
