"""Spark, through Spark Connect. Rows stay on the cluster: its executors run the steps."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from datetime import date, datetime
from typing import Any, ClassVar
from urllib.parse import unquote

import grpc
import pyarrow as pa
from sqlalchemy.dialects.mysql.base import MySQLDialect

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # we pass it no pandas
    from pyspark.errors import PySparkException
    from pyspark.sql.connect.client.retries import DefaultPolicy
    from pyspark.sql.connect.session import SparkSession

from pca_ops.engines.roles import Warehouse, type_sizes
from pca_ops.engines.schema import NUMERIC, Column, Kind, Relation, Selection, TableName
from pca_ops.engines.spark import shipping, view
from pca_ops.engines.spark.rows import SparkRows, frame_of
from pca_ops.execution.batching import TEXT_BYTES
from pca_ops.execution.rows import Rows, Stream
from pca_ops.spec.arguments import Window
from pca_ops.spec.errors import UserError

MAX_TABLE_NAME = 100  # Hive's catalogue allows 128, and a run table's name is longer than its view's

_SESSION = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.timestampType": "TIMESTAMP_LTZ",
    "spark.sql.variable.substitute": "false",  # it would rewrite ${…} inside a parameter's value
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.execution.arrow.useLargeVarTypes": "false",
    # A job must fail rather than fit on part of its source.
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
}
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
_OUR_ERROR = re.compile(r"^pca_ops\.spec\.errors\.UserError: (.*)", re.MULTILINE)
_TRANSIENT = re.compile(
    "UNAVAILABLE|DEADLINE_EXCEEDED|RETRIES_EXCEEDED|INVALID_HANDLE|OPERATION_CANCELED|cancelled|ExecutorLostFailure"
    "|FetchFailed|FILE_NOT_EXIST|TASK_WRITE_FAILED|No space left|exited unexpectedly|IOException|SocketException"
)


class _Dialect(MySQLDialect):
    """For its backticks."""

    supports_native_boolean = True


class Spark(Warehouse):
    name = "Spark"
    dialect = _Dialect(paramstyle="named")
    sql_dialect = "spark"
    backslash_escapes = True
    max_columns = 10_100
    uses_indexes = False
    types: ClassVar = {
        Kind.INTEGER: "bigint",
        Kind.FLOAT: "double",
        Kind.BOOLEAN: "boolean",
        Kind.TEXT: "string",
        Kind.ARRAY: "array<double>",
    }
    spark: Any = None
    _shipped = _interrupted = False

    def connect(self) -> None:
        host = f"[{self.url.host}]" if ":" in str(self.url.host) else self.url.host
        self.label = f"sc://{host}:{self.url.port}"
        self.spark = SparkSession(connection=f"{self.label}/{self.url.password or ''}")
        self._retry(2)  # PySpark would keep trying a wrong address for ten minutes
        for setting, value in _SESSION.items():
            if self.spark.conf.get(setting) != value:  # setting a deprecated one warns
                self.spark.conf.set(setting, value)
        self._retry(6)
        self.spark.registerProgressHandler(self._on_progress)
        self.catalog = self.spark.catalog.currentCatalog()

    def _retry(self, times: int) -> None:
        self.spark.client.set_retry_policies([DefaultPolicy(max_retries=times, max_backoff=10_000)])

    def _on_progress(self, stages: Any, **_: Any) -> None:
        if self._interrupted:  # between our last check and the query's start
            with suppress(Exception):
                self.spark.interruptAll()

    def close(self) -> None:
        if self.spark:
            self._retry(0)
            with suppress(Exception):  # the server may be gone
                self.spark.client.release_session()
            self.spark.client.close()

    def interrupt(self) -> None:
        self._interrupted = True
        self.spark.interruptAll()

    def _execute(self, sql: str) -> Sequence[Sequence[Any]]:
        table = self.spark.sql(sql).toArrow()  # collect() would give times in this machine's zone
        return list(zip(*(column.to_pylist() for column in table.columns), strict=True))

    def _is_transient(self, error: Exception) -> bool | None:
        if not isinstance(error, PySparkException | grpc.RpcError):
            return None
        if raised := _OUR_ERROR.search(str(error)):  # by a step, on an executor
            raise UserError(raised[1]) from None
        return bool(_TRANSIENT.search(_without_traces(error)))

    def _cause(self, error: Exception) -> str:
        text = _without_traces(error)
        for option in (self.url.password or "").split(";"):
            if (value := option.partition("=")[2]) and value.lower() not in ("true", "false"):
                text = re.sub(rf"(?<!\w)({re.escape(value)}|{re.escape(unquote(value))})(?!\w)", "***", text)
        if "ModuleNotFoundError" in text:
            text += ". Install NumPy 2 and PyArrow in the executors' Python"
        return super()._cause(Exception(text))

    def literal(self, value: Any) -> str:
        if isinstance(value, str):  # Spark may read '' as the end of one string and the start of the next
            return "'" + re.sub(r"(['\\])", r"\\\1", value) + "'"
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

    def schemas(self) -> list[str]:
        return self.values("SHOW NAMESPACES")

    def search_path(self) -> list[str]:
        with self.translating():
            return [self.spark.catalog.currentDatabase()]

    def tables(self, schema: str) -> list[str]:
        return [row[1] for row in self.execute(f"SHOW TABLES IN {self.quote(schema)}")]

    def exists(self, table: TableName) -> bool:
        with self.translating():
            return self.spark.catalog.tableExists(self.ref(table))

    def describe_table(self, table: TableName) -> Relation:
        with self.translating():
            return Relation(self.ref(table), self._columns(self.spark.table(self.ref(table))), table)

    def _query_columns(self, sql: str) -> list[Column]:
        return self._columns(self.spark.sql(f"SELECT * FROM ({sql}) src"))

    def _columns(self, frame: Any) -> list[Column]:
        return [self._column(field.name, field.dataType.simpleString()) for field in frame.schema]

    def _column(self, name: str, native: str) -> Column:
        column = Column(name, *_KINDS.get(native.partition(" collate ")[0], (Kind.OTHER, None)))
        if native.startswith("decimal"):
            column = Column(name, Kind.DECIMAL, *type_sizes(native))
        elif native.startswith("array<") and (item := self._column(name, native[6:-1]).kind) in NUMERIC:
            column = replace(column, kind=Kind.ARRAY, item=item)
        return self._described(column, native)

    def hazard(self, table: TableName, *, deleting: bool) -> str | None:
        if view.parts_of(self, table) is None:
            return "it is no longer the view that pca-ops made. Drop it, or choose another destination_table."
        return None

    def rows(self, selection: Selection, threads: int, *, reread: bool = False) -> Rows:
        with self.translating():
            if not self._shipped:
                shipping.ship(self.spark)
                self._shipped = True
            self.spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", selection.chunk_rows)
            most_bytes = TEXT_BYTES + selection.chunk_rows * 9 * (selection.width + len(selection.carried))
            self.spark.conf.set("spark.sql.execution.arrow.maxBytesPerBatch", min(most_bytes, 2**31 - 1))
            return SparkRows(self, selection, frame_of(self, selection))

    def read(self, selection: Selection, threads: int) -> AbstractContextManager[list[Stream]]:
        raise UserError(f"Rows never leave Spark at {self.label}. Copy them with a Spark job of your own.")

    def load(self, table: TableName, batches: Iterable[pa.RecordBatch], constants: Mapping[str, Any]) -> None:
        raise UserError(f"Rows are never sent to Spark at {self.label}. Copy them with a Spark job of your own.")

    def view_name(self, table: TableName) -> TableName:
        if not re.fullmatch(rf"\w{{1,{MAX_TABLE_NAME}}}", table.name, re.ASCII):
            raise UserError(
                f"destination_table: Spark can't take the name {table.name!r}. Use up to {MAX_TABLE_NAME} letters, "
                "digits and underscores, with at most a schema before them."
            )
        return table._replace(name=table.name.lower())  # as the catalogue will store it

    def draft(self, table: TableName, run_id: str) -> view.Draft:
        return view.Draft(self, table, run_id)


def _without_traces(error: Exception) -> str:
    """Spark appends stack traces, and the query or its plan, which hold the parameters' values."""
    text = re.split(r"JVM stacktrace:|== (?:SQL|DataFrame)|;\n", str(error))[0]
    return re.sub(r"Traceback \(most recent call last\):(\n\s.*)*", "", text)
