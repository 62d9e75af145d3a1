"""Jobs that overlap give what they give one after another, and leave PyTorch's threads as they were."""

import signal
import threading
import time
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import torch
from conftest import read_h5

import wholepart
from wholepart.data import scene_set
from wholepart.evaluation.pipelining import WORKERS, results_of
from wholepart.evaluation.samples import SAMPLE_BATCH, write_samples


@pytest.fixture(autouse=True)
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_results_keep_their_order_when_a_later_job_ends_first():
    has_ended = threading.Event()

    def second():
        has_ended.set()
        return "second"

    jobs = [lambda: has_ended.wait(60) and "first", second, lambda: "third"]
    assert list(results_of(jobs, pipelined=True)) == ["first", "second", "third"]
    assert torch.get_num_threads() == 2


def test_only_a_few_jobs_are_made_before_their_results_are_taken():
    numbers = iter(range(100))
    with closing(results_of((partial(int, number) for number in numbers), pipelined=True)) as results:
        assert next(results) == 0
    assert next(numbers) == WORKERS + 1
    assert torch.get_num_threads() == 2


def test_a_jobs_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(results_of([int, lambda: 1 / 0, int, int], pipelined=True))
    assert torch.get_num_threads() == 2


def test_further_interrupts_do_not_leave_a_job_running():
    has_begun, has_ended = threading.Event(), threading.Event()

    def interrupting():
        has_begun.set()
        for _ in range(3):
            time.sleep(0.1)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.2)
        has_ended.set()

    def jobs():
        yield interrupting
        has_begun.wait()

    with pytest.raises(KeyboardInterrupt):
        list(results_of(jobs(), pipelined=True))
    assert has_ended.is_set()
    assert torch.get_num_threads() == 2


def test_pipelined_files_are_those_of_one_thread(tmp_path, monkeypatch):
    model = wholepart.load("welis3d-clevr-mv", "cpu")
    scenes = wholepart.read("clevr-mv").subset(range(5))
    monkeypatch.setattr(scene_set, "BATCH_PIXELS", scenes.num_views * 64 * 64)
    assert len(scenes.batches()) == len(scenes)
    for threads in (1, 2):
        torch.set_num_threads(threads)
        wholepart.predict(model, scenes, tmp_path / f"inferred-{threads}.h5", observe=[0, 3, 6])
        write_samples(model, SAMPLE_BATCH + 1, 0, tmp_path / f"sampled-{threads}.h5")
    for name in ("inferred", "sampled"):
        np.testing.assert_equal(read_h5(tmp_path / f"{name}-2.h5"), read_h5(tmp_path / f"{name}-1.h5"))
