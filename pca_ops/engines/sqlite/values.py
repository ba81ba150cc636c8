"""SQLite's values to Arrow and back. Any column may hold any type, so each value is checked."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.engines.schema import Column, Kind
from pca_ops.engines.sqlite.scan import ENDLESS, microseconds, moment
from pca_ops.engines.times import iso_text
from pca_ops.spec.errors import UserError

_ARROW = {Kind.INTEGER: pa.int64(), Kind.FLOAT: pa.float64(), Kind.BINARY: pa.binary()}


def to_arrow(column: Column, values: Sequence[Any]) -> pa.Array:
    if column.kind is Kind.TIMESTAMP:
        _check_one_clock(column, values)
        return pa.array([microseconds(column.name, value) for value in values], pa.timestamp("us"))
    if column.kind is Kind.TEXT:
        return _exactly(column, values, str, pa.string(), lambda v: None if isinstance(v, bytes) else str(v))
    if column.kind is Kind.BOOLEAN:
        return _exactly(column, values, bool, pa.bool_(), {0: False, 1: True, "false": False, "true": True}.get)
    exact = {Kind.INTEGER: int, Kind.FLOAT: float, Kind.BINARY: bytes}[column.kind]

    def lossless(value: Any) -> Any:
        is_number = isinstance(value, int | float) and exact is not bytes and -(2**63) <= value < 2**63
        return exact(value) if is_number and exact(value) == value else None

    return _exactly(column, values, exact, _ARROW[column.kind], lossless)


def _check_one_clock(column: Column, values: Sequence[Any]) -> None:
    """In another database the times lose their zones, and a window must still find the same rows there."""
    zoned = column.item is Kind.TIMESTAMPTZ
    for value in values if zoned or any(column.offsets) else ():
        if value and value not in ENDLESS and (moment(column.name, value).tzinfo is not None) != zoned:
            raise UserError(
                f"time_column {column.name!r} holds {value!r} among times with{'' if zoned else 'out'} a zone, and "
                "the destination keeps one kind. Give all of them a zone or none, or write to SQLite."
            )


def _exactly(column: Column, values: Sequence[Any], exact: type, arrow: pa.DataType, convert: Callable) -> pa.Array:
    if set(map(type, values)) <= {exact, type(None)}:
        return pa.array(values, arrow)
    converted = [value if value is None or type(value) is exact else convert(value) for value in values]
    for before, after in zip(values, converted, strict=True):
        if after is None and before not in (None, ""):
            raise UserError(
                f"Column {column.name!r} holds {before!r} among its {column.kind.name.lower()} values, so it "
                "can't be copied as one type. Correct the value, or read the column as CAST(x AS TEXT) in sql."
            )
    return pa.array(converted, arrow)


def to_bindable(array: pa.Array) -> Any:
    """A column as values that sqlite3 can bind."""
    if pa.types.is_floating(array.type):
        return array.to_numpy(zero_copy_only=False)  # SQLite stores NaN as NULL
    if pa.types.is_boolean(array.type):
        array = array.cast(pa.int8())
    if pa.types.is_temporal(array.type):
        array = iso_text(array)
    if pa.types.is_integer(array.type) and array.null_count:
        return np.array(array.to_pylist(), object)
    return array.to_numpy(zero_copy_only=False)
