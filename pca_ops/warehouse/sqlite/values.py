"""SQLite's values to Arrow and back. Any column may hold any type, so each value is checked."""

import math
import struct
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.chunk import number_from_text
from pca_ops.errors import UserError
from pca_ops.warehouse.schema import Column, Kind
from pca_ops.warehouse.times import iso_text

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ENDLESS = {"infinity": 2**63 - 1, "-infinity": 1 - 2**63}
_ARROW = {Kind.INTEGER: pa.int64(), Kind.FLOAT: pa.float64(), Kind.BINARY: pa.binary()}


def packer(names: Sequence[str]) -> Callable[..., bytes]:
    """An SQL function that packs a row's numbers as doubles: twice as fast as fetching them one by one."""
    pack = struct.Struct(f"{len(names)}d").pack

    def packed(*values: Any) -> bytes:
        try:
            return pack(*values)
        except struct.error:
            return pack(*[v if type(v) is float else _number(n, v) for n, v in zip(names, values, strict=True)])

    return packed


def _number(column: str, value: Any) -> float:
    if value is None:
        return math.nan
    return value if isinstance(value, int) else number_from_text(column, value)


def microseconds(column: str, value: Any) -> int | None:
    """Since 1970, of ISO text with a space or a T, and with or without a zone. SQLite's own parser rounds."""
    if value is None or value == "":
        return None
    if value in _ENDLESS:
        return _ENDLESS[value]
    try:
        if value[4] != "-":  # other spellings don't sort with these
            raise ValueError
        moment = datetime.fromisoformat(value.rstrip())
    except (ValueError, TypeError, IndexError):
        raise UserError(
            f"Column {column!r} holds {value!r}, which is not an ISO date or time such as 2024-01-31 06:00:00. "
            "Correct the value, or convert the column in sql: datetime(x, 'unixepoch') for seconds since 1970."
        ) from None
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // timedelta(microseconds=1)


def to_arrow(column: Column, values: Sequence[Any]) -> pa.Array:
    if column.kind is Kind.TIMESTAMP:
        return pa.array([microseconds(column.name, value) for value in values], pa.timestamp("us"))
    if column.kind is Kind.TEXT:
        return _exactly(column, values, str, pa.string(), lambda v: None if isinstance(v, bytes) else str(v))
    if column.kind is Kind.BOOLEAN:
        return _exactly(column, values, bool, pa.bool_(), {0: False, 1: True, "false": False, "true": True}.get)
    exact = {Kind.INTEGER: int, Kind.FLOAT: float, Kind.BINARY: bytes}[column.kind]

    def lossless(value: Any) -> Any:
        return exact(value) if isinstance(value, int | float) and exact is not bytes and exact(value) == value else None

    return _exactly(column, values, exact, _ARROW[column.kind], lossless)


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
