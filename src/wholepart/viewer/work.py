"""The viewer's queue of work. The browser's events only add to it, and one thread does it, in order."""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Condition

from wholepart.errors import InputError

TYPING_PAUSE = 0.6  # seconds without a key, after which a text is taken to be finished


@dataclass(frozen=True)
class Job:
    run: Callable[[], object]
    busy: str = ""
    """What the page says while it runs, if it may take long."""
    key: object = None
    """It takes the place of the job before it if that has the same key, as each step of a slider does."""
    delay: float = 0.0
    """Seconds for which it waits to be replaced, unless another job follows it."""
    made: float = field(default_factory=time.monotonic)


class Work:
    def __init__(self) -> None:
        self._jobs: deque[Job] = deque()
        self._changed = Condition()
        self._is_woken = False

    @property
    def is_empty(self) -> bool:
        return not self._jobs

    def put(self, job: Job) -> None:
        with self._changed:
            if job.key is not None and self._jobs and self._jobs[-1].key == job.key:
                self._jobs.pop()
            self._jobs.append(job)
            self.wake()

    def wake(self) -> None:
        """Ends `wait`, so that the page is drawn again."""
        with self._changed:
            self._is_woken = True
            self._changed.notify()

    def wait(self, seconds: float) -> bool:
        """Gives whether there is anything to do or to draw."""
        with self._changed:
            is_woken = self._changed.wait_for(lambda: self._is_woken, seconds)
            self._is_woken = False
            return is_woken or bool(self._jobs)

    def take(self) -> Job | None:
        """The next job, if one is due."""
        with self._changed:
            if not self._jobs or (len(self._jobs) == 1 and time.monotonic() < self._jobs[0].made + self._jobs[0].delay):
                return None
            return self._jobs.popleft()


def attempt(job: Callable[[], object]) -> str:
    """Gives what went wrong, if anything. No fault may end the server, since the user's edits would go with it."""
    try:
        job()
    except (InputError, OSError) as error:
        return str(error)
    except Exception as error:
        logging.getLogger(__name__).exception("the viewer met an unexpected fault")
        return f"That failed unexpectedly ({type(error).__name__}). Your edits are kept; the terminal has the details."
    return ""
