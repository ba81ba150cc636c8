"""A caller's data in memory: read as chunks, and answered in kind. Whatever has names is read by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.model.in_memory.arrays import Matrix, Vector, numbers_of
from pca_ops.model.in_memory.base import Table
from pca_ops.model.in_memory.frames import Arrow, Columns, Frame, Structured, other_frame
from pca_ops.model.in_memory.records import Record, Records, Series, as_record, holds_columns

__all__ = ["Matrix", "Table", "adapt"]


def adapt(data: Any, first: str, first_is_array: bool) -> Table:
    """`first` is a column that will be read. Its value tells a dict of columns from a dict of one row."""
    if isinstance(data, Mapping):
        plain = as_record(data)
        return Columns(plain) if holds_columns(plain, first, first_is_array) else Record(plain)
    if isinstance(data, np.ndarray | np.void):
        return Structured(data) if data.dtype.names else _by_position(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        return Arrow(data)
    if hasattr(data, "iloc"):
        return Series(data) if data.ndim == 1 else Frame(data)
    if _has_names(type(data)):
        return Record(as_record(data))
    if not isinstance(data, list | tuple):
        return other_frame(data) or _by_position(data)
    if not data or any(map(_has_names, set(map(type, data)))):
        return Records([*map(as_record, data)])
    return _by_position(data)


def _has_names(row: type) -> bool:
    """A mapping, a named tuple, or a row from pandas, NumPy or a database driver."""
    return issubclass(row, np.void) or hasattr(row, "keys") or hasattr(row, "_asdict")


def _by_position(data: Any) -> Table:
    numbers = numbers_of(data)
    return (Vector if numbers.ndim == 1 else Matrix)(numbers, is_masked=isinstance(data, np.ma.MaskedArray))
