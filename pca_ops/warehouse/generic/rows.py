"""Rows in and out through any SQLAlchemy driver, as Python objects."""

import json
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from pca_ops.chunk import Chunk
from pca_ops.errors import UserError
from pca_ops.warehouse.base import Warehouse, chunk_from
from pca_ops.warehouse.rows import Stream
from pca_ops.warehouse.schema import TEMPORAL, Column, Kind, Selection, TableName
from pca_ops.warehouse.times import in_microseconds

_ARROW = {
    Kind.INTEGER: pa.int64(),
    Kind.FLOAT: pa.float64(),
    Kind.DATE: pa.date32(),
    Kind.TIMESTAMP: pa.timestamp("us"),
    Kind.TIMESTAMPTZ: pa.timestamp("us", "UTC"),
    Kind.BINARY: pa.binary(),
}


def stream(db: Warehouse, connection: sa.Connection, selection: Selection) -> Stream:
    sql = db.select(map(db.field, [*selection.carried, *selection.loose, *selection.plain]), selection)
    for rows in run(connection, sql, stream_results=True).partitions(selection.chunk_rows):
        yield partial(_chunk, selection, rows)


def load(
    db: Warehouse,
    connection: sa.Connection,
    table: TableName,
    batches: Iterable[pa.RecordBatch],
    constants: Mapping[str, Any],
) -> None:
    for batch in map(in_microseconds, batches):
        names = [*batch.schema.names, *constants]
        columns = (sa.Column(name, sa.types.NullType(), key=f"c{i}", quote=True) for i, name in enumerate(names))
        target = sa.Table(table.name, sa.MetaData(), *columns, schema=table.schema, quote=True, quote_schema=True)
        cells = zip(*(array.to_pylist() for array in batch.columns), strict=True)
        keys = target.columns.keys()
        rows = [dict(zip(keys, (*row, *constants.values()), strict=True)) for row in cells]
        if rows:
            with db.translating():
                connection.execute(target.insert(), rows)


def run(connection: sa.Connection, sql: str, **options: Any) -> Any:
    return connection.exec_driver_sql(sql, execution_options={"no_parameters": True, **options})


def to_arrow(column: Column, values: Sequence[Any]) -> pa.Array:
    if column.kind is Kind.BOOLEAN:
        flags = [None if value is None else int(value) for value in values]
        if odd := set(flags) - {None, 0, 1}:
            raise UserError(f"Boolean column {column.name!r} holds {odd.pop()}. Cast it to an integer in sql.")
        return pa.array(flags, pa.int8()).cast(pa.bool_())
    if column.kind in TEMPORAL and (texts := [value for value in values if isinstance(value, str)]):
        raise UserError(  # a driver leaves what it can't parse as text
            f"Column {column.name!r} holds {texts[0]!r}, which is no date. Correct it, or make it NULL in sql."
        )
    if column.kind in _ARROW:
        return pa.array(values, _ARROW[column.kind])
    return pa.array(
        [value if value is None or isinstance(value, str) else _text(value) for value in values], pa.string()
    )


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, default=str)
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def _chunk(selection: Selection, rows: Sequence[Sequence[Any]]) -> Chunk:
    cells = iter(zip(*rows, strict=True))
    carried = [to_arrow(column, next(cells)) for column in selection.carried]
    loose = [to_arrow(column, next(cells)) for column in selection.loose]
    return chunk_from(selection, np.array(list(cells), float).reshape(-1, len(rows)), loose, carried)
