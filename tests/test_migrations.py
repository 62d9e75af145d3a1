"""Runs of earlier formats open under today's names. ``stored/format-1-tensors.jsonl`` has the names of format 1, and
for each stage of training the places among them of its optimiser's parameters."""

import json
import signal

import pytest
import torch
from conftest import DEVICE, TINY, same_weights
from test_stored import RECORDS, TENSORS, name_of

import wholepart
from wholepart.models import MODELS
from wholepart.runs import migrations
from wholepart.runs.checkpoint import CHECKPOINTS, read_checkpoint
from wholepart.runs.migrations import Renames, in_stored_order, migrated_settings, migrated_tensors
from wholepart.runs.record import Record
from wholepart.runs.weights import build
from wholepart.tensor_file import read_tensors, write_tensors
from wholepart.training.loop import Loop
from wholepart.training.schedule import make_optimiser
from wholepart.training.state import State


@pytest.fixture
def three_formats(monkeypatch):
    first = [
        Renames("m", {"a": "b", "a.x": "c.y"}, {"old": "middle"}, order=["c", "b"]),
        Renames("m", {"d": "e"}, when={"networks": "fast"}),
        Renames("other", {"b": "z"}),
    ]
    monkeypatch.setattr(migrations, "STEPS", [first, [Renames("m", {"b": "f"}, {"middle": "new"})]])
    monkeypatch.setattr(migrations, "FORMAT", 3)


def test_names_go_through_every_later_format(three_formats):
    fast, today = {"networks": "fast"}, {"f.w": 0, "c.y.w": 1, "ab": 2, "e": 3}
    for stored in ({"a.w": 0, "a.x.w": 1, "ab": 2, "d": 3}, {"b.w": 0, "c.y.w": 1, "ab": 2, "e": 3}, today):
        assert migrated_tensors("m", fast, stored, today) == today
    assert migrated_tensors("m", {"networks": "paper"}, {"a": 0, "d": 1}, ["f", "d"]) == {"f": 0, "d": 1}
    assert migrated_tensors("m", fast, {"a.w": 0}, today) == {"a.w": 0}
    assert migrated_settings("m", {"old": 5, "kept": 6}, 1) == {"new": 5, "kept": 6}
    assert migrated_settings("m", {"old": 5}, 3) == {"old": 5}
    assert in_stored_order("m", fast, ["f.w", "f.v", "c.y.w"], 1) == ["c.y.w", "f.w", "f.v"]
    assert in_stored_order("m", fast, ["f.w", "f.v", "c.y.w"], 2) == ["f.w", "f.v", "c.y.w"]


@pytest.mark.parametrize("name", ["welis", "mulmon"])
def test_a_small_run_of_format_4_keeps_the_published_recipe(name):
    config = MODELS[name].preset("paper-small").restored(migrated_settings(name, {"networks": "paper"}, 4))
    assert (config.optimiser, config.initialisation, config.curriculum_steps) == ("adam", "pytorch", 0)
    assert getattr(config, "prior_width", 256) == 256


def test_a_layered_model_that_a_user_added_is_migrated_too():
    stored = {"counts": 0, "usual.0.logits": 1, "usual_background.logits": 2, "encoder.0.weight": 3}
    today = {"counts": 0, "ex_post_objects.0.logits": 1, "ex_post_background.logits": 2, "encoder.0.weight": 3}
    assert migrated_tensors("blobs", {}, stored, today) == today


@pytest.mark.parametrize(("record", "stored"), list(zip(RECORDS, TENSORS, strict=True)), ids=name_of)
def test_each_parameter_gets_its_own_moments_from_a_checkpoint_of_format_1(record, stored, tmp_path):
    (tmp_path / "run.json").write_text(json.dumps(record))
    model = build(Record.read(tmp_path))
    # Every tensor is filled with its place among the old names, and so is the moment that belongs to it.
    weights = {f"model/{name}": torch.full(shape, float(i)) for i, (name, shape) in enumerate(stored["shapes"].items())}
    for stage, places in zip(model.stages(), stored["optimisers"], strict=True):
        moments = {f"{number}/exp_avg": torch.tensor(float(place)) for number, place in enumerate(places)}
        write_tensors(tmp_path / CHECKPOINTS[0], weights | moments, {"state": '{"position": {}, "geco": null}'})
        state, optimiser = read_checkpoint(tmp_path, model, State.of), make_optimiser(stage)
        found = state.take_moments(model, optimiser)
        parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
        assert len(found) == len(parameters)
        assert [found[i]["exp_avg"].item() for i in range(len(found))] == [p.flatten()[0].item() for p in parameters]


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU sums gradients in no fixed order")
def test_a_run_with_other_names_and_another_order_resumes_exactly(data, tmp_path, monkeypatch):
    monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)
    whole = wholepart.train("nem", data, tmp_path / "whole", steps=4, **TINY)
    folder, original = tmp_path / "run", Loop._step

    def step(self, *arguments):
        if self.state.position.step == 1:
            signal.raise_signal(signal.SIGINT)
        return original(self, *arguments)

    monkeypatch.setattr(Loop, "_step", step)
    with pytest.raises(KeyboardInterrupt):
        wholepart.train("nem", data, folder, steps=4, **TINY)

    # The folder is rewritten as if its module had been called "part", and had held its parameters backwards.
    names = {parameter: name for name, parameter in whole.named_parameters()}
    groups = [[names[p] for p in group["params"]] for group in make_optimiser(whole.stages()[0]).param_groups]
    today, backwards = [name for group in groups for name in group], [name for group in groups for name in group[::-1]]
    module = today[0].partition(".")[0]
    for file in (*CHECKPOINTS, "weights.safetensors"):
        tensors, metadata = read_tensors(folder / file)
        old = {}
        for key, tensor in tensors.items():
            number, _, moment = key.partition("/")
            is_moment = number.isdigit()
            old[
                f"{backwards.index(today[int(number)])}/{moment}"
                if is_moment
                else key.replace(f"{module}.", "part.", 1)
            ] = tensor
        write_tensors(folder / file, old, metadata)
    (folder / "run.json").write_text((folder / "run.json").read_text().replace('"slots"', '"components"'))
    renames = Renames("nem", {"part": module}, {"components": "slots"}, order=backwards)
    monkeypatch.setattr(migrations, "STEPS", [*migrations.STEPS, [renames]])
    monkeypatch.setattr(migrations, "FORMAT", migrations.FORMAT + 1)

    assert wholepart.load(folder).config == whole.config
    assert same_weights(whole, wholepart.train("nem", data, folder, resume=True, quiet=True))
    assert json.loads((folder / "run.json").read_text())["format"] == migrations.FORMAT
    assert same_weights(whole, wholepart.load(folder))
