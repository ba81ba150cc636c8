"""The SQL of the vendor behind an ADBC driver, whose session we don't set up."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

from pca_ops.engines.dialect import Dialect, with_backslashes
from pca_ops.engines.duckdb.dialect import DuckDBExpressions
from pca_ops.engines.expressions import Expressions
from pca_ops.engines.mariadb.dialect import MariaDBExpressions
from pca_ops.engines.postgres.dialect import PostgreSQLExpressions
from pca_ops.engines.spark.dialect import SparkExpressions
from pca_ops.engines.sqlite.dialect import SQLiteExpressions


class _Snowflake(Expressions):
    length_function = "array_size"


class _BigQuery(Expressions):
    double_type, text_type, length_function = "FLOAT64", "STRING", "array_length"


class Vendor(NamedTuple):
    expressions: type[Expressions] = Expressions
    quote: str = '"'
    backslash_escapes: bool = False
    identity: Sequence[str] = ()  # queries: the last names the database, and is asked if the others answer true


_POSTGRESQL_IDENTITY = (  # a refusal would abort the transaction
    "SELECT has_function_privilege('pg_control_system()', 'EXECUTE')",
    "SELECT system_identifier::text FROM pg_control_system()",
)
_DUCKDB_IDENTITY = ["SELECT path FROM duckdb_databases() WHERE database_name = current_database()"]
# By a word in the name that the driver reports.
_VENDORS = {
    "postgresql": Vendor(PostgreSQLExpressions, identity=_POSTGRESQL_IDENTITY),
    "sqlite": Vendor(SQLiteExpressions, identity=["SELECT file FROM pragma_database_list WHERE name = 'main'"]),
    "duckdb": Vendor(DuckDBExpressions, identity=_DUCKDB_IDENTITY),
    "snowflake": Vendor(_Snowflake, '"', True, ["SELECT CURRENT_ACCOUNT()"]),
    "bigquery": Vendor(_BigQuery, "`", True),
    "clickhouse": Vendor(Expressions, '"', True),
    **dict.fromkeys(["databricks", "spark"], Vendor(SparkExpressions, "`", True)),
    **dict.fromkeys(["mysql", "mariadb"], Vendor(MariaDBExpressions, "`", True)),
}


class ADBCDialect(Dialect):
    name = "ADBC"

    def __init__(self, vendor_name: str = "") -> None:
        self.sqlglot_name = vendor_name.lower()
        self.vendor = next((vendor for word, vendor in _VENDORS.items() if word in self.sqlglot_name), Vendor())
        self.expression_class, self.backslash_escapes = self.vendor.expressions, self.vendor.backslash_escapes
        super().__init__()
        self.expressions.fence = None

    def quote(self, name: str) -> str:
        mark = self.vendor.quote
        return mark + name.replace(mark, mark * 2) + mark

    def literal(self, value: Any) -> str:
        # A time is bare text, which takes the type of what it meets. No typed literal suits every database.
        if isinstance(value, date):
            value = str(value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value)
        if isinstance(value, str) and self.backslash_escapes:
            return with_backslashes(value)
        return str(value).upper() if isinstance(value, bool) else super().literal(value)
