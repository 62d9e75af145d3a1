"""Makes Ctrl-C and SIGTERM end a command promptly, and tidily."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from wholepart.interrupts import Terminated, no_lost_signals


@contextmanager
def unwinding_signals() -> Iterator[None]:
    """Both unwind the block, which removes its unfinished files. SIGTERM then takes its usual course."""

    def terminate(number: int, frame: object) -> None:
        raise Terminated

    previous = signal.signal(signal.SIGTERM, terminate)
    try:
        with no_lost_signals():
            yield
    except Terminated:
        signal.signal(signal.SIGTERM, previous)
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM) from None
    finally:
        signal.signal(signal.SIGTERM, previous)
