"""DuckDB's SQL and types."""

import re
from typing import ClassVar

from sqlalchemy.dialects.postgresql.base import PGDialect

from pca_ops.engines.dialect import Dialect, type_sizes
from pca_ops.engines.expressions import Expressions
from pca_ops.engines.schema import NUMERIC, Column, Kind, TableName

_KINDS: dict[str, tuple[Kind, int | None]] = {
    **dict.fromkeys(["TINYINT", "UTINYINT", "SMALLINT"], (Kind.INTEGER, 2)),
    **dict.fromkeys(["USMALLINT", "INTEGER"], (Kind.INTEGER, 4)),
    **dict.fromkeys(["UINTEGER", "BIGINT"], (Kind.INTEGER, 8)),
    **dict.fromkeys(["HUGEINT", "UHUGEINT"], (Kind.DECIMAL, 39)),
    "UBIGINT": (Kind.DECIMAL, 20),
    "BIGNUM": (Kind.DECIMAL, None),
    "FLOAT": (Kind.FLOAT, 4),
    "DOUBLE": (Kind.FLOAT, 8),
    "BOOLEAN": (Kind.BOOLEAN, None),
    "VARCHAR": (Kind.TEXT, None),
    "UUID": (Kind.UUID, None),
    "BLOB": (Kind.BINARY, None),
    "DATE": (Kind.DATE, None),
    "TIMESTAMP_S": (Kind.TIMESTAMP, 0),
    "TIMESTAMP_MS": (Kind.TIMESTAMP, 3),
    "TIMESTAMP": (Kind.TIMESTAMP, 6),
    "TIMESTAMP_NS": (Kind.TIMESTAMP, 9),
    "TIMESTAMP WITH TIME ZONE": (Kind.TIMESTAMPTZ, 6),
}


class DuckDBExpressions(Expressions):
    double_type, text_type, length_function, fence = "DOUBLE", "VARCHAR", "len", ""

    def double_or_null(self, column: Column) -> str:
        return f"TRY_CAST({self.sql.field(column)} AS DOUBLE)"


class DuckDBDialect(Dialect):
    name = "DuckDB"
    sqlglot_name = "duckdb"
    base, expression_class = PGDialect, DuckDBExpressions
    max_columns = 2000
    names_have_case = False
    types: ClassVar = {
        Kind.INTEGER: "BIGINT",
        Kind.FLOAT: "DOUBLE",
        Kind.BOOLEAN: "BOOLEAN",
        Kind.TEXT: "VARCHAR",
        Kind.UUID: "UUID",
        Kind.DATE: "DATE",
        Kind.TIMESTAMP: "TIMESTAMP",
        Kind.TIMESTAMPTZ: "TIMESTAMP WITH TIME ZONE",
        Kind.BINARY: "BLOB",
        Kind.ARRAY: "DOUBLE[]",
    }

    def __init__(self, catalog: str = "") -> None:
        super().__init__()
        self.catalog = catalog

    def ref(self, table: TableName) -> str:
        # A schema named like the file is ambiguous without the catalog; elsewhere a rename would break views.
        ambiguous = (table.schema or "").casefold() == self.catalog.casefold()
        return f"{self.quote(self.catalog)}.{super().ref(table)}" if ambiguous else super().ref(table)

    def column(self, name: str, native: str) -> Column:
        if array := re.fullmatch(r"([A-Z]+(?:\(\d+,\d+\))?)\[(\d*)\]", native):
            item = self.column(name, array[1]).kind
            kind = Kind.ARRAY if item in NUMERIC else Kind.OTHER
            return self.described(Column(name, kind, int(array[2]) if array[2] else None, item=item), native)
        if re.fullmatch(r"DECIMAL\(\d+,\d+\)", native):
            return self.described(Column(name, Kind.DECIMAL, *type_sizes(native)), native)
        return self.described(Column(name, *_KINDS.get(native, (Kind.OTHER, None))), native)

    def native(self, column: Column) -> str:
        if column.kind is Kind.DECIMAL and column.size and 0 <= (column.scale or 0) <= column.size <= 38:
            return f"DECIMAL({column.size},{column.scale or 0})"
        return f"DOUBLE[{column.size}]" if column.kind is Kind.ARRAY else super().native(column)
