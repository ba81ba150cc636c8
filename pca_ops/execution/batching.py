"""A driver's rows in batches that are bounded in bytes too. It needs the standard library only."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from operator import itemgetter, length_hint
from typing import Any

TEXT_BYTES = 4 << 20  # of text and binary values in a chunk, beside its numbers
STEP_ROWS = 16  # fetched between two looks at the size: long rows may follow short ones at any point

Row = Sequence[Any]


def row_batches(fetch: Callable[[int], Sequence[Row]], n_rows: int, n_measured: int) -> Iterator[Sequence[Row]]:
    """Up to `n_rows` at a time, and fewer where the first `n_measured` cells of the rows are long."""
    if not n_measured:
        while whole := fetch(n_rows):
            yield whole
        return
    measured = itemgetter(slice(n_measured))
    rows: list[Row] = []
    size = 0
    while more := fetch(min(STEP_ROWS, n_rows - len(rows))):
        rows += more
        size += sum(map(length_hint, chain.from_iterable(map(measured, more))))  # 0 for what has no length
        if len(rows) >= n_rows or size >= TEXT_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
