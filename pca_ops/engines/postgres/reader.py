"""Reading PostgreSQL through ADBC, which streams a binary COPY into Arrow without holding the GIL."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import adbc_driver_manager as adbc  # its dbapi module would import pandas
import adbc_driver_postgresql
import pyarrow as pa

from pca_ops.engines.batches import chunk_from, resized
from pca_ops.engines.dialect import Dialect
from pca_ops.engines.postgres import wire
from pca_ops.engines.schema import CARRIED_AS_TEXT, TEMPORAL, Column, Kind, Selection
from pca_ops.execution.batching import TEXT_BYTES
from pca_ops.execution.chunk import Chunk


class Reader:
    """One more connection, that runs one query."""

    def __init__(self, conninfo: str, setup: Sequence[str], resources: ExitStack) -> None:
        database = resources.enter_context(adbc_driver_postgresql.connect(conninfo))
        self._connection = resources.enter_context(adbc.AdbcConnection(database))
        self._resources = resources
        for sql in setup:
            self.run(sql)

    def run(self, sql: str) -> None:
        """A statement whose rows, if any, aren't wanted."""
        with adbc.AdbcStatement(self._connection) as statement:
            statement.set_sql_query(sql)
            statement.execute_update()

    def cancel(self) -> None:
        self._connection.cancel()

    def values(self, sql: str) -> list[Any]:
        """The first column of a small result."""
        with adbc.AdbcStatement(self._connection) as statement:
            statement.set_sql_query(sql)
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
                return reader.read_all()[0].to_pylist()

    def stream(self, sql: str, selection: Selection) -> Iterator[Any]:
        query = self._resources.enter_context(ExitStack())  # closed once drained, or else with the connection
        statement = query.enter_context(adbc.AdbcStatement(self._connection))
        row_bytes = 9 * selection.width + 16 * len(selection.carried) + 30
        n_bytes = selection.chunk_rows * row_bytes
        n_bytes = min(n_bytes, TEXT_BYTES) if selection.n_unbounded else n_bytes  # they may all be text
        statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(n_bytes)})
        statement.set_sql_query(sql)
        reader = query.enter_context(pa.RecordBatchReader.from_stream(statement.execute_query()[0]))
        for batch in resized(reader, selection) if selection.n_unbounded else reader:
            if batch.num_rows:
                yield partial(chunk_of_batch, selection, batch)
        query.close()


def expressions(sql: Dialect, selection: Selection) -> list[str]:
    """The carried columns, the loose numbers, and the plain ones packed into one."""
    selected = [_carried(sql.expressions.exact(column), column) for column in selection.carried]
    selected += [_loose(sql.expressions.exact(column), column) for column in selection.loose]
    doubles = [sql.expressions.double(column) for column in selection.plain]
    return [*selected, wire.packed(doubles)] if doubles else selected


def _loose(field: str, column: Column) -> str:
    if column.kind is Kind.TEXT:
        return f"{field}::text"
    if wire.is_vector(column):
        return f"{str(column.native).partition('(')[0]}_send({field})"
    floats = field if column.native == "real[]" else f"{field}::float8[]"
    return f"array_send(array_replace({floats}, NULL, 'NaN'))"


def _carried(field: str, column: Column) -> str:
    if column.kind in TEMPORAL:
        return f"{column.kind.name.lower()}_send({field})"
    if column.kind in CARRIED_AS_TEXT or column.kind is Kind.TEXT:
        return f"{field}::text"
    return f"{field}::{column.native}"  # sheds a domain


def chunk_of_batch(selection: Selection, batch: pa.RecordBatch) -> Chunk:
    """From the columns that `expressions` selects."""
    return chunk_from(
        selection,
        batch.columns,
        lambda column, cells: wire.unpack_times(cells, column) if column.kind in TEMPORAL else cells,
        lambda column, cells: wire.unpack_lists(cells, column) if column.kind is Kind.ARRAY else cells,
        lambda cells: wire.unpack(cells[0], len(selection.plain)),
    )
