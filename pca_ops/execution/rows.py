"""Passes over a source's rows, in flat memory and on several threads."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa

from pca_ops.execution.chunk import Chunk
from pca_ops.execution.spool import Spool
from pca_ops.execution.threads import blas_threads
from pca_ops.spec.run import Run

# A stream yields its chunks undecoded, so that decoding is shared among the workers.
Stream = Iterable[Callable[[], Chunk]]

WIDE = 2048  # features, past which one chunk at a time on every core takes less memory and no longer


class Mergeable(Protocol):
    def merge(self, other: Self) -> Self: ...


M = TypeVar("M", bound=Mergeable)
T = TypeVar("T")


@dataclass
class Output:
    """Rows to write. `totals` is complete once they have been."""

    n_rows: int
    batches: Iterable[pa.RecordBatch] = field(init=False)
    totals: Any = None
    reads_again: ClassVar[bool] = False  # whether the rows may differ from those of an earlier pass


class Rows(Protocol):
    """A source's rows, wherever the work on them happens. A step always sees at least one chunk."""

    def fold(self, step: Callable[[Chunk], M]) -> M:
        """Apply the step to every chunk, and merge what it returns."""

    def map(self, step: Callable[[Chunk], tuple[pa.RecordBatch, Mergeable]]) -> Output:
        """Turn every chunk into a batch to write. The source is free again when this returns."""

    def close(self) -> None: ...


@dataclass
class StreamedRows:
    """Rows that come to this process."""

    read: Callable[[], AbstractContextManager[list[Stream]]]
    interrupt: Callable[[], None]
    run: Run
    nothing: Chunk  # with the source's columns and no rows
    estimated_rows: int | None
    threads: int
    reread: bool  # whether to spool the rows for later passes

    def __post_init__(self) -> None:
        self._inputs, self._outputs = Spool(), Spool()
        # Freeing one large block makes glibc keep smaller ones for reuse. Otherwise every chunk's memory goes
        # back to the system and is faulted in again, which doubles the time of the maths.
        np.empty(30 << 20, np.uint8)
        self._n_rows: int | None = None  # known after the first pass
        self._open: list[Any] = []

    def fold(self, step: Callable[[Chunk], M]) -> M:
        with closing(self._pass(step, "Reading")) as results:
            total = next(results)
            for result in results:
                total = total.merge(result)
        return total

    def map(self, step: Callable[[Chunk], tuple[pa.RecordBatch, Mergeable]]) -> Output:
        output = Output(self._n_rows or 0)

        def scored() -> Iterator[pa.RecordBatch]:
            self._open.append(results := self._pass(step, "Scoring"))
            for batch, totals in results:
                output.totals = totals if output.totals is None else output.totals.merge(totals)
                if batch.num_rows:
                    yield batch

        def replayed() -> Iterator[pa.RecordBatch]:
            done = 0
            for load in self._outputs.loaders():
                yield (batch := pa.RecordBatch.from_pydict(load().columns))
                self.run.progress("Writing", done := done + batch.num_rows, output.n_rows)

        if self._n_rows is not None and self.reread:
            output.batches = scored()
            return output
        # Finish reading before any lock is taken: a slow source must not hold up the destination.
        for batch in scored():
            self._outputs.add(
                Chunk(np.empty((0, batch.num_rows)), dict(zip(batch.schema.names, batch.columns, strict=True)))
            )
        output.n_rows, output.batches = self._n_rows or 0, replayed()
        return output

    def close(self) -> None:
        for each in [*self._open, self._inputs, self._outputs]:
            each.close()

    def _pass(self, step: Callable[[Chunk], T], stage: str) -> Any:
        spooled = self.reread and self._n_rows is not None
        total = self._n_rows or self.estimated_rows

        def work(load: Callable[[], Chunk]) -> tuple[int, T]:
            chunk = load()
            if self.reread and not spooled:
                self._inputs.add(chunk)
            return len(chunk), step(chunk)

        def results(streams: Sequence[Stream], stop: Callable[[], None]) -> Iterator[T]:
            done, workers = 0, 1 if len(self.nothing.numbers) > WIDE else self.threads
            with (
                blas_threads(self.threads // workers),
                closing(_in_parallel(streams, work, workers, self.run.check, stop)) as finished,
            ):
                for count, result in finished:
                    self.run.progress(stage, done := done + count, total)
                    yield result
            self._n_rows = done
            if not done:
                yield step(self.nothing)

        if spooled:
            yield from results([self._inputs.loaders()], lambda: None)
        else:
            with self.read() as streams:
                yield from results(streams, self.interrupt)


def _in_parallel(
    streams: Sequence[Iterable[Any]], work: Callable[[Any], T], workers: int, check: Callable, stop: Callable
) -> Any:
    """Drain each stream on its own thread into a pool. The queue's bound is what keeps memory flat."""
    pending: queue.Queue[Future | None] = queue.Queue(workers + 1)
    abandoned = threading.Event()

    def drain(stream: Iterable[Any]) -> None:
        try:
            for item in stream:
                if abandoned.is_set():
                    break
                pending.put(pool.submit(partial(work, item)))
        except BaseException as error:
            failed: Future = Future()
            failed.set_exception(error)
            pending.put(failed)
        finally:
            pending.put(None)

    with ThreadPoolExecutor(workers) as pool:
        for stream in streams:
            threading.Thread(target=drain, args=(stream,), daemon=True).start()
        live = len(streams)
        try:
            while live:
                try:
                    future = pending.get(timeout=0.2)
                except queue.Empty:
                    check()  # a cancel may have come just before the query began
                    continue
                if future is None:
                    live -= 1
                else:
                    yield future.result()
        finally:
            abandoned.set()
            while live:
                try:
                    live -= pending.get(timeout=0.1) is None
                except queue.Empty:
                    with suppress(Exception):  # the error that brought us here is the one to report
                        stop()
