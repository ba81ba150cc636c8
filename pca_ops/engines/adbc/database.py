"""Any ADBC driver, such as Snowflake's or BigQuery's, as a source only. Types are read off its Arrow schemas."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import adbc_driver_manager as adbc
import pyarrow as pa

from pca_ops.engines.adbc.dialect import ADBCDialect
from pca_ops.engines.batches import chunk_from, resized
from pca_ops.engines.generic.rows import to_arrow
from pca_ops.engines.roles import Streaming
from pca_ops.engines.schema import CARRIED_AS_TEXT, NUMERIC, Column, Kind, Relation, Selection, TableName
from pca_ops.execution.rows import Stream
from pca_ops.spec.errors import UserError

SAMPLE_ROWS = 1000

_OPAQUE = "opaque"  # bytes in the database's own format
_TRANSIENT_STATES = ("08", "40", "53", "55P03", "57", "58")
_MISTAKES = re.compile("authentication failed|does not exist|invalid |permission denied|ERROR:  (?!canceling|termin)")
# We never see the connection's secrets, so whatever in an error looks like one is hidden.
_SECRETS = re.compile(
    r"""[^\s"']+:[^\s"']+@ | (?:pass|pwd|secret|token|key)\w*["']?\s*[=:]\s*(?:'[^']*'|"[^"]*"|[^\s&;]+)""",
    re.IGNORECASE | re.VERBOSE,
)
_KINDS: list[tuple[Callable[[pa.DataType], bool], Kind, pa.DataType | None]] = [
    (pa.types.is_boolean, Kind.BOOLEAN, None),
    (pa.types.is_uint64, Kind.DECIMAL, None),
    (pa.types.is_integer, Kind.INTEGER, pa.int64()),
    (pa.types.is_floating, Kind.FLOAT, pa.float64()),
    (pa.types.is_decimal, Kind.DECIMAL, None),
    (lambda t: t in (pa.string(), pa.large_string(), pa.string_view()), Kind.TEXT, pa.string()),
    (lambda t: t in (pa.binary(), pa.large_binary(), pa.binary_view()), Kind.BINARY, pa.binary()),
    (lambda t: t == pa.uuid(), Kind.UUID, None),
    (pa.types.is_date, Kind.DATE, pa.date32()),
    (lambda t: pa.types.is_timestamp(t) and not t.tz, Kind.TIMESTAMP, pa.timestamp("us")),
    (pa.types.is_timestamp, Kind.TIMESTAMPTZ, pa.timestamp("us", "UTC")),
    (lambda t: getattr(t, "type_name", None) == "numeric", Kind.DECIMAL, None),  # arrives as text
    (lambda t: isinstance(t, pa.ListType | pa.LargeListType | pa.FixedSizeListType), Kind.ARRAY, None),
]
_CARRIED_AS = {kind: arrow for _, kind, arrow in _KINDS if arrow}


class ADBC(Streaming):
    sql: ADBCDialect = ADBCDialect()
    _vendor = ""
    _connection: Any = None
    _cursor: Any = None

    def connect(self) -> None:
        assert self.factory.connect
        self._connection = self.factory.connect()
        self._vendor = str(self._connection.adbc_get_info().get("vendor_name") or "an unknown database")
        self.catalog = self._current("catalog") or ""
        self.label = f"{self._vendor}/{self.catalog}".rstrip("/")
        self.sql = ADBCDialect(self._vendor)

    def _current(self, what: str) -> str | None:
        with suppress(adbc.Error):  # not every driver can say
            return getattr(self._connection, f"adbc_current_{what}")
        return None

    def identity(self) -> str:
        """Where the vendor can say. We never see the connection's address."""
        with suppress(UserError):
            *conditions, question = self.sql.vendor.identity or [""]
            if question and all(self.values(condition)[0] for condition in conditions):
                return str(self.values(question)[0] or "")
        return ""

    def close(self) -> None:
        if self._connection is not None:
            with suppress(adbc.Error):
                self._connection.close()

    def interrupt(self) -> None:
        for each in filter(None, [self._cursor, self._connection]):  # a driver may offer only one of the two
            with suppress(adbc.Error):
                each.adbc_cancel()

    @contextmanager
    def _query(self, sql: str) -> Iterator[pa.RecordBatchReader]:
        with closing(self._connection.cursor()) as self._cursor:
            self.run.check()
            self._cursor.execute(sql)
            yield self._cursor.fetch_record_batch()

    def _execute(self, sql: str) -> Sequence[Sequence[Any]]:
        with self._query(sql) as reader:
            return list(zip(*(column.to_pylist() for column in reader.read_all().columns), strict=True))

    def _is_transient(self, error: Exception) -> bool | None:
        if not isinstance(error, adbc.Error | OSError | pa.ArrowException):  # Arrow relays a stream's errors
            return None
        if state := getattr(error, "sqlstate", None):
            return state.startswith(_TRANSIENT_STATES)
        return isinstance(error, adbc.OperationalError | OSError) and not _MISTAKES.search(str(error))

    def _cause(self, error: Exception) -> str:
        text = re.split(r"\n\s*Query was:", str(error))[0]
        return super()._cause(Exception(_SECRETS.sub("***", text)))

    def _catalogue(self, depth: str, schema: str | None = None) -> list[dict[str, Any]]:
        with self.translating():
            found = self._connection.adbc_get_objects(
                depth=depth, catalog_filter=self.catalog or None, db_schema_filter=schema or None
            )
            return [each for catalog in found.read_all().to_pylist() for each in catalog["catalog_db_schemas"] or []]

    def schemas(self) -> list[str]:
        return [each["db_schema_name"] or "" for each in self._catalogue("db_schemas")]

    def search_path(self) -> list[str]:
        if current := self._current("db_schema"):
            return [current]
        return schemas if len(schemas := self.schemas()) == 1 else []

    def tables(self, schema: str) -> list[str]:
        # The filter is a LIKE pattern, so it may match more.
        found = [each for each in self._catalogue("tables", schema) if (each["db_schema_name"] or "") == schema]
        return [table["table_name"] for each in found for table in each["db_schema_tables"] or []]

    def describe_table(self, table: TableName) -> Relation:
        with self.translating():
            return Relation(self.sql.ref(table), self._query_columns(f"SELECT * FROM {self.sql.ref(table)}"), table)

    @property
    def _guesses_types(self) -> bool:
        """SQLite's driver goes by the first rows: with none, all are integers. Among text, a double keeps 7 digits."""
        return self._vendor == "SQLite"

    def _query_columns(self, sql: str) -> list[Column]:
        with self._query(f"SELECT * FROM ({sql}) src LIMIT {SAMPLE_ROWS if self._guesses_types else 0}") as reader:
            return [self._typed(field) for field in reader.schema]

    def _typed(self, field: pa.Field) -> Column:
        arrow = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        kind = next((kind for test, kind, _ in _KINDS if test(arrow)), Kind.OTHER)
        native = (field.metadata or {}).get(b"POSTGRESQL:type", b"").decode() or str(arrow)
        column = Column(field.name, kind, 8 if kind in (Kind.INTEGER, Kind.FLOAT) else None)
        if native == "money":
            column = Column(field.name, Kind.DECIMAL)
        elif kind is Kind.ARRAY:
            item = self._typed(arrow.value_field).kind
            kind = kind if item in NUMERIC else Kind.OTHER
            column = Column(field.name, kind, getattr(arrow, "list_size", None), item=item)
        elif pa.types.is_decimal(arrow):
            column = replace(column, size=arrow.precision, scale=arrow.scale)
        elif kind is Kind.OTHER and isinstance(arrow, pa.OpaqueType):
            native = f"{_OPAQUE} {arrow.type_name}"
        return self.sql.described(column, native)

    def _expression(self, column: Column) -> str:
        as_text = str(column.native).startswith(_OPAQUE) or (self._guesses_types and column.kind is Kind.TEXT)
        return f"CAST({self.sql.field(column)} AS VARCHAR)" if as_text else self.sql.expressions.exact(column)

    @contextmanager
    def read(self, selection: Selection, threads: int) -> Iterator[list[Stream]]:
        columns = [*selection.carried, *selection.loose, *selection.plain]
        with self._query(self.sql.select(map(self._expression, columns), selection)) as reader:
            batches = (self._as_described(columns, batch) for batch in reader)
            yield [(partial(chunk_from, selection, b.columns, _carried) for b in resized(batches, selection))]

    def _as_described(self, columns: Sequence[Column], batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = [_stored(array) for array in batch.columns]
        for column, field in zip(columns, batch.schema, strict=True) if self._guesses_types else ():
            if column.kind in NUMERIC and self._typed(field).kind not in NUMERIC:
                raise UserError(
                    f"Column {column.name!r} mixes numbers and text, and the driver would round the numbers. "
                    "Cast it in sql, or read the file by its sqlite:/// URL."
                )
        return pa.record_batch(arrays, batch.schema.names)


def _stored(array: pa.Array) -> pa.Array:
    """In a layout whose slices can be measured and joined."""
    if isinstance(array, pa.OpaqueArray):
        return array.storage
    plain = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
    if plain.type == pa.binary_view():
        return plain.cast(pa.large_binary())
    return plain.cast(pa.large_string()) if plain.type == pa.string_view() else plain


def _carried(column: Column, array: pa.Array) -> pa.Array:
    if column.kind in CARRIED_AS_TEXT:
        return to_arrow(column, array.to_pylist())
    return array.cast(_CARRIED_AS.get(column.kind, array.type))
