"""From Arrow batches as a driver sends them to chunks."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pca_ops.engines.schema import Column, Kind, Selection
from pca_ops.execution.batching import TEXT_BYTES
from pca_ops.execution.chunk import Chunk, Numbers, chunk_of

Convert = Callable[[Column, Any], pa.Array]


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


def chunk_from(
    selection: Selection,
    cells: Sequence[Any],
    carried: Convert = lambda _, values: values,
    loose: Convert = lambda _, values: values,
    plain: Callable[[Sequence[Any]], list | NDArray] = list,
) -> Chunk:
    """From the carried columns, then the loose numbers, then what `plain` makes a matrix or a list of arrays of."""
    first_loose, first_plain = len(selection.carried), len(selection.carried) + len(selection.loose)
    columns = {c.name: carried(c, values) for c, values in zip(selection.carried, cells, strict=False)}
    matrix = plain(cells[first_plain:]) if selection.plain else np.empty((0, len(cells[0])))
    if first_loose == first_plain and not isinstance(matrix, list):
        return Chunk(matrix, columns)
    plains, looses, numbers = iter(matrix), iter(cells[first_loose:]), []
    for column in selection.numbers:
        values = loose(column, next(looses)) if column.kind in (Kind.TEXT, Kind.ARRAY) else next(plains)
        numbers.append(Numbers(column.name, values, column.size if column.kind is Kind.ARRAY else None))
    return chunk_of(numbers, columns, selection.keys)


def chunk_from_packed(selection: Selection, batch: pa.RecordBatch) -> Chunk:
    """Where the plain numbers of each row come as one list."""

    def unpack(cells: Sequence[pa.Array]) -> NDArray:
        return cells[0].flatten().to_numpy(zero_copy_only=False).reshape(-1, len(selection.plain)).T

    return chunk_from(selection, batch.columns, plain=unpack)


def no_rows(selection: Selection) -> Chunk:
    return Chunk(np.empty((selection.width, 0)), {column.name: pa.nulls(0) for column in selection.carried})
