"""No command or call loses a file: an input, a file of the user's, an earlier result, or another job's."""

import json
import os
import shutil
import sys
from pathlib import Path

import matplotlib.font_manager  # noqa: F401  It finds its cache before the tests move the home folder.
import pytest
from conftest import DEVICE, TINY, same_weights, write_h5
from PIL import Image
from test_training import interrupt_at

import wholepart
from wholepart import InputError
from wholepart.files import ResultFile, replacing
from wholepart.folders import files_in
from wholepart.tensor_file import read_tensors, write_tensors

FLAT = "gmioo-rgb3-shapes"
WRITERS = {
    "infer.h5": ("infer", FLAT, "data.h5", "--observe", 0, "--posterior-samples", 0, "--iterations", 0),
    "infer.png": ("infer", FLAT, "data.h5", "--iterations", 0),
    "sample.h5": ("sample", FLAT, "--count", 1),
    "sample.gif": ("sample", "welis3d-clevr-mv", "--count", 1),
    "make.h5": ("data", "make", "rgb1-shapes", "--scenes", 2),
    "convert.h5": ("data", "convert", "data.h5"),
    "show.png": ("data", "show", "data.h5"),
}


@pytest.fixture(autouse=True)
def _at_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setattr("wholepart.training.monitor.RunMonitor.draw_curves", lambda self: None)
    monkeypatch.setattr("wholepart.visualise.turntable.FRAMES", 2)


def contents(folder):
    return {name: (Path(folder) / name).read_bytes() for name in files_in(Path(folder))}


def train(data, out="run", **options):
    return wholepart.train("nem", data, out, **{"steps": 2} | TINY | options)


@pytest.mark.parametrize("name", WRITERS)
def test_force_replaces_the_same_commands_result_and_no_other_file(command, refused, data, name):
    words, path = (*WRITERS[name], "--out", f"~/{name}"), Path("home", name)
    assert command(*words)[0] == 0
    refused("pass --force", *words)
    assert command(*words, "--force")[0] == 0
    for other in (data.read_bytes(), b"Written by wholepart demo."):
        path.write_bytes(other)
        refused("not even --force", *words, "--force")
        assert contents("home") == {name: other}


@pytest.mark.parametrize("source", ["set", "set:test", "link.h5", "hard.h5", "set/../set/test.h5"])
def test_a_commands_own_result_is_kept_when_it_is_the_input(command, refused, data, source):
    for split in ("train", "test"):
        command("data", "convert", data, "--out", f"set/{split}.h5")
    os.symlink("set/test.h5", "link.h5")
    os.link("set/test.h5", "hard.h5")
    refused("the input itself", "data", "convert", source, "--size", 8, "--out", "set/test.h5", "--force")
    assert wholepart.read("set").size == (16, 16)


def test_python_calls_keep_inputs_and_foreign_files(data):
    model = wholepart.load(FLAT).adjust(iterations=0)
    Path("home").mkdir()
    Path("home/found.h5").touch()
    wholepart.predict(model, data, "~/found.h5", observe=[0], posterior_samples=0, force=True)
    with pytest.raises(InputError, match="the input itself"):
        wholepart.predict(model, wholepart.read("~/found.h5").subset([0]), "home/found.h5", force=True)
    with pytest.raises(InputError, match="not even --force"):
        wholepart.load("welis3d-clevr-mv").sample()[0].save(data, force=True)


@pytest.mark.parametrize("force", [False, True])
def test_of_two_writers_the_second_is_refused(force):
    first, second, third = (ResultFile("out", "infer", force=force) for _ in range(3))
    with first.replacing() as path:
        path.write_text(first.signature)
        with pytest.raises(InputError, match="another job is writing"), second.replacing():
            pass
    with pytest.raises(InputError, match="meanwhile"), third.replacing():
        pass
    assert contents(".") == {"out": first.signature.encode()}


def test_a_file_that_another_program_writes_meanwhile_is_kept():
    def write():
        with ResultFile("out", "infer", force=True).replacing() as path:
            path.write_text("ours")
            Path("out").write_text("theirs")

    with pytest.raises(InputError, match="meanwhile"):
        write()
    assert contents(".") == {"out": b"theirs"}


def test_a_replacement_waits_for_a_reader_as_on_windows(monkeypatch):
    refusals, rename = [PermissionError()], Path.replace

    def replace(path, target):
        if refusals:
            raise refusals.pop()
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", replace)
    with replacing(Path("out")) as path:
        path.write_text("new")
    assert contents(".") == {"out": b"new"}


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_tensors_do_not_keep_their_file_mapped(tmp_path):
    write_tensors(tmp_path / "mapped.safetensors", wholepart.load(FLAT).state_dict())
    tensors = read_tensors(tmp_path / "mapped.safetensors")[0]
    assert tensors
    assert "mapped.safetensors" not in Path("/proc/self/maps").read_text()


def test_a_run_stays_until_its_replacement_is_finished(command, data, monkeypatch):
    first = train(data, "~/run")
    Path("home/run/notes.txt").write_text("mine")
    before = contents("home/run")
    expected = train(data, "apart", init="~/run", steps=4)
    with monkeypatch.context() as patch:
        interrupt_at(patch, [1])
        with pytest.raises(KeyboardInterrupt):
            train(data, "~/run", init="~/run", steps=4, force=True)
    assert contents("home/run").items() > before.items()
    with pytest.raises(InputError, match="the input itself"):
        train(data, "~/run", init="~/run/replacement.partial", force=True)

    status, _, errors = command("train", "nem", data, "--out", "~/run", "--resume")
    assert (status, "1 process" in errors) == (0, True)
    assert contents("home/run").keys() == before.keys()
    assert json.loads(Path("home/run/run.json").read_text())["steps"] == 4
    assert not same_weights(wholepart.load("~/run"), first)
    if DEVICE == "cpu":  # A GPU sums gradients in no fixed order.
        assert same_weights(wholepart.load("~/run"), expected)


@pytest.mark.parametrize("name", ["weights.safetensors", "preview.png", "run.json"])
def test_training_never_replaces_a_file_that_is_no_runs(data, name):
    Path("run").mkdir()
    Path("run", name).write_text('{"model": "mine"}')
    with pytest.raises(InputError, match="not even --force"):
        train(data, force=True)
    assert contents("run") == {name: b'{"model": "mine"}'}


def test_training_keeps_weights_without_a_checkpoint_and_its_own_input(data):
    train(data)
    record = Path("run/run.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"finished": False}))
    Path("run/checkpoint.safetensors").unlink()
    Image.new("RGB", (16, 16)).save("run/preview.png")
    before = contents("run")
    with pytest.raises(InputError, match="--init"):
        train(data, resume=True, force=True)
    with pytest.raises(InputError, match="the input itself"):
        train("run/preview.png", force=True)
    assert contents("run") == before


def test_a_run_that_was_finished_meanwhile_is_kept(data, monkeypatch):
    train(data, "other")

    def read(source, split):
        shutil.copytree("other", "run")
        return wholepart.read(source)

    monkeypatch.setattr("wholepart.training.job.read", read)
    with pytest.raises(InputError, match="another job"):
        train(data, force=True, seed=1)
    assert contents("run") == contents("other")


def test_reproduce_keeps_the_users_files_and_follows_its_data(command, refused, clevr):
    def write(name, rows):
        Path("mine", name).unlink(missing_ok=True)
        write_h5(Path("mine", name), clevr.arrays(rows, ["image", "pose", "intrinsics", "label"], range(4)))

    Path("mine").mkdir()
    write("train.h5", [0, 1])
    write("test.h5", [2])
    words = "reproduce", "flow", "--sets", "mine", "--models", "welis3d-clevr-mv", "--out"
    Path("flow.md").write_text("my notes")
    refused("move it", *words, ".")
    assert Path("flow.md").read_text() == "my notes"
    first = command(*words, "~/out")[1]
    write("test.h5", [3])
    assert first != command(*words, "~/out")[1] == command(*words, "fresh")[1]


def test_bundled_weights_are_not_calibrated_in_place(refused, data):
    refused("calibrate a copy", "calibrate", FLAT, data, "--force")
