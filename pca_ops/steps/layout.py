"""Which features a model has, and how their values are taken from a chunk."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from pca_ops.chunk import Chunk
from pca_ops.core import Bools, Floats, Ints
from pca_ops.core.decomposition import Components
from pca_ops.errors import UserError
from pca_ops.steps.tally import Tally

NULL_LABEL = "<NULL>"
LARGEST_VALUE = 1e100  # sums of squares must stay finite


@dataclass(frozen=True)
class Layout:
    """Numeric columns come first, an array as one feature an element; then one indicator for each level."""

    numbers: dict[str, int | None]  # column: its array's length, or None
    levels: dict[str, list[str]] = field(default_factory=dict)  # categorical column: its levels
    group_by: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # numeric columns that were taken for identifiers or counters
    missing_values: list[float] = field(default_factory=list)
    transforms: dict[str, list[Any]] = field(default_factory=dict)  # feature: [function, *its fitted numbers]
    judges_measured: bool = False  # whether a filled gap is kept out of T² and SPE; not in registry format 1

    @cached_property
    def number_names(self) -> list[str]:
        return [
            name
            for column, length in self.numbers.items()
            for name in ([column] if length is None else [f"{column}[{i + 1}]" for i in range(length)])
        ]

    @cached_property
    def feature_names(self) -> list[str]:
        return self.number_names + [f"{c}={level}" for c, levels in self.levels.items() for level in levels]

    @property
    def columns(self) -> list[str]:
        return [*self.numbers, *self.levels]


@dataclass(frozen=True, kw_only=True)
class Fitted:
    layout: Layout
    group_keys: list[str]
    components: Components

    @cached_property
    def group_index(self) -> dict[str, int]:
        return {key: index for index, key in enumerate(self.group_keys)}


@dataclass(frozen=True)
class Labels:
    """A column as its distinct values, in text, and each row's place among them."""

    values: list[str]
    codes: Ints

    @classmethod
    def of(cls, arrays: Sequence[pa.Array]) -> "Labels":
        """One column gives its values; several give JSON lists. No column's type shows in the text."""
        encoded = [_plain(array).dictionary_encode(null_encoding="encode") for array in arrays]
        texts = [[_as_text(value) for value in each.dictionary.to_pylist()] for each in encoded]
        places = [each.indices.to_numpy().astype(np.int64) for each in encoded]
        if len(arrays) == 1:
            values, codes = [NULL_LABEL if text is None else text for text in texts[0]], places[0]
        else:
            codes = places[0]
            for more, distinct in zip(places[1:], texts[1:], strict=True):
                _, firsts, codes = np.unique(codes * len(distinct) + more, return_index=True, return_inverse=True)
            columns = [[text[i] for i in place[firsts]] for text, place in zip(texts, places, strict=True)]
            values = [json.dumps(parts, ensure_ascii=False) for parts in zip(*columns, strict=True)]
        labels, index = cls(values, codes), {value: i for i, value in enumerate(dict.fromkeys(values))}
        return labels if len(index) == len(values) else cls(list(index), labels.places_in(index))

    def places_in(self, index: dict[str, int]) -> Ints:
        """Each row's place in another list of values; -1 where it isn't there."""
        return np.array([index.get(value, -1) for value in self.values], np.int64)[self.codes]


def _plain(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        return array.dictionary_decode()
    return array.cast(pa.string()) if pa.types.is_null(array.type) else array


def _as_text(value: object) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return None if value != value else str(value + 0.0).removesuffix(".0")
    return None if value is None else str(value)


@dataclass(frozen=True)
class Values:
    """One chunk's inputs, checked."""

    numbers: Floats  # with NaN for every kind of missing value
    weights: Floats | None
    gaps: Bools | None  # the rows with a missing value; None if there are none
    groups: Labels | None
    categories: list[Labels]
    tally: Tally


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """Where one job's chunks hold a layout's inputs. The source may spell names in another letter case."""

    layout: Layout
    keys: Sequence[str] = ()
    groups: Sequence[str] = ()
    categories: Sequence[str] = ()
    weight: str | None = None  # read as one more number, after the features
    on_missing: str = "skip"

    def read(self, chunk: Chunk) -> Values:
        numbers = chunk.numbers[: len(self.layout.number_names)].astype(float, copy=False)
        groups = Labels.of([chunk.columns[name] for name in self.groups]) if self.groups else None
        tally, gaps = Tally(rows=len(chunk)), None
        if len(suspects := _suspect_rows(numbers)):
            values = numbers[:, suspects]
            missing = ~np.isfinite(values)
            self._check(chunk, suspects, values, missing)
            if np.isinf(values).any():
                numbers = np.where(np.isinf(numbers), np.nan, numbers)
            gaps = np.zeros(len(chunk), bool)
            gaps[suspects] = missing.any(axis=0)
            tally.incomplete, tally.missing_by_feature = int(gaps.sum()), missing.sum(axis=1)
        if groups:
            tally.count_groups(groups.values, groups.codes, gaps)
        categories = [Labels.of([chunk.columns[name]]) for name in self.categories]
        return Values(numbers, self._weights(chunk), gaps, groups, categories, tally)

    def _check(self, chunk: Chunk, rows: Ints, values: Floats, missing: Bools) -> None:
        enormous = (np.abs(values) >= LARGEST_VALUE) & ~missing
        faults = enormous | missing if self.on_missing == "fail" else enormous
        if not faults.any():
            return
        feature, row = np.unravel_index(faults.argmax(), faults.shape)
        where = f"Feature {self.layout.number_names[feature]!r} in {chunk.row_name(self.keys, rows[row])}"
        if missing[feature, row]:
            raise UserError(
                f"{where} is NULL, NaN or infinite, and on_missing is 'fail'. "
                "Correct the value, or set on_missing to 'skip' or 'mean'."
            )
        raise UserError(
            f"{where} is {values[feature, row]:g}, beyond the limit of {LARGEST_VALUE:g}. "
            "If it stands for a missing value, make it NULL; otherwise rescale the column in sql."
        )

    def _weights(self, chunk: Chunk) -> Floats | None:
        if self.weight is None:
            return None
        weights = chunk.numbers[-1].astype(float, copy=False)
        faulty = np.flatnonzero(~((weights >= 0) & (weights < LARGEST_VALUE)))
        if len(faulty):
            value = weights[faulty[0]]
            raise UserError(
                f"weight_column {self.weight!r} is {'missing' if np.isnan(value) else format(value, 'g')} in "
                f"{chunk.row_name(self.keys, faulty[0])}. A weight can't be negative, missing or infinite. "
                "Correct it, or use 0 to leave the row out of the fit."
            )
        return weights


def _suspect_rows(numbers: Floats) -> Ints:
    """The rows with NaN, infinity or an enormous value, which all show in a sum of squares."""
    if numbers.flags.forc:  # one BLAS call clears most chunks
        flat = numbers.ravel("K")
        with np.errstate(all="ignore"):
            if flat @ flat < LARGEST_VALUE**2:
                return np.empty(0, np.int64)
    return np.flatnonzero(~(np.einsum("pn,pn->n", numbers, numbers) < LARGEST_VALUE**2))


def with_indicators(numbers: Floats, places: Sequence[Ints], sizes: Sequence[int]) -> Floats:
    """Append an indicator for each level. A row whose place is -1 gets all zeros."""
    if not places:
        return numbers
    matrix = np.zeros((len(numbers) + sum(sizes), numbers.shape[1]))
    matrix[: len(numbers)] = numbers
    first = len(numbers)
    for place, size in zip(places, sizes, strict=True):
        rows = np.flatnonzero(place >= 0)
        matrix[first + place[rows], rows] = 1
        first += size
    return matrix
