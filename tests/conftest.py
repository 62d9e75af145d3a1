import importlib.util
import os
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from child import Job
from hypothesis import settings

import wholepart
from wholepart.cli import main

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# With it, importing MuJoCo may load OSMesa, after which Triton crashes as PyTorch imports it: each has its own LLVM.
os.environ.pop("MUJOCO_GL", None)

SHARED = Path(__file__).parents[2] / "shared"
RELEASED_WELIS3D = Path(__file__).parent / "stored/format-1/welis3d"  # what 0.1.0 bundled as welis3d-clevr-mv
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TINY = {"resolution": 16, "batch": 2, "quiet": True}


def write_h5(path, arrays, version=1):
    with h5py.File(path, "w") as file:
        file.attrs["format"] = version
        for name, array in arrays.items():
            file[name] = array
    return path


def read_h5(path):
    with h5py.File(path) as file:
        return {name: file[name][()] for name in file}


def same_weights(a, b):
    return all(torch.equal(x, y) for x, y in zip(a.state_dict().values(), b.state_dict().values(), strict=True))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c():
    """A shell's background jobs ignore it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def clevr():
    return wholepart.read("clevr-mv:test")


@pytest.fixture
def arrays(clevr):
    """Six scenes of four views, at a quarter of the size."""
    small = {}
    for name, array in clevr.arrays(range(6)).items():
        array = array if name in ("count", "position") else array[:, :4]
        if name in ("image", "label", "amodal"):
            array = array[:, :, 2::4, 2::4] if name == "image" else array[..., 2::4, 2::4]
        small[name] = np.array(array / 4 if name == "intrinsics" else array)
    return small


@pytest.fixture
def data(arrays, tmp_path):
    return write_h5(tmp_path / "data.h5", arrays)


@pytest.fixture
def command(capsys):
    """Runs the command in this process, and gives its exit status, output and errors."""

    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def start(tmp_path):
    """Starts the command as a `child.Job`, and leaves none behind."""
    pytest.importorskip("tyro")
    jobs = []

    def begin(*words, **conditions):
        jobs.append(Job(words, tmp_path / f"log-{len(jobs)}.txt", conditions))
        return jobs[-1]

    yield begin
    for job in jobs:
        job.process.kill()


@pytest.fixture
def refused(command):
    def check(message, *words):
        status, _, errors = command(*words)
        assert status != 0
        assert message in errors
        assert "Traceback" not in errors

    return check


def shared(name):
    """A reference file that is kept beside the checkout."""
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not beside the checkout")
    return SHARED / name


def shared_module(name):
    spec = importlib.util.spec_from_file_location("reference", shared(name))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def reference():
    return shared_module("score.py")


@pytest.fixture
def mnist(monkeypatch):
    monkeypatch.setenv("WHOLEPART_MNIST", str(shared("samples/mnist")))
