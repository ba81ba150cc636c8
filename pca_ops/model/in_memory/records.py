"""Rows that are each a mapping of names to values."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pca_ops.core import Floats
from pca_ops.execution.chunk import Chunk
from pca_ops.model.in_memory.base import NUMERIC, Lengths, More, Reader, Table, as_arrow, as_number, places_of
from pca_ops.spec.errors import UserError


class Records(Table):
    """A list of dicts."""

    def reader(self, numbers: Lengths, labels: Sequence[str]) -> Reader:
        rows = [_numbers(record, numbers) for record in self.data]
        matrix = np.array(rows, float).T if rows else np.empty((sum(n or 1 for n in numbers.values()), 0))
        columns = {name: as_arrow(name, [_values(record, [name])[0] for record in self.data]) for name in labels}
        return lambda rows: Chunk(matrix[:, rows], {name: column[rows] for name, column in columns.items()})

    def like(self, matrix: Floats, names: Sequence[str], more: More) -> Any:
        records = [
            {name: value if value == value else None for name, value in zip(names, row, strict=False)}
            for row in matrix.T.tolist()
        ]
        for name, column in more().items():
            for record, value in zip(records, column if isinstance(column, list) else column.to_pylist(), strict=True):
                record[name] = value
        return records


class Record(Records):
    is_row = True

    def __init__(self, record: dict[Any, Any]) -> None:
        self.data = [record]

    def like(self, matrix: Floats, names: Sequence[str], more: More) -> Any:
        return super().like(matrix, names, more)[0]


class Series(Record):
    """A row of a pandas DataFrame, whose index holds the names."""

    def __init__(self, series: Any) -> None:
        super().__init__(as_record(series))
        self._series = series

    def like(self, matrix: Floats, names: Sequence[str], more: More) -> Any:
        row = super().like(matrix, names, more)
        return self._series._constructor(row, name=self._series.name, dtype=float if len(row) == len(names) else None)


def as_record(row: Any) -> dict[Any, Any]:
    """A plain dict, as a defaultdict or a Counter would make up a value for an absent name."""
    if type(row) is dict:
        return row
    names: Any
    values: Any
    if isinstance(row, np.void):
        names, values = row.dtype.names or (), row
    elif hasattr(type(row), "_asdict"):
        names, values = row._fields, row
    elif hasattr(type(row), "keys"):
        names, values = list(row.keys()), row.values() if isinstance(row, Mapping) else row
    else:
        raise UserError(f"Some rows have names, and one is a {type(row).__name__}. Pass rows of one kind.")
    record: dict[Any, Any] = {}
    for name, value in zip(names, values, strict=True):
        record[name] = _REPEATED if name in record else value
    return record


class _Repeated:
    def __repr__(self) -> str:
        return "two values under one name"


_REPEATED = _Repeated()  # an error only if the model needs that name


def holds_columns(data: dict[Any, Any], name: str, is_array: bool) -> bool:
    (value,) = _values(data, [name])
    if is_array and _is_sequence(value):  # one vector, or a column of them
        return not len(value) or any(map(_is_sequence, value))
    return _is_sequence(value)


def _is_sequence(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping) and getattr(value, "ndim", 1) > 0


def _values(record: dict[Any, Any], names: Sequence[str] | Lengths) -> list[Any]:
    try:
        return [record[name] for name in names]
    except KeyError:
        values = list(record.values())
        return [values[place] for place in places_of(list(names), list(record))]


def _numbers(record: dict[Any, Any], lengths: Lengths) -> Any:
    values = _values(record, lengths)
    if not any(lengths.values()):
        return _floats(values, lengths)
    parts = []
    for (name, length), value in zip(lengths.items(), values, strict=True):
        if length is None:
            parts.append([as_number(name, value)])
        elif _is_sequence(value) and len(value) == length:
            parts.append(_floats(value, [name] * length))
        elif not _is_sequence(value) and np.isnan(as_number(name, value)):
            parts.append([np.nan] * length)
        else:
            raise UserError(f"Column {name!r} must hold a list of {length} numbers, or None. Correct the value.")
    return np.concatenate(parts)


def _floats(values: Any, names: Sequence[str] | Lengths) -> Any:
    with suppress(ValueError):  # a list among the numbers
        array = np.asanyarray(values)
        if type(array) is np.ndarray and array.dtype.kind in NUMERIC and array.ndim == 1:
            return array
    return [as_number(name, value) for name, value in zip(names, values, strict=True)]
