"""Passes over rows that stay on the cluster."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from pyspark.sql.types import BinaryType, StructField, StructType

from pca_ops.engines.batches import chunk_from_packed, no_rows
from pca_ops.engines.schema import Column, Selection
from pca_ops.execution import executor
from pca_ops.execution.chunk import Chunk
from pca_ops.execution.rows import M, Mergeable, Output

if TYPE_CHECKING:
    from pca_ops.engines.spark.database import Spark

MERGERS = 4  # tasks that merge the partitions' results, and so the most results that reach this process
TOTALS = "pca_totals"


def frame_of(db: "Spark", selection: Selection) -> Any:
    """The rows as `chunk_from_packed` wants them. Spark turns one array into Arrow faster than many columns."""
    expressions = [db.sql.field(column) for column in selection.carried]
    expressions += [f"CAST({db.sql.field(c)} AS ARRAY<DOUBLE>)" if c.item else db.sql.field(c) for c in selection.loose]
    if selection.plain:
        expressions.append(f"array({', '.join(f'CAST({db.sql.field(c)} AS DOUBLE)' for c in selection.plain)})")
    return db.spark.sql(db.sql.select(expressions, selection))


class SparkRows:
    """Each pass reads the source again: a table that needs a cluster is too large to keep a copy of."""

    def __init__(self, db: "Spark", selection: Selection, frame: Any) -> None:
        self.db, self.selection, self.frame = db, selection, frame
        self.decode = partial(chunk_from_packed, selection)

    def fold(self, step: Callable[[Chunk], M]) -> M:
        with self.db.translating():
            total = _merged(self.frame.mapInArrow(partial(executor.fold, self.decode, step), executor.PIECES))
        return step(no_rows(self.selection)) if total is None else total

    def map(self, step: Callable[[Chunk], tuple[pa.RecordBatch, Mergeable]]) -> Output:
        return Deferred(self, step)

    def close(self) -> None:
        """Nothing is kept between passes."""


class Deferred(Output):
    """Rows that the executors compute as they write them. `n_rows` and `totals` are known after that."""

    reads_again = True

    def __init__(self, rows: SparkRows, step: Callable[[Chunk], tuple[pa.RecordBatch, Mergeable]]) -> None:
        self.n_rows, self.totals = 0, step(no_rows(rows.selection))[1]
        self._rows, self._step = rows, step

    def frame(self, columns: Sequence[Column]) -> Any:
        """The step's columns, and TOTALS."""
        rows, db = self._rows, self._rows.db
        carried = {c.name: field.dataType for c, field in zip(rows.selection.carried, rows.frame.schema, strict=False)}
        copied = [carried[column.name] for column in columns if column.origin and column.name in carried]
        computed = ", ".join(f"c{i} {db.stored_as(c).native}" for i, c in enumerate(columns[len(copied) :]))
        types = [*copied, *(field.dataType for field in db.spark.createDataFrame([], computed).schema), BinaryType()]
        schema = StructType([StructField(f"c{i}", each) for i, each in enumerate(types)])
        scored = rows.frame.mapInArrow(partial(executor.score, rows.decode, self._step), schema)
        return scored.toDF(*(column.name for column in columns), TOTALS)

    def count(self, written: Any) -> None:
        """Take the totals from the table that `frame` was written to."""
        pieces = written.where(f"{TOTALS} IS NOT NULL").selectExpr(
            "monotonically_increasing_id() AS part", "0 AS piece", TOTALS
        )
        if (totals := _merged(pieces)) is not None:
            self.n_rows, self.totals = totals.rows, totals


def _merged(pieces: Any) -> Any:
    """Merge in a fixed order, so that not even the rounding depends on which executor finished first."""
    ordered = pieces.repartition(MERGERS, "part").sortWithinPartitions("part", "piece")
    return executor.merged(executor.results(ordered.mapInArrow(executor.merge, executor.PIECES).toLocalIterator()))
