"""Numbers with no names, which are taken in the model's order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pca_ops.core import Floats
from pca_ops.execution.chunk import Chunk
from pca_ops.model.in_memory.base import NUMERIC, Lengths, More, Reader, Table, as_number, transposed
from pca_ops.spec.errors import UserError


class Matrix(Table):
    def __init__(self, numbers: np.ndarray, *, is_masked: bool) -> None:
        super().__init__(numbers)
        self._is_masked = is_masked

    def reader(self, numbers: Lengths, labels: Sequence[str]) -> Reader:
        return lambda rows: Chunk(transposed(np.atleast_2d(self.data)[rows]), {})

    def check_width(self, width: int, what: str) -> None:
        if self.data.ndim > 2 or self.data.shape[-1] != width:
            raise UserError(f"The array has the shape {self.data.shape}. It needs a column for each of {width} {what}.")

    def like(self, matrix: Floats, names: Sequence[str], more: More) -> Any:
        return np.ma.masked_invalid(matrix.T) if self._is_masked else matrix.T


class Vector(Matrix):
    is_row = True

    def like(self, matrix: Floats, names: Sequence[str], more: More) -> Any:
        return super().like(matrix, names, more)[0]


def numbers_of(data: Any) -> np.ndarray:
    if isinstance(data, list | tuple) and np.ma.MaskedArray in set(map(type, data)):
        data = np.ma.array(data)
    if isinstance(data, np.ma.MaskedArray):  # what lies under a mask is no value
        data = np.ma.filled(data.astype(float), np.nan) if data.dtype.kind in NUMERIC else data.tolist()
    try:
        array = np.asarray(data)
    except ValueError:
        raise UserError("The rows differ in length. Give every row a value, or None, for each feature.") from None
    if array.dtype.kind in NUMERIC and array.ndim:
        return array if array.dtype == np.float32 else array.astype(float, copy=False)
    if not array.ndim or array.dtype.kind not in "OU":
        what = f"an array of {array.dtype}" if array.ndim else f"a {type(data).__name__}"
        raise UserError(f"Pass a DataFrame, an Arrow table, a dict or an array of real numbers, not {what}.")
    cells = np.ndenumerate(np.asarray(data, object))
    return np.array([as_number(f"number {place[-1] + 1}", value) for place, value in cells]).reshape(array.shape)
