"""Renders one batch on other threads while the next is inferred or sampled."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait

import torch

WORKERS = 2


def results_of[Result](jobs: Iterable[Callable[[], Result]], *, pipelined: bool) -> Generator[Result]:
    """The result of each job, in order. Close the generator if it is left early.

    If `pipelined`, the jobs run on other threads while this one makes the next, so they must not draw random numbers.
    Until the last result, each operation of PyTorch's has half of its usual threads.
    """
    threads = torch.get_num_threads()
    if not pipelined or threads == 1:
        yield from (job() for job in jobs)
        return
    workers = ThreadPoolExecutor(WORKERS)
    running: deque[Future[Result]] = deque()
    torch.set_num_threads(threads // 2)
    try:
        for job in jobs:
            running.append(workers.submit(job))
            if len(running) > WORKERS:
                yield running[0].result()
                running.popleft()
        while running:
            yield running[0].result()
            running.popleft()
    finally:
        torch.set_num_threads(threads)
        _stop(workers, running)


def _stop[Result](workers: ThreadPoolExecutor, running: deque[Future[Result]]) -> None:
    """Waits for the jobs that have begun, and holds a Ctrl-C back until then: Python aborts if it exits under them."""
    try:
        wait([future for future in running if not future.cancel()])
    except KeyboardInterrupt:
        _stop(workers, running)
        raise
    workers.shutdown()
