"""Arrow batches as a driver sends them, cut and joined into the size of a chunk."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator

import pyarrow as pa

from pca_ops.engines.schema import Selection
from pca_ops.execution.batching import TEXT_BYTES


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
