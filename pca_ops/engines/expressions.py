"""The few expressions that differ between databases when a calculation is written out as SQL."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from pca_ops.engines.roles import Warehouse
from pca_ops.engines.schema import NUMERIC, TEMPORAL, Column, Kind
from pca_ops.spec.errors import UserError

_NEVER = "1 = 0"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+][0-9]{1,3})?")


class Layer(NamedTuple):
    """Named values, computed once for each row from those of the layers below."""

    values: Mapping[str, str]
    passes_on: Sequence[str] = ()  # from below, for the layers above


class Expressions:
    """DuckDB's, which the others vary."""

    # Keeps the planner from pasting a layer's expressions into every use and filter, which multiplies the work.
    fence = ""

    def __init__(self, db: Warehouse) -> None:
        self.db = db

    def double(self, column: Column) -> str:
        """The column as a double. Blank text is NULL, and other text is never 0."""
        field = self.db.sql.field(column)
        return self._cast(f"NULLIF(TRIM({field}), '')" if column.kind is Kind.TEXT else field)

    def double_or_null(self, column: Column) -> str:
        """For a look at text that may hold anything. On DuckDB and SQLite only."""
        return f"TRY_CAST({self.db.sql.field(column)} AS DOUBLE)"

    def _cast(self, value: str) -> str:
        return f"CAST({value} AS DOUBLE)"

    def element(self, column: Column, index: int) -> str:
        """NULL throughout an array of the wrong length."""
        length = self.db.sql.array_length(column)
        return f"CASE WHEN {length} = {column.size} THEN {self._cast(self._item(column, index))} END"

    def _item(self, column: Column, index: int) -> str:
        return f"{self.db.sql.field(column)}[{index}]"

    def text(self, column: Column) -> str:
        """The column as text that compares exactly."""
        return f"CAST({self.db.sql.field(column)} AS VARCHAR)"

    def equals(self, column: Column, label: str | None) -> str:
        """The condition that the column has the value which this text stands for."""
        field = self.db.sql.field(column)
        if label is None:
            return f"{field} IS NULL"
        number = _number(label)  # by value: the column's type may have changed since the fit
        if column.kind is Kind.BOOLEAN:
            return field if number == 1 else f"NOT {field}" if number == 0 else _NEVER
        if column.kind in NUMERIC and number is not None:
            return f"({' OR '.join(self._equals_number(column, each) for each in _in_both_precisions(number))})"
        if column.kind is Kind.FLOAT:
            return (
                f"{self.double(column)} = {self._cast(self.db.sql.literal(label))}"
                if label in ("inf", "-inf")
                else _NEVER
            )
        return f"{field if column.kind in TEMPORAL else self.text(column)} = {self.db.sql.literal(label)}"

    def _equals_number(self, column: Column, number: Decimal) -> str:
        if column.kind is Kind.FLOAT:
            return f"{self.double(column)} = {self._cast(self.db.sql.literal(str(number)))}"
        whole, _, fraction = format(number, "f").partition(".")
        fraction, scale = fraction.rstrip("0"), max(column.scale or 0, 0)
        # A number that the column can't hold would be rounded to meet it, or overflow.
        too_long = (
            column.kind is Kind.DECIMAL and column.size and len(whole.lstrip("-0")) > column.size - (column.scale or 0)
        )
        if too_long or (column.size and len(fraction) > scale):
            return _NEVER
        return f"{self._exact(column)} = {whole}{'.' if fraction else ''}{fraction}"

    def _exact(self, column: Column) -> str:
        return self.db.sql.field(column)

    def select(
        self, source: str, copied: Mapping[str, Column], layers: Sequence[Layer], final: Mapping[str, str]
    ) -> str:
        """One SELECT of the `copied` columns of the source, then the `final` values."""
        aliases = [f"pca_c{i}" for i in range(len(copied))]
        below, taken = (
            f"{source} src",
            [f"{self.db.sql.field(c)} AS {a}" for c, a in zip(copied.values(), aliases, strict=True)],
        )
        for depth, layer in enumerate(layers):
            listed = _listed([*taken, *layer.passes_on], layer.values)
            below = f"(\nSELECT {listed}\nFROM {below}{self.fence}\n) pca_{depth}"
            taken = aliases
        shown = [f"{alias} AS {self.db.sql.quote(name)}" for alias, name in zip(aliases, copied, strict=True)]
        return f"SELECT {_listed(shown, final)}\nFROM {below}"


class PostgreSQL(Expressions):
    fence = " OFFSET 0"

    def _cast(self, value: str) -> str:
        return f"CAST({value} AS float8)"

    def double(self, column: Column) -> str:
        through = "int" if column.kind is Kind.BOOLEAN else "numeric" if column.native == "money" else None
        return self._cast(f"{self.db.sql.field(column)}::{through}") if through else super().double(column)

    def _exact(self, column: Column) -> str:
        return self.db.sql.field(column) + ("::numeric" if column.native == "money" else "")

    def _item(self, column: Column, index: int) -> str:
        field = self.db.sql.field(column)
        if not str(column.native).endswith("]"):
            return f"({field}::real[])[{index}]"
        # An array may start at any index. One of several dimensions is read flat, which only its text allows.
        flat = f"string_to_array(array_to_string({field}::float8[], ',', 'NaN'), ',')"
        return f"COALESCE({field}[array_lower({field}, 1) + {index - 1}]::float8, ({flat})[{index}]::float8)"


class SQLite(Expressions):
    fence = " LIMIT -1 OFFSET 0"

    def double(self, column: Column) -> str:
        # The comparison converts text only if all of it is a number. A bare CAST makes 0 of the rest.
        field = self.db.sql.field(column)
        return f"CASE WHEN CAST({field} AS NUMERIC) = {field} THEN CAST({field} AS REAL) END"

    double_or_null = double

    def text(self, column: Column) -> str:
        return f"{super().text(column)} COLLATE BINARY"


class MariaDB(Expressions):
    fence = " LIMIT 18446744073709551615"

    def double(self, column: Column) -> str:
        field = self.db.sql.field(column)
        if column.kind is not Kind.TEXT:
            return self._cast(field)
        number = "^ *[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)? *$"
        return f"CASE WHEN {field} REGEXP '{number}' THEN {self._cast(field)} END"

    def text(self, column: Column) -> str:
        return f"CAST(CONVERT({self.db.sql.field(column)} USING utf8mb4) AS BINARY)"


def _number(label: str) -> Decimal | None:
    text = {"true": "1", "false": "0"}.get(label, label)
    return Decimal(text) if _NUMBER.fullmatch(text) else None


def _in_both_precisions(number: Decimal) -> list[Decimal]:
    """0.1 in single precision is 0.10000000149011612 in double, and either may be the label."""
    if number == number.to_integral_value():
        return [number]
    single = np.float32(number)
    spellings = {Decimal(str(single)), Decimal(repr(float(single)))}
    return sorted(spellings) if number in spellings else [number]


def expressions_for(db: Warehouse) -> Expressions:
    known = {"DuckDB": Expressions, "PostgreSQL": PostgreSQL, "SQLite": SQLite, "MariaDB": MariaDB, "MySQL": MariaDB}
    if db.name not in known:
        raise UserError(
            f"A model can be written as SQL for {', '.join(known)}, but not {db.name}. Use transform there."
        )
    return known[db.name](db)


def _listed(plain: Sequence[str], named: Mapping[str, str]) -> str:
    return ",\n  ".join([*plain, *(f"{expression} AS {name}" for name, expression in named.items())])
