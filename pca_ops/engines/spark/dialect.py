"""Spark's SQL and types."""

from dataclasses import replace
from datetime import date, datetime
from functools import partial
from typing import Any, ClassVar

from sqlalchemy.dialects.mysql.base import MySQLDialect

from pca_ops.engines.dialect import Dialect, type_sizes, with_backslashes
from pca_ops.engines.expressions import Expressions
from pca_ops.engines.schema import NUMERIC, Column, Kind
from pca_ops.spec.arguments import Window

_KINDS: dict[str, tuple[Kind, int | None]] = {
    "tinyint": (Kind.INTEGER, 1),
    "smallint": (Kind.INTEGER, 2),
    "int": (Kind.INTEGER, 4),
    "bigint": (Kind.INTEGER, 8),
    "float": (Kind.FLOAT, 4),
    "double": (Kind.FLOAT, 8),
    "boolean": (Kind.BOOLEAN, None),
    "string": (Kind.TEXT, None),
    "binary": (Kind.BINARY, None),
    "date": (Kind.DATE, None),
    "timestamp_ntz": (Kind.TIMESTAMP, 6),
    "timestamp": (Kind.TIMESTAMPTZ, 6),
}


class SparkExpressions(Expressions):
    double_type, text_type = "DOUBLE", "STRING"


class SparkDialect(Dialect):
    name = "Spark"
    sqlglot_name = "spark"
    base = staticmethod(partial(MySQLDialect, supports_native_boolean=True))  # as it quotes with backticks
    expression_class = SparkExpressions
    backslash_escapes = True
    max_columns = 10_100
    types: ClassVar = {
        Kind.INTEGER: "bigint",
        Kind.FLOAT: "double",
        Kind.BOOLEAN: "boolean",
        Kind.TEXT: "string",
        Kind.ARRAY: "array<double>",
    }

    def literal(self, value: Any) -> str:
        if isinstance(value, str):  # Spark may read '' as the end of one string and the start of the next
            return with_backslashes(value)
        if isinstance(value, date) and not isinstance(value, datetime):
            return f"DATE '{value}'"
        return super().literal(value)

    def _timestamp(self, utc: datetime) -> str:
        return f"TIMESTAMP_LTZ '{utc}Z'"

    def within(self, field: str, column: Column, window: Window, *, indexed: bool = False) -> str:
        if column.kind is not Kind.TIMESTAMP:
            return super().within(field, column, window)
        # A view keeps this condition, and it must not depend on its reader's zone.
        start, end = (f"TIMESTAMP_NTZ '{bound.replace(tzinfo=None)}'" for bound in column.on_its_clock(window))
        return f"{field} >= {start} AND {field} < {end}"

    def column(self, name: str, native: str) -> Column:
        column = Column(name, *_KINDS.get(native.partition(" collate ")[0], (Kind.OTHER, None)))
        if native.startswith("decimal"):
            column = Column(name, Kind.DECIMAL, *type_sizes(native))
        elif native.startswith("array<") and (item := self.column(name, native[6:-1]).kind) in NUMERIC:
            column = replace(column, kind=Kind.ARRAY, item=item)
        return self.described(column, native)
