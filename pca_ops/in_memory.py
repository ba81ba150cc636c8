"""A caller's NumPy matrix, Arrow table or pandas DataFrame: read as chunks, and answered in kind."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.chunk import Chunk, Numbers, chunk_of, nullable
from pca_ops.core import Floats
from pca_ops.errors import UserError, suggestion
from pca_ops.text import match

Reader = Callable[[slice], Chunk]
Lengths = Mapping[str, int | None]  # column: its array's length, or None

NARROW = 24  # columns, below which NumPy is quicker on a transposed copy than on such short rows


class Table:
    def __init__(self, data: Any) -> None:
        self.data = data

    def __len__(self) -> int:
        return len(self.data)

    def reader(self, numbers: Lengths, labels: Sequence[str]) -> Reader:
        raise NotImplementedError

    def like(self, matrix: Floats, names: Sequence[str], more: Callable[[], dict[str, pa.Array]]) -> Any:
        """A (columns, rows) matrix as this kind. A table takes the rows that have `names`, then `more` columns."""
        raise NotImplementedError


class Matrix(Table):
    def __init__(self, data: Any, width: int, what: str) -> None:
        try:
            super().__init__(np.asarray(data, np.float32 if getattr(data, "dtype", None) == np.float32 else float))
        except (TypeError, ValueError) as error:
            raise UserError(f"Pass a DataFrame, an Arrow table or a matrix of numbers: {error}.") from None
        if self.data.shape[1:] != (width,):
            raise UserError(
                f"The matrix has the shape {self.data.shape}. It needs a column for each of {width} {what}."
            )

    def reader(self, numbers: Lengths, labels: Sequence[str]) -> Reader:
        return lambda rows: Chunk(_transposed(self.data[rows]), {})

    def like(self, matrix: Floats, names: Sequence[str], more: Callable[[], dict[str, pa.Array]]) -> Any:
        return matrix.T


class Arrow(Table):
    def _names(self) -> list[str]:
        return self.data.column_names

    def _array(self, place: int) -> pa.Array | pa.ChunkedArray:
        return self.data.column(place)

    def _places(self, wanted: Sequence[str]) -> list[int]:
        places = {name: place for place, name in enumerate(self._names())}
        found = [match(name, places, "The data") for name in wanted]
        if None in found:
            name = wanted[found.index(None)]
            raise UserError(f"The data has no column {name!r}, which the model needs. {suggestion(name, places)}")
        return [places[str(name)] for name in found]

    def _slicer(self, names: Sequence[str]) -> Callable[[slice], dict[str, pa.Array]]:
        arrays = dict(zip(names, map(self._array, self._places(names)), strict=True))
        whole = {
            name: a if isinstance(a, pa.Array) else a.chunk(0) if a.num_chunks == 1 else a.combine_chunks()
            for name, a in arrays.items()
        }
        return lambda rows: {name: array[rows] for name, array in whole.items()}

    def reader(self, numbers: Lengths, labels: Sequence[str]) -> Reader:
        values, labelled = self._slicer([*numbers]), self._slicer(labels)
        return lambda rows: chunk_of(
            [Numbers(n, array, numbers[n]) for n, array in values(rows).items()], labelled(rows)
        )

    def like(self, matrix: Floats, names: Sequence[str], more: Callable[[], dict[str, pa.Array]]) -> Any:
        columns = {name: nullable(row, ~np.isnan(row)) for name, row in zip(names, matrix, strict=False)}
        return type(self.data).from_pydict(columns | more())


class Frame(Arrow):
    def _names(self) -> list[str]:
        return [str(label) for label in self.data.columns.tolist()]

    def _array(self, place: int) -> pa.Array | pa.ChunkedArray:
        return pa.array(self.data.iloc[:, place])

    def reader(self, numbers: Lengths, labels: Sequence[str]) -> Reader:
        places, labelled = self._places([*numbers]), self._slicer(labels)
        chosen = self.data if places == list(range(self.data.shape[1])) else self.data.iloc[:, places]
        if any(numbers.values()) or not all(isinstance(t, np.dtype) and t.kind in "fiub" for t in set(chosen.dtypes)):
            return super().reader(numbers, labels)
        matrix = chosen.to_numpy(float)  # often no copy
        return lambda rows: Chunk(_transposed(matrix[rows]), labelled(rows))

    def like(self, matrix: Floats, names: Sequence[str], more: Callable[[], dict[str, pa.Array]]) -> Any:
        frame = self.data._constructor(matrix[: len(names)].T, index=self.data.index, columns=names, copy=False)
        if columns := more():
            frame[list(columns)] = pa.table(columns).to_pandas().set_axis(frame.index)
        return frame


def _transposed(rows: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(rows.T) if rows.shape[1] < NARROW else rows.T
