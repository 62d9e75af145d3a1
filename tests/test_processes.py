"""Training under ``torchrun``, with two real processes on the CPU."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import write_h5

import wholepart
from wholepart.models import MODELS

pytest.importorskip("tyro")
SMALL = ["--resolution", "16", "--batch", "2", "--resume"]


def torchrun(folder, *words):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    launcher += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    settings = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "ACCELERATE_MIXED_PRECISION": "fp16"}
    return subprocess.Popen([*launcher, *words], cwd=folder, env=os.environ | settings)


def record(folder):
    return json.loads((folder / "run.json").read_text())


def test_two_processes_train_one_model(arrays, tmp_path):
    """Most scenes have one view, so that the processes often use different parts of a model."""
    write_h5(tmp_path / "data.h5", arrays | {"valid": np.arange(4) < np.array([[1], [1], [4], [1], [1], [3]])})
    from_images = [name for name, family in MODELS.items() if not family.model_class().learns_from_geometry]
    jobs = [(model, "--steps", "14") for model in from_images] + [("welis3d", "--minutes", "0.05")]
    commands = [["train", m, "data.h5", "--out", f"{i}/run", *SMALL, *rest] for i, (m, *rest) in enumerate(jobs)]
    replacing = ["train", "nem", "data.h5", "--out", "replaced/run", *SMALL[:-1], "--force", "--steps"]
    commands += [[*replacing, "2"], [*replacing, "3", "--init", "replaced/run"]]
    assert torchrun(tmp_path, Path(__file__).with_name("launched.py"), json.dumps(commands)).wait(240) == 0
    assert [record(tmp_path / "replaced/run")[name] for name in ("steps", "processes", "finished")] == [3, 2, True]
    assert not (tmp_path / "replaced/run/replacement.partial").exists()
    for i in range(len(jobs)):
        first, second = (json.loads((tmp_path / f"facts-{i}-{rank}.json").read_text()) for rank in range(2))
        assert first["weights"] == second["weights"]
        assert first["step"] == second["step"] == record(tmp_path / f"{i}/run")["steps"]
        assert (bool(first["wrote"]), second["wrote"]) == (True, [])
        assert record(tmp_path / f"{i}/run")["processes"] == 2
        small = [[rows for rows in facts["scenes"] if len(rows) == 2] for facts in (first, second)]
        assert small[0]
        assert not any(set(a) & set(b) for a, b in zip(*small, strict=True))
        assert wholepart.load(tmp_path / f"{i}/run").sample().render().image.isfinite().all()


def test_a_run_goes_from_one_process_to_two_and_back(start, data, tmp_path):
    folder = tmp_path / "run"
    words, log = ["train", "welis3d", data, "--out", folder, *SMALL, "--steps"], folder / "metrics.jsonl"
    alone = start(*words, 10**6)
    assert alone.until(lambda: log.exists() and log.stat().st_size)
    alone.end(signal.SIGTERM)
    begun, rows = record(folder)["steps"], log.read_text().count("\n")

    pair = torchrun(tmp_path, "-m", "wholepart", *words, "1000000")
    while pair.poll() is None and log.read_text().count("\n") <= rows:
        time.sleep(0.05)
    pair.terminate()
    pair.wait(60)
    assert (done := record(folder)["steps"]) > begun
    assert record(folder)["processes"] == 2

    assert start(*words, done + 5).end()[0] == 0
    assert [record(folder)[name] for name in ("steps", "processes", "finished")] == [done + 5, 1, True]
