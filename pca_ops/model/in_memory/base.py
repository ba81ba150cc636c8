"""What every kind of data shares: finding its columns, and taking its values as numbers."""

import math
import reprlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.core import Floats
from pca_ops.execution.chunk import Chunk
from pca_ops.spec.errors import UserError, suggestion
from pca_ops.spec.text import match, number_from_text

Reader = Callable[[slice], Chunk]
Lengths = Mapping[str, int | None]  # column: its array's length, or None
More = Callable[[], Mapping[str, Any]]  # further columns, as Arrow arrays; for one row, lists will do

NUMERIC = "fiub"  # the kinds of NumPy type that are real numbers
NARROW = 24  # columns, below which NumPy is quicker on a transposed copy than on such short rows


class Table:
    is_row = False

    def __init__(self, data: Any) -> None:
        self.data = data

    def __len__(self) -> int:
        return 1 if self.is_row else len(self.data)

    def reader(self, numbers: Lengths, labels: Sequence[str]) -> Reader:
        raise NotImplementedError

    def like(self, matrix: Floats, names: Sequence[str], more: More) -> Any:
        """A (columns, rows) matrix as this kind. A table takes the rows that have `names`, then `more` columns."""
        raise NotImplementedError


def places_of(wanted: Sequence[str], present: Sequence[Any]) -> list[int]:
    """Where each wanted column is. None may be absent, there twice, or stand for two."""
    names = [str(name) for name in present]
    places, counts = {name: place for place, name in enumerate(names)}, Counter(names)
    found: dict[str, str] = {}
    for name in wanted:
        if (actual := match(name, places, "The data")) is None:
            raise UserError(f"The data has no column {name!r}, which the model needs. {suggestion(name, places)}")
        if counts[actual] > 1:
            raise UserError(f"The data has {counts[actual]} columns named {actual!r}. Drop or rename all but one.")
        if actual in found:
            raise UserError(f"The model needs both {found[actual]!r} and {name!r}, and the data has only {actual!r}.")
        found[actual] = name
    return [places[actual] for actual in found]


def as_number(column: str, value: Any) -> float:
    """NaN for every kind of missing value, and an error for what is no number: a date, a list, a complex."""
    if isinstance(value, str):
        return number_from_text(column, value)
    if isinstance(value, Real | Decimal | np.bool_) and not isinstance(value, np.timedelta64):
        return float(Decimal(value) if isinstance(value, int) else value)  # an int may overflow; a Decimal is infinite
    if value is None or value is np.ma.masked or type(value).__name__ == "NAType":
        return math.nan
    raise UserError(f"Column {column!r} holds {reprlib.repr(value)}, which is not a number. Correct the value.")


def as_arrow(column: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, np.ndarray) and values.ndim > 1:
        values = values.tolist()
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise UserError(f"Column {column!r} can't be read as values of one type: {error}. Convert it first.") from None


def transposed(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows.T) if rows.shape[1] < NARROW else rows.T
