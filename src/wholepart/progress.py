"""Telling a user how far a long job is."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

Progress = Callable[[str, int, int], None]
"""Is told what the job is doing, how many steps of that are done, and how many there are; 0 if that is unknown."""

SECONDS_BETWEEN_LINES = 10


def silent(activity: str, done: int, total: int) -> None:
    """For a job that nobody watches."""


def counted[T](items: Sequence[T], activity: str, progress: Progress) -> Iterator[T]:
    for done, item in enumerate(items):
        progress(activity, done, len(items))
        yield item


@contextmanager
def shown(subject: str) -> Iterator[Progress]:
    """On standard error: a bar in a terminal, and otherwise a line for each activity, repeated while that lasts."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal:
        yield _Lines(subject)
        return
    columns = bars.TextColumn("{task.description}", markup=False), bars.BarColumn(), bars.TimeElapsedColumn()
    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(subject, total=None)

        def update(activity: str, done: int, total: int) -> None:
            bar.tasks[task].total = total or None  # Without a total, the bar pulses.
            bar.update(task, description=_described(subject, activity, done, total), completed=done)

        yield update


class _Lines:
    def __init__(self, subject: str) -> None:
        self.subject = subject
        self.activity = ""
        self.printed_at = 0.0

    def __call__(self, activity: str, done: int, total: int) -> None:
        if activity != self.activity or time.monotonic() > self.printed_at + SECONDS_BETWEEN_LINES:
            self.activity = activity
            self.printed_at = time.monotonic()
            print(_described(self.subject, activity, done, total), file=sys.stderr, flush=True)


def _described(subject: str, activity: str, done: int, total: int) -> str:
    return f"{subject}: {activity}" + (f", {done} of {total}" if done and total else "")
