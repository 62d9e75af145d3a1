"""Keeps Ctrl-C and SIGTERM from being lost."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

RESEND_SECONDS = 0.01  # by which the callback that dropped a signal has returned


class Terminated(BaseException):
    """As KeyboardInterrupt, for SIGTERM."""


@contextmanager
def no_lost_signals() -> Iterator[None]:
    """Python drops what is raised inside a weak reference's callback, and h5py runs one after most calls.

    A signal that is dropped in this block is sent again, and arrives before the block ends.
    """
    if threading.current_thread() is not threading.main_thread():  # No other gets signals.
        yield
        return
    report = sys.unraisablehook
    senders: list[threading.Timer] = []

    def send_again(lost: Any) -> None:
        if number := {KeyboardInterrupt: signal.SIGINT, Terminated: signal.SIGTERM}.get(lost.exc_type):
            senders.append(threading.Timer(RESEND_SECONDS, signal.raise_signal, (number,)))
            senders[-1].start()
        else:
            report(lost)

    sys.unraisablehook = send_again
    try:
        yield
    finally:
        sys.unraisablehook = report
        for sender in senders:
            sender.join()
