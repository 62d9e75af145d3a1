"""The real command in a process of its own, forked from a server that has imported PyTorch once."""

import multiprocessing
import os
import resource
import signal
import sys
import time

import psutil

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "wholepart.cli.train",
        "wholepart.training.job",
        "wholepart.evaluation.report",
        "matplotlib.figure",
        "torch._dynamo",
    ]
)
PATIENCE = 120


class Job:
    def __init__(self, words, log, conditions):
        self.log, self.process = log, CONTEXT.Process(target=run, args=(list(map(str, words)), log), kwargs=conditions)
        self.process.start()

    def until(self, condition):
        """Waits for the condition, and says whether the job is still running."""
        deadline = time.monotonic() + PATIENCE
        while self.process.is_alive() and not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)
        return self.process.is_alive()

    def end(self, number=None):
        """The exit status and the output, after sending a signal if one is given."""
        if number is not None and self.process.is_alive():
            os.kill(self.process.pid, number)
        self.process.join(PATIENCE)
        assert self.process.exitcode is not None
        output = self.log.read_text()
        assert "Traceback" not in output, output
        return self.process.exitcode, output


def run(words, log, checkpoint_seconds=None, file_bytes=None, more_memory=None):
    """`file_bytes` stands in for a full disk: no file can grow past it."""
    import torch

    from wholepart.cli import main
    from wholepart.training import loop, monitor

    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    monitor.RunMonitor.draw_curves = lambda self: None  # the slowest part of a short run
    if checkpoint_seconds is not None:
        loop.CHECKPOINT_SECONDS = checkpoint_seconds
    if file_bytes is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    if more_memory is not None:
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + more_memory,) * 2)
    sys.exit(main(words))
