"""What the benchmarks share. Run them on an idle Linux machine."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

Job = Callable[[], object]
MISSED: list[str] = []
SLOWDOWN = float(os.environ.get("SLOWDOWN", "1"))
"""How many times slower this CPU is than the one that tabletop3d's targets are for: see docs/tabletop3d.md."""


def seconds(job: Job, repeats: int = 1) -> float:
    """The median."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def show(name: str, value: float, unit: str, limit: float | None = None, *, least: float | None = None) -> None:
    """The target, if there is one, is to stay under `limit` or to reach `least`."""
    is_met = (limit is None or value <= limit) and (least is None or value >= least)
    target = least if limit is None else limit
    verdict = "" if target is None else f"  target {target:g}: {'met' if is_met else 'MISSED'}"
    print(f"{name:<80}{value:9.4g} {unit}{verdict}", flush=True)
    if not is_met:
        MISSED.append(name)


def finish() -> None:
    """Ends a benchmark, with the exit status 1 if it missed a target."""
    sys.exit(f"missed: {'; '.join(MISSED)}" if MISSED else 0)


def compare(name: str, jobs: Mapping[int, Job], repeats: int = 3) -> None:
    """Times a small and a large job, given by their sizes. Time should grow no faster than size."""
    (few, small), (many, large) = ((size, seconds(job, repeats)) for size, job in jobs.items())
    show(f"{name}: {few:,} take {small:.3g} s, {many:,} take {large:.3g} s", large / small, "times", many / few)


def python(*words: str, folder: Path | str) -> float:
    """Runs a fresh interpreter in `folder`, and gives its peak memory in GB."""
    job = subprocess.Popen([sys.executable, *words], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise ChildProcessError(f"{' '.join(words)} failed")
    return usage.ru_maxrss / 1e6


def command(words: str, folder: Path | str) -> float:
    return python("-m", "wholepart", *words.split(), folder=folder)
