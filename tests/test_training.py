import itertools
import json
import signal

import numpy as np
import pytest
import torch
from conftest import DEVICE, TINY, same_weights, write_h5

import wholepart
from wholepart import InputError
from wholepart.folders import locked
from wholepart.models import MODELS, Family
from wholepart.models.base import Model, Stage
from wholepart.models.config import Config
from wholepart.models.welis.paper import WeLIS
from wholepart.training.feed import Feed
from wholepart.training.loop import Loop
from wholepart.training.schedule import Budget, Position

exact = pytest.mark.skipif(DEVICE != "cpu", reason="a GPU sums gradients in no fixed order")


@pytest.fixture(autouse=True)
def _no_curves(monkeypatch, request):
    if "folder_holds" not in request.node.name:
        monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)


def record(folder):
    return json.loads((folder / "run.json").read_text())


def rows(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def interrupt_at(monkeypatch, steps):
    original = Loop._step

    def step(self, *args):
        if self.state.position.step in steps:
            signal.raise_signal(signal.SIGINT)
        return original(self, *args)

    monkeypatch.setattr(Loop, "_step", step)


class WithoutWeights(Model):
    """It borrows its scenes from a bundled model."""

    name = "without-weights"
    generative = False
    uses_depth = True

    def stages(self):
        return []

    def _infer(self, views, *, draw):
        return wholepart.load("welis3d-clevr-mv").infer(views)


def test_a_model_without_weights_gets_a_run_folder_and_batches_with_depth(arrays, tmp_path, monkeypatch):
    monkeypatch.setitem(MODELS, WithoutWeights.name, Family({"fast": Config()}, __name__, "WithoutWeights"))
    batches = []
    run = Loop.run
    monkeypatch.setattr(
        Loop, "run", lambda self: batches.append(self.feed.large_batch(2, np.random.default_rng(0))) or run(self)
    )
    data = write_h5(tmp_path / "data.h5", arrays | {"depth": np.full(arrays["image"].shape[:-1], 7, np.float32)})
    model = wholepart.train(WithoutWeights.name, data, tmp_path / "run", quiet=True)
    assert isinstance(model, WithoutWeights)
    assert batches[0].depth.unique().tolist() == [7]


def test_a_run_folder_holds_its_record_log_and_pictures(data, tmp_path):
    folder = tmp_path / "run"
    wholepart.train("welis", data, folder, steps=12, tensorboard=True, **TINY)
    assert {path.name for path in folder.iterdir()} >= {
        "weights.safetensors",
        "preview.png",
        "curves.png",
        "tensorboard",
    }
    facts = record(folder)
    assert (facts["steps"], facts["finished"], facts["processes"], facts["version"]) == (
        12,
        True,
        1,
        wholepart.__version__,
    )
    assert (facts["config"]["batch"], len(facts["data"]["hash"]), facts["rig"]["viewpoint_rule"]) == (2, 64, "ring")
    assert [row["stage"] for row in rows(folder)] == ["background", "cameras", "scenes", "prior"]


@exact
@pytest.mark.parametrize("model", ["welis", "welis3d", "gmioo"])  # gmioo has channels-last weights.
@pytest.mark.unchecked_shapes
def test_the_seed_and_steps_decide_the_weights_even_across_interruptions(model, data, tmp_path, monkeypatch):
    whole = wholepart.train(model, data, tmp_path / "whole", steps=20, seed=3, **TINY)
    assert not same_weights(whole, wholepart.train(model, data, tmp_path / "other", steps=20, seed=4, **TINY))
    stops = [0, 1, 9, 18]
    interrupt_at(monkeypatch, stops)
    for stop in stops:
        with pytest.raises(KeyboardInterrupt):
            wholepart.train(model, data, tmp_path / "broken", steps=20, seed=3, resume=True, **TINY)
        assert (record(tmp_path / "broken")["steps"], record(tmp_path / "broken")["finished"]) == (stop + 1, False)
    assert same_weights(whole, wholepart.train(model, data, tmp_path / "broken", resume=True, quiet=True))
    steps = [row["step"] for row in rows(tmp_path / "broken")]
    assert steps == sorted(set(steps))


def test_a_run_is_not_replaced_or_changed_by_surprise(data, arrays, tmp_path):
    folder = tmp_path / "run"
    first = wholepart.train("welis", data, folder, steps=4, **TINY)
    (folder / "notes.txt").write_text("mine")
    other = write_h5(tmp_path / "other.h5", arrays | {"image": 255 - arrays["image"]})
    no_cameras = write_h5(tmp_path / "plain.h5", {"image": arrays["image"]})
    for model, source, options, message in [
        ("welis", data, {}, "--resume"),
        ("welis", data, {"resume": True, "flows": 0}, "flows = 16"),
        ("welis", data, {"resume": True, "seed": 1}, "seed = 0"),
        ("welis", data, {"resume": True, "preset": "paper"}, "preset fast"),
        ("welis", other, {"resume": True}, "other data"),
        ("welis3d", data, {"resume": True}, "a run of welis, not of welis3d"),
        ("welis", no_cameras, {"force": True}, "viewpoint"),
    ]:
        with pytest.raises(InputError, match=message):
            wholepart.train(model, source, folder, steps=4, **TINY, **options)
    with locked(folder), pytest.raises(InputError, match="another job"):
        wholepart.train("welis", data, folder, steps=4, force=True, **TINY)
    assert same_weights(first, wholepart.train("welis", data, folder, steps=99, resume=True, **TINY))
    assert not same_weights(first, wholepart.train("welis", other, folder, steps=4, force=True, **TINY))
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_non_finite_loss_never_reaches_a_checkpoint(data, tmp_path, monkeypatch, capsys):
    original, poisoned = WeLIS.prepare, {2}

    def prepare(model, views, step, progress):
        observation, observed, ramp = original(model, views, step, progress)
        return observation, observed, torch.nan if step in poisoned else ramp

    monkeypatch.setattr(WeLIS, "prepare", prepare)
    wholepart.train("welis", data, tmp_path / "once", steps=10, **TINY | {"quiet": False})
    assert capsys.readouterr().err.count("was skipped") == 1

    poisoned.update(range(2, 99))
    with pytest.raises(FloatingPointError, match="lower --lr"):  # it ends before the limit of skips in a row
        wholepart.train("welis", data, tmp_path / "short", steps=10, **TINY)

    monkeypatch.setattr("wholepart.training.loop.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("wholepart.training.loop.MAX_SKIPS", 3)
    with pytest.raises(FloatingPointError, match="lower --lr"):
        wholepart.train("welis", data, tmp_path / "always", steps=16, **TINY)
    for folder in ("once", "always"):
        assert all(tensor.isfinite().all() for tensor in wholepart.load(tmp_path / folder).state_dict().values())


@pytest.mark.parametrize(
    ("budget", "expected"),
    [(Budget(steps=110), [5, 84, 21]), (Budget(steps=2), [1, 1, 0]), (Budget(minutes=114 / 0.97 / 60), [5, 84, 21])],
)
def test_stages_share_the_budget(budget, expected):
    stages = [Stage("", [], None, 1, 1, share, 1, cap) for share, cap in ((0.5, 5), (0.8, None), (0.2, None))]
    at, lengths = Position(), []
    for _ in stages:
        while budget.stage_progress(stages, at) < 1 - 1e-9:
            at.step, at.seconds = at.step + 1, at.seconds + 1
        lengths.append(at.stage_step)
        at.next_stage()
    assert lengths == expected


@pytest.mark.parametrize("model", ["welis", "welis3d"])
def test_any_dataset_of_views_with_any_number_of_views_trains(model, data, tmp_path):
    scenes = [views.select(range(1 + i % 4)) for i, views in enumerate(wholepart.read(data))]
    scenes = [wholepart.Views(views.image, views.cameras.pose, views.cameras.intrinsics) for views in scenes]
    trained = wholepart.train(model, scenes, tmp_path / "run", steps=12, **TINY)
    assert trained.infer(scenes[0]).render(scenes[3].cameras).image.isfinite().all()
    assert all(np.isfinite(row["loss"]) for row in rows(tmp_path / "run"))
    assert len(rows(tmp_path / "run")) == len(trained.stages())


def test_a_slow_start_does_not_take_the_first_stages_share(data, tmp_path, monkeypatch):
    """The clock reads 60 s at the start and gains a second at each look, so 60 of the 120 are left to share."""
    ticks = itertools.count(60)
    monkeypatch.setattr(Loop, "_clock", lambda self: [next(ticks), 0])
    wholepart.train("welis3d", data, tmp_path, minutes=124 / 60, pixels=16, **TINY)
    assert [row["step"] for row in rows(tmp_path) if row["stage"] == "background"] == [7]


def test_processes_get_different_scenes(data):
    feed = Feed(wholepart.read(data), 16)
    batches = [feed.batch(3, 4, np.random.default_rng(0), rank, 2) for rank in range(2)]
    assert len({round(float(scene.double().sum()), 2) for batch in batches for scene in batch.image}) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 0}, "positive"),
        ({"minutes": 1, "steps": 1}, "not both"),
        ({"flow": 1}, "try flows"),
        ({"slots": 1}, "from 2 to"),
        ({"preset": "slow"}, "no preset"),
    ],
)
def test_bad_requests_are_named_and_write_nothing(data, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        wholepart.train("welis", data, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("form", ["file", "views"])
def test_training_never_infers_from_all_of_very_many_views(form, arrays, tmp_path, monkeypatch):
    many = {name: arrays[name][:2].repeat(50, 1) for name in ("image", "pose", "intrinsics")}
    counts = []
    infer = wholepart.Model.infer

    def counted(self, views, **options):
        counts.append(views.num_views)
        return infer(self, views, **options)

    monkeypatch.setattr(wholepart.Model, "infer", counted)
    monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)
    data = write_h5(tmp_path / "many.h5", many) if form == "file" else wholepart.Views(**many)
    wholepart.train("welis3d", data, tmp_path / "run", steps=1, **TINY)
    assert max(counts) == 16
