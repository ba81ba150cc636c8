"""Any other database, through its SQLAlchemy driver. Rows pass through Python objects, so it is the slow way."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from time import monotonic
from typing import Any, ClassVar
from uuid import UUID

import pyarrow as pa
import sqlalchemy as sa

from pca_ops.engines.generic import rows
from pca_ops.engines.roles import Warehouse
from pca_ops.engines.schema import Column, Kind, Relation, Selection, TableName
from pca_ops.execution.chunk import Chunk
from pca_ops.execution.rows import Stream
from pca_ops.spec.errors import UserError
from pca_ops.spec.run import Run

SAMPLE_ROWS = 1000
IDLE_SECONDS = 0.5  # after which the server or a proxy may have closed a connection

# Subclasses come before their bases: bool before int, datetime before date.
_PYTHON_KINDS: dict[type, Kind] = {
    bool: Kind.BOOLEAN,
    int: Kind.INTEGER,
    float: Kind.FLOAT,
    Decimal: Kind.DECIMAL,
    str: Kind.TEXT,
    UUID: Kind.UUID,
    datetime: Kind.TIMESTAMP,
    date: Kind.DATE,
    bytes: Kind.BINARY,
    memoryview: Kind.BINARY,
}
_TYPES: dict[Kind, Any] = {
    Kind.INTEGER: sa.BigInteger(),
    Kind.FLOAT: sa.Double(),  # sa.Float is single precision on some databases
    Kind.BOOLEAN: sa.Boolean(),
    Kind.TEXT: sa.Text(),
    Kind.DATE: sa.Date(),
    Kind.TIMESTAMP: sa.DateTime(),
    Kind.TIMESTAMPTZ: sa.DateTime(timezone=True),
    Kind.BINARY: sa.LargeBinary(),
}


class Generic(Warehouse):
    transactional_ddl = False  # the safe assumption
    has_locks = False
    runs_in_utc = False
    types: ClassVar = {}
    max_columns = 950
    max_name_bytes = 63

    def __init__(self, url: sa.URL, run: Run, *, writable: bool) -> None:
        super().__init__(url, run, writable=writable)
        try:
            self._engine = self._create_engine(url)
        except sa.exc.NoSuchModuleError:
            raise UserError(
                f"No SQLAlchemy dialect named {url.drivername!r} is installed. Install the database's dialect, "
                "or correct the URL: duckdb, sqlite, postgresql and mysql are built in."
            ) from None
        except (sa.exc.ArgumentError, ValueError) as error:
            raise UserError(
                f"An option of the connection to {self.label} is wrong: {self._cause(error)}. Correct it."
            ) from None
        self.name = getattr(self, "name", self._engine.name)
        self._connection: Any = None
        self._reader: Any = None
        self._engine_url, self._last_used = url, 0.0

    def _create_engine(self, url: sa.URL) -> sa.Engine:
        return sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True)

    def _open(self) -> sa.Connection:
        if (url := self._fresh_url()) != self._engine_url:
            self._engine, self._engine_url = self._create_engine(url), url
        return self._engine.connect()

    def _wake(self) -> None:
        """Replace the connection if it was closed while idle. Outside a transaction, nothing is lost with it."""
        if self._in_transaction or monotonic() - self._last_used < IDLE_SECONDS:
            return
        try:
            self._engine.dialect.do_ping(self._connection.connection.dbapi_connection)
        except self._engine.dialect.loaded_dbapi.Error:
            self._connection.invalidate()
            self._connection = self._open()

    def _begin(self) -> None:
        with self.translating():
            self._wake()
        super()._begin()

    def connect(self) -> None:
        self._connection, self._last_used = self._open(), monotonic()
        self.dialect = dialect = copy.copy(self._engine.dialect)  # as connected, so it knows the server
        dialect.paramstyle, dialect.positional = "named", False
        dialect.identifier_preparer = dialect.preparer(dialect)
        self.sql_dialect = self.sql_dialect or self._engine.name
        self.backslash_escapes = getattr(dialect, "_backslash_escapes", False)

    def close(self) -> None:
        if self._connection is not None:
            self._connection.invalidate()  # the server rolls back; a polite close fails on a dead connection

    def interrupt(self) -> None:
        for connection in filter(None, [self._reader, self._connection]):
            if cancel := getattr(connection.connection.driver_connection, "cancel", None):
                cancel()

    def _execute(self, sql: str) -> Sequence[Sequence[Any]]:
        if sql in ("BEGIN", "COMMIT", "ROLLBACK"):  # SQLAlchemy begins by itself, with a fresh snapshot
            (self._connection.rollback if sql == "ROLLBACK" else self._connection.commit)()
            return []
        with self._briefly() as connection:
            result = rows.run(connection, sql)
            return result.fetchall() if result.returns_rows else []

    @contextmanager
    def _briefly(self) -> Iterator[sa.Connection]:
        """A lone statement must not keep its locks while we read: DDL would wait, and every reader behind it."""
        self._wake()
        yield self._connection
        if not self._in_transaction:
            self._connection.commit()
        self._last_used = monotonic()

    def _is_transient(self, error: Exception) -> bool | None:
        driver = self._engine.dialect.loaded_dbapi
        error = getattr(error, "orig", None) or error
        if not isinstance(error, driver.Error | sa.exc.SQLAlchemyError):
            return None
        return isinstance(error, driver.OperationalError | driver.InterfaceError | sa.exc.PendingRollbackError)

    def _cause(self, error: Exception) -> str:
        return super()._cause(getattr(error, "orig", None) or error)

    def _limited(self, sql: str, limit: int) -> str:
        return self.render(sa.select(sa.literal_column(sql.removeprefix("SELECT "))).limit(limit))

    def _inspect(self, method: str, *arguments: Any) -> Any:
        with self.translating(), self._briefly() as connection:
            return getattr(sa.inspect(connection), method)(*arguments)  # a new inspector caches nothing

    def schemas(self) -> list[str]:
        return self._inspect("get_schema_names")

    def search_path(self) -> list[str]:
        return [schema] if (schema := self.dialect.default_schema_name) else []

    def tables(self, schema: str) -> list[str]:
        return self._inspect("get_table_names", schema) + self._inspect("get_view_names", schema)

    def indexes(self, table: TableName) -> list[Sequence[str]]:
        listed = [index["column_names"] for index in self._inspect("get_indexes", table.name, table.schema)]
        return [*listed, self._primary_key(table)]

    def _primary_key(self, table: TableName) -> Sequence[str]:
        return self._inspect("get_pk_constraint", table.name, table.schema)["constrained_columns"]

    def hazard(self, table: TableName, *, deleting: bool) -> str | None:
        keys = self._inspect("get_multi_foreign_keys", table.schema) if deleting else {}
        return self._referenced_by(
            [c for (_, c), found in keys.items() for k in found if k["referred_table"] == table.name]
        )

    def describe_table(self, table: TableName) -> Relation:
        columns = [self._typed(c["name"], c["type"]) for c in self._inspect("get_columns", table.name, table.schema)]
        # Several cloud warehouses accept a primary key and never check it.
        return Relation(self.ref(table), columns, table, self._primary_key(table), key_is_enforced=False)

    def _typed(self, name: str, sql_type: Any) -> Column:
        try:
            kind = _PYTHON_KINDS.get(sql_type.python_type, Kind.OTHER)
        except NotImplementedError:
            kind = Kind.OTHER
        if isinstance(sql_type, sa.Float):
            kind = Kind.FLOAT  # reflection may ask for its values as rounded decimals
        elif kind is Kind.TIMESTAMP and sql_type.timezone:
            kind = Kind.TIMESTAMPTZ
        column = Column(name, kind, getattr(sql_type, "length", None))
        if kind is Kind.DECIMAL:
            column = Column(name, kind, sql_type.precision, sql_type.scale)
        native = "unknown" if isinstance(sql_type, sa.types.NullType) else sql_type.compile(self.dialect)
        return self._described(column, native)

    def _query_columns(self, sql: str) -> list[Column]:
        """Drivers share no type codes, so go by the first rows' values."""
        with self._briefly() as connection:
            result = rows.run(connection, self._limited(f"SELECT * FROM ({sql}) src", SAMPLE_ROWS))
            names, sample = result.keys(), result.fetchall()
        columns = []
        for i, name in enumerate(names):
            value = next((row[i] for row in sample if row[i] is not None), 0.0)
            kind = next((kind for python, kind in _PYTHON_KINDS.items() if isinstance(value, python)), Kind.OTHER)
            columns.append(Column(name, Kind.TIMESTAMPTZ if getattr(value, "tzinfo", None) else kind))
        return columns

    def stored_as(self, column: Column) -> Column:
        if column.origin == self.name and column.kind is not Kind.OTHER:
            return column
        if column.kind is Kind.ARRAY and not column.native:
            self._native(column)
        if column.kind is Kind.DECIMAL and column.size and column.size <= 38:
            return self._typed(column.name, sa.Numeric(column.size, column.scale or 0))
        if column.kind is Kind.TEXT and column.size:
            return self._typed(column.name, sa.String(column.size))
        return self._typed(column.name, _TYPES.get(column.kind, sa.Text()))

    def chunks(self, selection: Selection) -> list[Chunk]:
        """On this connection: the credentials for another may have expired since the job began."""
        with self.translating(), self._briefly() as connection:
            return [decode() for decode in self._stream(connection, selection)]

    @contextmanager
    def read(self, selection: Selection, threads: int) -> Iterator[list[Stream]]:
        self._reader = self._open()  # a second statement on a connection can cut its stream short
        try:
            yield [self._whole_source(selection)]
        finally:
            reader, self._reader = self._reader, None
            reader.invalidate()

    def _whole_source(self, selection: Selection) -> Stream:
        return self._stream(self._reader, selection)

    def _stream(self, connection: sa.Connection, selection: Selection) -> Stream:
        return rows.stream(self, connection, selection)

    def load(self, table: TableName, batches: Iterable[pa.RecordBatch], constants: Mapping[str, Any]) -> None:
        rows.load(self, self._connection, table, batches, constants)
