"""A job on its own thread. Signals reach only the main thread, and only between driver calls."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Generic, TypeVar

from pca_ops.spec.run import Run

R = TypeVar("R")

POLL_SECONDS = 0.1
# A cancel that arrives between two queries interrupts neither, so it is sent again.
SECONDS_BETWEEN_CANCELS = 0.5


class Worker(Generic[R]):
    def __init__(self, run: Run) -> None:
        self._run = run
        self._stopping = False

    def stop(self) -> None:
        """Only sets a flag, so a signal handler may call it whatever locks the main thread holds."""
        self._stopping = True

    def call(self, job: Callable[[], R]) -> R:
        """Return or raise as the job does. Whatever interrupts the wait, the job has ended before this returns."""
        outcome: Future[R] = Future()

        def work() -> None:
            try:
                outcome.set_result(job())
            except BaseException as error:
                outcome.set_exception(error)

        if self._stopping:
            self._run.cancel()
        # The copied context carries the task's identity into the thread's log records.
        threading.Thread(target=contextvars.copy_context().run, args=[work], name="pca-ops", daemon=True).start()
        try:
            while not (self._stopping or outcome.done()):
                wait([outcome], POLL_SECONDS)
        finally:  # execution_timeout and Ctrl-C arrive as exceptions
            while not outcome.done():
                self._run.cancel()
                wait([outcome], SECONDS_BETWEEN_CANCELS)
        return outcome.result()
