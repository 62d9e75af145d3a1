"""What the real command does when it is killed, runs out of room, or is given files that lie."""

import json
import random
import shutil
import signal
import struct
import time
import zipfile

import h5py
import numpy as np
import pytest
import torch
from conftest import same_weights, write_h5
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import wholepart
from wholepart import InputError
from wholepart.runs.record import BUNDLED
from wholepart.tensor_file import read_tensors, write_tensors

RUN, STEPS, GIGABYTE = "welis3d-clevr-mv", 40, 1 << 30
with_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def train(start, data, tmp_path):
    def begin(folder="run", steps=STEPS, *more, **conditions):
        small = "--resolution", 16, "--batch", 2, "--pixels", 32, "--resume", "--steps", steps
        return start("train", "welis3d", data, "--out", tmp_path / folder, *small, *more, **conditions)

    return begin


def record(folder):
    return json.loads((folder / "run.json").read_text())


def stamp(path):
    return path.stat().st_mtime_ns if path.exists() else None


def test_killed_at_20_random_moments_a_run_ends_as_an_unbroken_one(train, tmp_path):
    """It saves at every step, so that many of the kills fall inside a write."""
    whole, folder, rng, reached = train("whole"), tmp_path / "run", random.Random(0), []
    for kill in range(20):
        # It waits for the folder to be made or reopened, or for a checkpoint; then it takes aim.
        watched = folder / ("checkpoint.safetensors" if kill % 2 else "run.json")
        before, job = stamp(watched), train(checkpoint_seconds=0)
        assert job.until(lambda watched=watched, before=before: stamp(watched) != before)
        time.sleep(rng.uniform(0, 0.3) ** 2)
        assert job.end(signal.SIGKILL)[0] == -signal.SIGKILL
        if (path := folder / "checkpoint.safetensors").exists():
            reached.append(json.loads(read_tensors(path)[1]["state"])["position"]["step"])
    assert reached == sorted(reached)
    assert len(set(reached)) > 5
    assert (train().end()[0], whole.end()[0]) == (0, 0)
    assert same_weights(wholepart.load(folder), wholepart.load(tmp_path / "whole"))
    assert not list(folder.glob("*.partial"))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGINT, 130)])
def test_a_signal_saves_first_and_the_same_command_goes_on(train, tmp_path, number, status):
    folder = tmp_path / "run"
    job = train(steps=10**6)
    assert job.until(lambda: (folder / "metrics.jsonl").exists() and (folder / "metrics.jsonl").stat().st_size)
    assert job.end(number)[0] == status
    assert (done := record(folder)["steps"]) >= 50
    assert train(steps=done + 5).end()[0] == 0
    assert (record(folder)["steps"], record(folder)["finished"]) == (done + 5, True)


def test_two_runs_cannot_write_into_one_folder(train, tmp_path):
    first = train(steps=10**6)
    assert first.until((tmp_path / "run/metrics.jsonl").exists)
    status, output = train(steps=10**6).end()
    assert (status, "another job" in output, first.process.is_alive()) == (1, True, True)


def test_a_full_disk_or_a_torn_checkpoint_leaves_the_last_good_one(train, tmp_path):
    whole, folder, path = train("whole"), tmp_path / "run", tmp_path / "run/checkpoint.safetensors"
    job = train(checkpoint_seconds=0)
    assert job.until(lambda: path.exists() and record(folder)["steps"] > 8)
    job.end(signal.SIGTERM)
    good = path.read_bytes()

    status, output = train(file_bytes=100_000).end()
    assert (status, "File too large" in output, path.read_bytes() == good) == (1, True, True)
    assert wholepart.load(folder).sample().count.shape == (1,)

    path.write_bytes(good[:-5000] + bytes(5000))  # its length is right, but its end never reached the disk
    status, output = train().end()
    assert (status, "spare copy" in output, whole.end()[0]) == (0, True, 0)
    assert same_weights(wholepart.load(folder), wholepart.load(tmp_path / "whole"))

    (folder / "weights.safetensors").write_bytes(b"")
    assert train().end()[0] == 0
    assert same_weights(wholepart.load(folder), wholepart.load(tmp_path / "whole"))


WRITERS = {
    "infer": ("infer", "gmioo-rgb3-shapes", "rgb3-shapes", "--posterior-samples", 0, "--iterations", 0),
    "sample": ("sample", "gmioo-rgb3-shapes", "--count", 50_000),
    "convert": ("data", "convert", "rgb1-shapes:train"),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("fault", ["SIGKILL", "SIGTERM", "SIGINT", "full disk"])
def test_an_interrupted_writer_leaves_the_old_file_and_no_new_one(start, tmp_path, writer, fault):
    (out := tmp_path / "out/out.h5").parent.mkdir()
    old = f"Written by wholepart {writer.replace('convert', 'data convert')}."
    out.write_text(old)
    job = start(*WRITERS[writer], "--out", out, "--force", file_bytes=200_000 if fault == "full disk" else None)
    if fault != "full disk":
        assert job.until(lambda: any(path.stat().st_size > 10_000 for path in out.parent.iterdir()))
    status, output = job.end(getattr(signal, fault, None))
    assert status == {"SIGKILL": -9, "SIGTERM": -15, "SIGINT": 130, "full disk": 1}[fault], output
    assert out.read_text() == old
    left = sorted(path.suffix for path in out.parent.iterdir() if path != out)
    assert left == [".lock", ".partial"] * (fault == "SIGKILL")


@pytest.mark.parametrize("model", ["welis3d", "welis", "mulmon", "gmioo", "air", "nem"])
def test_a_wild_learning_rate_gives_finite_weights_or_says_why_not(command, data, tmp_path, model):
    pytest.importorskip("tyro")
    small = "--resolution", 16, "--batch", 2, "--steps", 40
    status, _, errors = command("train", model, data, "--out", tmp_path, "--lr", 1, *small)
    if status:
        assert "lower --lr" in errors
    else:
        assert wholepart.load(tmp_path).sample(seed=0).render().image.isfinite().all()


def claiming(path, **shapes):
    """Arrays that are declared, but not written."""
    with h5py.File(path, "a") as file:
        for name, shape in shapes.items():
            file.create_dataset(name, shape, np.float32 if name == "viewpoint" else np.uint8, chunks=True)
    return path


def test_a_size_past_a_limit_is_refused_under_a_memory_cap(start, data, tmp_path):
    def image(name, *shape):
        return write_h5(tmp_path / name, {"image": np.zeros((*shape, 3), np.uint8)})

    run = shutil.copytree(BUNDLED / RUN, tmp_path / "run")
    facts = record(run)
    (run / "run.json").write_text(json.dumps(facts | {"rig": facts["rig"] | {"height": 10**5, "width": 10**5}}))
    header = shutil.copytree(BUNDLED / RUN, tmp_path / "header")
    (header / "weights.safetensors").write_bytes(struct.pack("<Q", 1 << 40) + b"{}")
    (obsurf := tmp_path / "obsurf/images").mkdir(parents=True)
    with zipfile.ZipFile(obsurf.parent / "metadata.npz", "w") as archive, archive.open("camera_pos.npy", "w") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**10, 3, 3)})
    (tmp_path / "huge.ppm").write_bytes(b"P6 60000 60000 255\n")
    out = "--out", tmp_path / "out.h5"

    for message, *words in [
        ("holds only 0 bytes", "eval", RUN, claiming(tmp_path / "a.h5", image=(1, 10, 50_000, 50_000, 3))),
        ("holds only 0 bytes", "eval", RUN, claiming(tmp_path / "b.h5", image=(100, 10, 64, 64, 3))),
        ("holds only 0 bytes", "eval", RUN, claiming(image("c.h5", 1, 4, 2, 2), viewpoint=(1, 4, 10**8))),
        ("limit of 255 objects", "eval", RUN, claiming(image("d.h5", 1, 1, 2, 2), amodal=(1, 1, 300, 2, 2))),
        ("100,000 views", "eval", RUN, image("e.h5", 1, 100_001, 1, 1)),
        ("past the limit", "infer", RUN, data, "--size", "50000x50000", *out),
        ("from 1 to 64", "eval", RUN, data, "--slots", 10**6),
        ("at most 20,000,000", "sample", RUN, "--count", 10**12, *out),
        ("past the limit", "sample", run, *out),
        ("truncated or damaged", "sample", header, *out),
        ("more values than memory holds", "data", "show", obsurf.parent),
        ("exceeds limit", "infer", "gmioo-rgb3-shapes", tmp_path / "huge.ppm", *out),
        ("between 1 and 2,048", "data", "make", "tabletop", "--size", "9000", *out),
    ]:
        status, output = start(*words, more_memory=GIGABYTE).end()
        assert (status, message in output) == (1, True), output
    assert not out[1].exists()


def test_running_out_of_memory_is_named(start, data, tmp_path):
    words = "train", "mulmon", data, "--out", tmp_path / "run", "--preset", "paper", "--batch", 4096, "--steps", 1
    status, output = start(*words, more_memory=GIGABYTE).end()
    assert (status, "out of memory" in output) == (1, True), output


def test_a_pickle_in_a_run_folder_is_not_run(refused, tmp_path):
    class Payload:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    pytest.importorskip("tyro")
    run = shutil.copytree(BUNDLED / RUN, tmp_path / "run")
    torch.save(Payload(), run / "weights.safetensors")
    refused("damaged", "sample", run, "--out", tmp_path / "out.h5")
    assert not (tmp_path / "ran").exists()


@with_files
@given(place=st.floats(0, 0.999), byte=st.none() | st.integers(0, 255))
def test_damaged_tensors_give_a_message_or_the_right_values(tmp_path, place, byte):
    tensors, path = {"a": torch.arange(9.0), "b": torch.tensor(3)}, tmp_path / "file"
    write_tensors(path, tensors, {"state": "12345"})
    whole, at = path.read_bytes(), int(place * path.stat().st_size)
    path.write_bytes(whole[:at] + (b"" if byte is None else bytes([byte]) + whole[at + 1 :]))
    try:
        found, metadata = read_tensors(path)
    except InputError:
        return
    assert metadata["state"] == "12345"
    assert {name: tensor.tolist() for name, tensor in found.items()} == {"a": list(range(9)), "b": 3}


def places(value, path=()):
    """Every place in a JSON value, but of a list only the first."""
    inner = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    return [place for key, item in inner for place in [(*path, key), *places(item, (*path, key))]]


@pytest.mark.parametrize("name", [RUN, "welis-clevr-mv", "gmioo-rgb3-shapes"])
@settings(with_files, max_examples=60)
@given(choice=st.data(), value=st.sampled_from([None, -1, 0, 10**30, 0.5, float("nan"), "x", [], [[1]], {}, True]))
def test_any_wrong_value_in_a_record_gives_a_message_or_a_working_model(tmp_path, name, choice, value):
    holder = facts = record(BUNDLED / name)
    *path, last = choice.draw(st.sampled_from(places(facts)))
    for key in path:
        holder = holder[key]
    holder[last] = value
    (tmp_path / "run.json").write_text(json.dumps(facts))
    shutil.copy(BUNDLED / name / "weights.safetensors", tmp_path)
    try:
        image = wholepart.load(tmp_path).sample(seed=0).render().image
    except InputError:
        return
    assert image.shape[-1] == 3
