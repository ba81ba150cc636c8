"""How many cores to use, and how they are shared between our threads and those of BLAS."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pca_ops.spec.errors import ArgumentError

T = TypeVar("T")

MAX_DEFAULT_THREADS = 8  # past this the database is the limit, and each reader takes a connection

_lock = threading.RLock()  # re-entrant, as the garbage collector may close an abandoned pass at any point
_asked: list[int] = []  # by each caller now inside blas_threads
_restore = ExitStack()


def default_threads() -> int:
    if setting := os.environ.get("PCA_OPS_THREADS", "").strip():
        if not setting.isdecimal() or not int(setting):
            raise ArgumentError(f"PCA_OPS_THREADS must be a whole number of at least 1, not {setting!r}.")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):  # a container's quota, where there is one
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, -(-quota // period))
    return min(cores, MAX_DEFAULT_THREADS)


@cache
def find_blas() -> Any:
    """Before threadpoolctl 3.7, this search deadlocks with another thread that is importing a compiled module."""
    from threadpoolctl import ThreadpoolController  # not on Spark's executors, which have no use for it

    return ThreadpoolController()


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """The setting is the whole process's, so overlapping callers share the lowest, and the last one out restores it."""
    with _lock:
        if not _asked:
            _restore.enter_context(find_blas().limit(limits=count, user_api="blas"))
        _asked.append(count)
        find_blas().limit(limits=min(_asked), user_api="blas")
    try:
        yield
    finally:
        with _lock:
            _asked.remove(count)
            if _asked:
                find_blas().limit(limits=min(_asked), user_api="blas")
            else:
                _restore.close()


def on_all_cores(work: Callable[[T], None], items: Sequence[T]) -> None:
    if len(items) == 1:
        work(items[0])
        return
    with blas_threads(1), ThreadPoolExecutor(default_threads()) as pool:
        list(pool.map(work, items))
