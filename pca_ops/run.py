"""The caller's handle on a running job: who runs it, how far it is, and how to stop it."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from pca_ops.errors import Cancelled

log = logging.getLogger("pca_ops")

SECONDS_BETWEEN_PROGRESS_LINES = 10


@dataclass(kw_only=True)
class Run:
    """Pass one as `run=` to watch a job or to cancel it from another thread."""

    dag_id: str | None = None
    task_id: str | None = None
    dag_run_id: str | None = None
    map_index: int | None = None
    region: str | None = None  # tells apart the iterations of an Airflow loop, which share all of the above
    # Shared by all tries at one piece of work. A retry returns what an earlier try committed.
    retry_key: str | None = None
    is_retry: bool = False
    # Called with the stage, its rows so far and its total where known. Without it, progress is logged.
    on_progress: Callable[[str, int, int | None], None] | None = None
    # Called just before the job's rows or version become public. It may still cancel the job.
    before_commit: Callable[[], None] | None = None
    # Filled in by a job that writes a table: the source columns behind each column written.
    lineage: dict[str, list[str]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._cancelled = threading.Event()
        self._interrupts: list[Callable[[], object]] = []
        self._last_line = time.monotonic()

    def cancel(self) -> None:
        """Interrupt the job's queries. It commits nothing, unless its commit has already begun."""
        self._cancelled.set()
        for interrupt in list(self._interrupts):
            with suppress(Exception):  # the query may have just ended, or its connection died
                interrupt()

    def check(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled("The job was cancelled. Nothing was committed.")

    def last_check(self) -> None:
        if self.before_commit:
            self.before_commit()
        self.check()

    def sleep(self, seconds: float) -> None:
        self._cancelled.wait(seconds)
        self.check()

    @contextmanager
    def interruptible(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """While inside, `cancel` calls `interrupt`."""
        self._interrupts.append(interrupt)
        try:
            self.check()
            yield
        finally:
            self._interrupts.remove(interrupt)

    def progress(self, stage: str, rows: int, total: int | None) -> None:
        self.check()
        if self.on_progress:
            self.on_progress(stage, rows, total)
        elif time.monotonic() - self._last_line > SECONDS_BETWEEN_PROGRESS_LINES:
            self._last_line = time.monotonic()
            log.info("%s: %s rows%s", stage, f"{rows:,}", f" of about {total:,}" if total else "")
