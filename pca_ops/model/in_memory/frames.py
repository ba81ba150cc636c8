"""Data in named columns, which is read through Arrow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.core import Floats
from pca_ops.execution.chunk import Chunk, Numbers, chunk_of, nullable
from pca_ops.model.in_memory.base import NUMERIC, Lengths, More, Reader, Table, as_arrow, places_of, transposed
from pca_ops.spec.errors import UserError

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


class Arrow(Table):
    def _names(self) -> Sequence[Any]:
        return self.data.column_names

    def _column(self, place: int) -> Any:
        return self.data.column(place)

    def _arrays(self, names: Sequence[str]) -> dict[str, pa.Array]:
        places = places_of(names, self._names())
        return {name: _whole(as_arrow(name, self._column(place))) for name, place in zip(names, places, strict=True)}

    def reader(self, numbers: Lengths, labels: Sequence[str]) -> Reader:
        values, labelled = self._arrays([*numbers]), self._arrays(labels)
        for name, array in values.items():
            if numbers[name] and not isinstance(array.type, _LISTS):
                raise UserError(f"Column {name!r} has the type {array.type}. It must hold lists of {numbers[name]}.")
        return lambda rows: chunk_of(
            [Numbers(name, array[rows], numbers[name]) for name, array in values.items()], _sliced(labelled, rows)
        )

    def like(self, matrix: Floats, names: Sequence[str], more: More) -> Any:
        columns = {name: nullable(row, ~np.isnan(row)) for name, row in zip(names, matrix, strict=False)}
        return self._from_columns({**columns, **more()})

    def _from_columns(self, columns: dict[str, pa.Array]) -> Any:
        return type(self.data).from_pydict(columns)


class Frame(Arrow):
    """A pandas DataFrame."""

    def _names(self) -> Sequence[Any]:
        return self.data.columns.tolist()

    def _column(self, place: int) -> Any:
        return self.data.iloc[:, place]

    def reader(self, numbers: Lengths, labels: Sequence[str]) -> Reader:
        places = places_of([*numbers], self._names())
        chosen = self.data if places == list(range(self.data.shape[1])) else self.data.iloc[:, places]
        if any(numbers.values()) or not all(isinstance(t, np.dtype) and t.kind in NUMERIC for t in set(chosen.dtypes)):
            return super().reader(numbers, labels)
        matrix, labelled = chosen.to_numpy(float), self._arrays(labels)  # often no copy
        return lambda rows: Chunk(transposed(matrix[rows]), _sliced(labelled, rows))

    def like(self, matrix: Floats, names: Sequence[str], more: More) -> Any:
        frame = self.data._constructor(matrix[: len(names)].T, index=self.data.index, columns=names, copy=False)
        if columns := more():
            frame[list(columns)] = pa.table(columns).to_pandas().set_axis(frame.index)
        return frame


class Columns(Arrow):
    """A dict of columns."""

    _n_rows = 0  # known once the columns to read are

    def __len__(self) -> int:
        return self._n_rows

    def _names(self) -> Sequence[Any]:
        return list(self.data)

    def _column(self, place: int) -> Any:
        return list(self.data.values())[place]

    def reader(self, numbers: Lengths, labels: Sequence[str]) -> Reader:
        names = [*numbers, *labels]
        columns = dict(zip(names, map(self._column, places_of(names, self._names())), strict=True))
        self._n_rows = len(columns[names[0]])
        index = next((column.index for column in columns.values() if hasattr(column, "iloc")), None)
        for name, column in columns.items():
            if isinstance(column, str | dict | set) or not hasattr(column, "__len__") or len(column) != len(self):
                raise UserError(f"Column {name!r} must be a list of {len(self)} values, as {names[0]!r} is.")
            if hasattr(column, "iloc") and not column.index.equals(index):
                raise UserError(f"Column {name!r} has another index than the rest. Make a DataFrame of them first.")
        return super().reader(numbers, labels)

    def _from_columns(self, columns: dict[str, pa.Array]) -> Any:
        return {name: column.to_pylist() for name, column in columns.items()}


class Structured(Arrow):
    """A NumPy array with named fields, or one row of it."""

    def __init__(self, data: Any) -> None:
        if data.ndim > 1:
            raise UserError(f"The structured array has the shape {data.shape}. It must have one axis, of rows.")
        super().__init__(np.atleast_1d(data))
        self._given = data

    def _names(self) -> Sequence[Any]:
        return self.data.dtype.names

    def _column(self, place: int) -> Any:
        return self.data[self.data.dtype.names[place]]

    def _from_columns(self, columns: dict[str, pa.Array]) -> Any:
        arrays = {name: column.to_numpy(zero_copy_only=False) for name, column in columns.items()}
        rows = np.rec.fromarrays(list(arrays.values()), [(name, array.dtype) for name, array in arrays.items()])
        return (rows if isinstance(self._given, np.recarray) else np.asarray(rows)).reshape(self._given.shape)[()]


class Converted(Arrow):
    """Another library's frame as an Arrow table, with the way back."""

    def __init__(self, table: pa.Table, back: Callable[[pa.Table], Any]) -> None:
        super().__init__(table)
        self._back = back

    def _from_columns(self, columns: dict[str, pa.Array]) -> Any:
        return self._back(pa.table(columns))


def other_frame(data: Any) -> Table | None:
    """A frame that narwhals knows, such as polars'; else any Arrow stream. None for what has no column names."""
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.DataFrame | nw.LazyFrame):
        eager = frame.collect() if isinstance(frame, nw.LazyFrame) else frame

        def back(table: pa.Table) -> Any:
            scores: Any = nw.from_arrow(table, backend=eager.implementation)
            scores = scores if eager is frame else scores.lazy()  # which only polars has a type of its own for
            return scores if frame is data else scores.to_native()

        return Converted(eager.to_arrow(), back)
    if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        try:
            return Arrow(pa.table(data))
        except pa.ArrowException:
            raise UserError(f"A {type(data).__name__} is one column. Pass a frame, or a row as a dict.") from None
    if hasattr(data, "columns") or hasattr(data, "coords"):  # its order need not be the model's
        raise UserError(f"The names in a {type(data).__name__} can't be read. Convert it to a pandas DataFrame.")
    return None


def _whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(array, pa.Array):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def _sliced(arrays: dict[str, pa.Array], rows: slice) -> dict[str, pa.Array]:
    return {name: array[rows] for name, array in arrays.items()}
