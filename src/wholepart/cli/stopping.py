"""Makes Ctrl-C and SIGTERM end a command promptly, and tidily."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Terminated(BaseException):
    """As KeyboardInterrupt, for SIGTERM."""


@contextmanager
def unwinding_signals() -> Iterator[None]:
    """Both unwind the block, which removes its unfinished files. SIGTERM then takes its usual course."""
    report = sys.unraisablehook

    def terminate(number: int, frame: object) -> None:
        raise Terminated

    def send_again(lost: Any) -> None:
        """Python drops what is raised inside a weak reference's callback, and h5py runs one after most calls."""
        if number := {KeyboardInterrupt: signal.SIGINT, Terminated: signal.SIGTERM}.get(lost.exc_type):
            threading.Timer(0.01, signal.raise_signal, (number,)).start()
        else:
            report(lost)

    previous = signal.signal(signal.SIGTERM, terminate)
    sys.unraisablehook = send_again
    try:
        yield
    except Terminated:
        signal.signal(signal.SIGTERM, previous)
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM) from None
    finally:
        signal.signal(signal.SIGTERM, previous)
        sys.unraisablehook = report
