"""Chunks kept on disk, so that a second pass needs no second read."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa

from pca_ops.execution.chunk import Chunk
from pca_ops.spec.errors import TransientError


class _Entry(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    transposed: bool
    schema: pa.Schema
    column_bytes: int


class Spool:
    """The file has no name, so no other user can open it and no crash can leave it behind."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._entries: list[_Entry] = []
        self._lock = threading.Lock()

    def add(self, chunk: Chunk) -> None:
        transposed = not chunk.numbers.flags.c_contiguous
        numbers = np.ascontiguousarray(chunk.numbers.T if transposed else chunk.numbers)
        batch = pa.RecordBatch.from_pydict(chunk.columns)
        columns = batch.serialize()
        try:
            with self._lock:
                self._file = self._file or tempfile.TemporaryFile(prefix="pca-ops-")  # noqa: SIM115
                offset = self._file.seek(0, 2)
                self._file.write(numbers.ravel().data)
                self._file.write(columns)
                self._file.flush()
                self._entries.append(
                    _Entry(offset, numbers.shape, numbers.dtype, transposed, batch.schema, len(columns))
                )
        except OSError as error:
            raise TransientError(
                f"Couldn't spool the rows to {tempfile.gettempdir()}: {error.strerror}. Nothing was changed. "
                "Free some space there, or point TMPDIR at a larger disk."
            ) from None

    def loaders(self) -> Iterator[Callable[[], Chunk]]:
        return (partial(self._load, entry) for entry in self._entries)

    def _load(self, entry: _Entry) -> Chunk:
        assert self._file
        numbers = np.empty(entry.shape, entry.dtype)
        with self._lock:
            self._file.seek(entry.offset)
            self._file.readinto(numbers.ravel().data)  # type: ignore[attr-defined]
            columns = self._file.read(entry.column_bytes)
        batch = pa.ipc.read_record_batch(pa.py_buffer(columns), entry.schema)
        return Chunk(
            numbers.T if entry.transposed else numbers, dict(zip(batch.schema.names, batch.columns, strict=True))
        )

    def close(self) -> None:
        if self._file:
            self._file.raw.close()  # type: ignore[attr-defined]  # a flush would fail again on a full disk
