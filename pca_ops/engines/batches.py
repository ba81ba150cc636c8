"""From Arrow batches as a driver sends them to chunks."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pca_ops.engines.schema import Kind, Selection
from pca_ops.execution.batching import TEXT_BYTES
from pca_ops.execution.chunk import Chunk, Numbers, chunk_of


def resized(batches: Iterable[pa.RecordBatch], selection: Selection) -> Iterator[pa.RecordBatch]:
    """None has more than the selection's chunk_rows, nor more than TEXT_BYTES of text unless one row has."""
    held: list[pa.RecordBatch] = []
    rows_left, bytes_left = selection.chunk_rows, TEXT_BYTES
    measured = range(selection.n_unbounded)
    for batch in batches:
        while len(batch):
            texts = batch.select(measured)
            count = max(_rows_within(texts[:rows_left], bytes_left), 0 if held else 1)
            held += [batch[:count]] if count else []
            rows_left, bytes_left, batch = rows_left - count, bytes_left - texts[:count].nbytes, batch[count:]
            if len(batch) or not rows_left:
                yield _joined(held)
                held, rows_left, bytes_left = [], selection.chunk_rows, TEXT_BYTES
    if held:
        yield _joined(held)


def _rows_within(batch: pa.RecordBatch, n_bytes: int) -> int:
    if batch.nbytes <= n_bytes:
        return len(batch)
    return bisect_right(range(1, len(batch) + 1), n_bytes, key=lambda count: batch[:count].nbytes)


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def chunk_from(selection: Selection, plain: Any, loose: Sequence[pa.Array], carried: Sequence[pa.Array]) -> Chunk:
    """A chunk from its parts as engines read them. `plain` is a matrix, or a list of arrays."""
    columns = {column.name: array for column, array in zip(selection.carried, carried, strict=True)}
    if not loose and not isinstance(plain, list):
        return Chunk(plain, columns)
    plains, looses = iter(plain), iter(loose)
    numbers = []
    for column in selection.numbers:
        values: pa.Array | NDArray = next(looses if column.kind in (Kind.TEXT, Kind.ARRAY) else plains)
        numbers.append(Numbers(column.name, values, column.size if column.kind is Kind.ARRAY else None))
    return chunk_of(numbers, columns, selection.keys)


def chunk_from_batch(selection: Selection, batch: pa.RecordBatch) -> Chunk:
    """A chunk from a batch of the carried columns, then the loose numbers, then the plain ones."""
    arrays, n_carried = batch.columns, len(selection.carried)
    first_plain = n_carried + len(selection.loose)
    return chunk_from(selection, arrays[first_plain:], arrays[n_carried:first_plain], arrays[:n_carried])


def chunk_from_packed(selection: Selection, batch: pa.RecordBatch) -> Chunk:
    """The same, where the plain numbers of each row come as one list."""
    arrays, n_carried, width = batch.columns, len(selection.carried), len(selection.plain)
    plain = arrays.pop().flatten().to_numpy(zero_copy_only=False) if width else np.empty(0)
    return chunk_from(selection, plain.reshape(len(batch), width).T, arrays[n_carried:], arrays[:n_carried])


def no_rows(selection: Selection) -> Chunk:
    return Chunk(np.empty((selection.width, 0)), {column.name: pa.nulls(0) for column in selection.carried})
