"""PostgreSQL: psycopg for statements and binary COPY in, ADBC for rows out."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from select import select
from typing import Any, ClassVar
from uuid import uuid4

import adbc_driver_manager as adbc
import psycopg
import pyarrow as pa
from psycopg.conninfo import make_conninfo
from sqlalchemy.dialects.postgresql.base import PGDialect

from pca_ops.warehouse.base import Warehouse, with_constants
from pca_ops.warehouse.postgres import catalog, reader, wire
from pca_ops.warehouse.rows import Stream
from pca_ops.warehouse.schema import Column, Kind, Relation, Selection, TableName
from pca_ops.warehouse.sqltext import ranges
from pca_ops.warehouse.times import in_microseconds

BYTES_PER_READER = 16 << 20  # less isn't worth another connection

_SESSION = """
SELECT set_config(name, value, false) FROM (VALUES
    ('TimeZone', 'UTC'), ('DateStyle', 'ISO'), ('IntervalStyle', 'iso_8601'), ('extra_float_digits', '3'),
    ('standard_conforming_strings', 'on'), ('lock_timeout', '5min'),
    ('jit', 'off'),  -- compiling a wide select list costs more than it saves
    ('client_connection_check_interval', '1s')  -- so that a killed job's query ends too
) wanted(name, value) WHERE current_setting(name, true) IS NOT NULL
"""
_TRANSIENT_STATES = ("08", "40", "53", "55P03", "57", "58", "25P03")
_REFUSED = "authentication failed|does not exist|pg_hba|no password|certificate|support SSL|invalid |permission denied"
_INTERRUPTED = "canceling statement|No space left|out of memory|deadlock|terminating connection"


class PostgreSQL(Warehouse):
    name = "PostgreSQL"
    dialect = PGDialect(paramstyle="named")
    sql_dialect = "postgres"
    max_columns = 950  # a row of doubles must fit an 8 kB page
    max_name_bytes = 63
    types: ClassVar = {
        Kind.INTEGER: "bigint",
        Kind.FLOAT: "double precision",
        Kind.DECIMAL: "numeric",
        Kind.BOOLEAN: "boolean",
        Kind.TEXT: "text",
        Kind.UUID: "uuid",
        Kind.DATE: "date",
        Kind.TIMESTAMP: "timestamp without time zone",
        Kind.TIMESTAMPTZ: "timestamp with time zone",
        Kind.BINARY: "bytea",
        Kind.ARRAY: "double precision[]",
    }
    _connection: Any = None
    _readers: Sequence[reader.Reader] = ()

    def connect(self) -> None:
        url = self.url
        named = {"host": url.host, "port": url.port, "user": url.username, "password": url.password}
        options: dict[str, Any] = {"application_name": "pca-ops", "connect_timeout": 30, "dbname": url.database}
        options |= named | {key: ",".join(values) for key, values in url.normalized_query.items()}
        # One string for both drivers, so that TLS and every other option reach each.
        self._conninfo = make_conninfo(**options | {"client_encoding": "UTF8"})
        self._connection = psycopg.connect(self._conninfo, autocommit=True, prepare_threshold=None)
        self.execute(_SESSION)
        self.catalog = self._connection.info.dbname

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def interrupt(self) -> None:
        for each in self._readers:
            each.cancel()
        self._connection.cancel_safe()

    def _execute(self, sql: str) -> Sequence[Sequence[Any]]:
        cursor = self._connection.execute(sql)
        return cursor.fetchall() if cursor.description else []

    def _is_transient(self, error: Exception) -> bool | None:
        if not isinstance(error, psycopg.Error | adbc.Error | OSError | pa.ArrowException):
            return None
        if state := getattr(error, "sqlstate", None):
            return state.startswith(_TRANSIENT_STATES)
        # A failed connection has no SQLSTATE, and Arrow drops it from a stream's error.
        if "ERROR:  " in str(error):
            return bool(re.search(_INTERRUPTED, str(error)))
        mistake = isinstance(error, psycopg.ProgrammingError | pa.ArrowInvalid)
        return not (mistake or re.search(_REFUSED, str(error)))

    def _begin(self) -> None:
        # Under a stricter level, a job that waited for the lock would not see its holder's commit.
        self.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
        self.execute("SET LOCAL random_page_cost = 1.1")  # a merge should follow the index, not scan the table

    def lock(self, name: str) -> None:
        key = int.from_bytes(hashlib.sha256(f"pca-ops {name}".encode()).digest()[:7])
        self.wait_for(lambda: self.values(f"SELECT pg_try_advisory_xact_lock({key})")[0] or None, name)

    def _ask(self, sql: str, table: TableName) -> Sequence[Sequence[Any]]:
        return self.execute(sql.format(table=f"{self.literal(self.ref(table))}::regclass"))

    def schemas(self) -> list[str]:
        return self.values(catalog.SCHEMAS)

    def search_path(self) -> list[str]:
        return [s for s in self.values("SELECT unnest(current_schemas(false))") if not s.startswith("pg_temp")]

    def tables(self, schema: str) -> list[str]:
        return self.values(catalog.TABLES.format(schema=self.literal(schema)))

    def describe_table(self, table: TableName) -> Relation:
        key = next((columns for is_primary, columns in self._ask(catalog.INDEXES, table) if is_primary), ())
        ((rows, enforced),) = self._ask(catalog.ROWS_AND_KEY_REACH, table)
        return Relation(self.ref(table), self._table_columns(table), table, key, enforced, rows if rows > 0 else None)

    def _table_columns(self, table: TableName) -> list[Column]:
        return [self._column(name, native) for name, native in self._ask(catalog.COLUMNS, table)]

    def _query_columns(self, sql: str) -> list[Column]:
        result = self._connection.execute(f"SELECT * FROM ({sql}) src LIMIT 0").pgresult
        places = range(result.nfields)
        types = ", ".join(f"format_type({result.ftype(i)}, {result.fmod(i)})" for i in places)
        (natives,) = self.values(f"SELECT ARRAY[{types}]::text[]")
        return [self._column(result.fname(i).decode(), natives[i]) for i in places]

    def _column(self, name: str, native: str) -> Column:
        return self._described(catalog.column_of(name, native), native)

    def stored_as(self, column: Column) -> Column:
        if column.origin == self.name and column.kind in (Kind.OTHER, Kind.ARRAY):
            (known,) = self.values(f"SELECT to_regtype({self.literal(column.native)}) IS NOT NULL")
            column = column if known else replace(column, origin=None)  # an enum of another database, say
        return super().stored_as(column)

    def _native(self, column: Column) -> str:
        if column.kind is Kind.DECIMAL and column.size:
            return f"numeric({column.size},{column.scale or 0})"
        return super()._native(column)

    def array_like(self, name: str, length: int, source: Column | None) -> Column:
        if source and source.origin == self.name and wire.is_vector(source):
            for vector in self.values(catalog.VECTOR_TYPE):
                return self._column(name, f"{vector}({length})")
        return super().array_like(name, length, source)

    def array_length(self, column: Column) -> str:
        return super().array_length(column).replace(self.field(column), f"{self.field(column)}::float4[]")

    def indexes(self, table: TableName) -> list[Sequence[str]]:
        return [columns for _, columns in self._ask(catalog.INDEXES, table)]

    def hazard(self, table: TableName, *, deleting: bool) -> str | None:
        if self._ask("SELECT row_security_active({table})", table)[0][0]:
            return "row-level security may hide some of its rows from this role. Write as the table's owner."
        return self._referenced_by([name for (name,) in self._ask(catalog.DEPENDENTS, table)]) if deleting else None

    def _create_index(self, name: str, table: TableName, columns: Sequence[Column]) -> str:
        """With statistics: until autovacuum gathers them, the planner would pass the index over."""
        names = ", ".join(self.quote(column.name) for column in columns)
        return f"{super()._create_index(name, table, columns)}; ANALYZE {self.ref(table)} ({names})"

    def _table_options(self, table: TableName) -> str:
        return "" if table.schema else " ON COMMIT DROP"

    @contextmanager
    def read(self, selection: Selection, threads: int) -> Iterator[list[Stream]]:
        parts = self._page_ranges(selection, threads)
        begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
        with ExitStack() as resources:
            setup = [_SESSION, begin]
            self._readers = []
            if len(parts) > 1:  # without one snapshot, an UPDATE could move a row between two readers
                self.execute(begin)
                setup.append(f"SET TRANSACTION SNAPSHOT {self.literal(*self.values('SELECT pg_export_snapshot()'))}")
            resources.callback(setattr, self, "_readers", ())
            readers = [reader.Reader(self._conninfo, setup, resources) for _ in parts]
            if len(parts) > 1:
                self.execute("COMMIT")
            self._readers = readers
            expressions = reader.expressions(self, selection)
            yield [
                each.stream(self.select(expressions, selection, *bounds), selection)
                for each, bounds in zip(readers, parts, strict=True)
            ]

    def _page_ranges(self, selection: Selection, threads: int) -> list[list[str]]:
        """Conditions that split a table among readers."""
        table = selection.relation.table
        sized = self._ask(catalog.PAGES, table) if table and threads > 1 and selection.limit is None else []
        pages, size = sized[0] if sized else (0, 0)
        wide = any(column.kind is Kind.ARRAY for column in selection.numbers)  # stored outside these pages
        count = max(1, min(threads, int(size) // (BYTES_PER_READER // 64 if wide else BYTES_PER_READER)))
        return ranges("src.ctid", (f"'({int(pages * i / count)},0)'" for i in range(1, count)))

    def load(self, table: TableName, batches: Iterable[pa.RecordBatch], constants: Mapping[str, Any]) -> None:
        batches = map(in_microseconds, batches)
        if (first := next(batches, None)) is None:
            return
        by_name = {column.name: column for column in self._table_columns(table)}
        targets = [by_name[name] for name in [*first.schema.names, *constants]]
        as_text = [
            not wire.can_encode(target) or (target.kind is Kind.ARRAY and pa.types.is_string(first[target.name].type))
            for target in targets
        ]
        rows = (with_constants(batch, constants) for batch in chain([first], batches))
        if not any(as_text):
            self._copy(table, targets, rows)
        else:  # the server parses these from their text
            stage = TableName(None, f"pca_text_{uuid4().hex[:12]}")
            staged = [self._column(t.name, "text") if text else t for t, text in zip(targets, as_text, strict=True)]
            self.create_table(stage, staged)
            self._copy(stage, staged, rows)
            names = [self.quote(target.name) for target in targets]
            casts = [
                f"{name}{'::numeric' if t.native == 'money' else ''}::{catalog.without_modifier(str(t.native))}"
                for name, t in zip(names, targets, strict=True)
            ]
            self.execute(
                f"INSERT INTO {self.ref(table)} ({', '.join(names)}) SELECT {', '.join(casts)} FROM {self.ref(stage)}"
            )
        if table.schema is None:
            self.execute(f"ANALYZE {self.ref(table)} ({self.quote(targets[0].name)})")  # autovacuum can't see it

    def _copy(self, table: TableName, targets: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
        names = ", ".join(self.quote(target.name) for target in targets)
        sql = f"COPY {self.ref(table)} ({names}) FROM STDIN (FORMAT binary)"
        with self.translating(), self._connection.cursor().copy(sql) as copy:
            copy.write(wire.COPY_START)
            for batch in batches:
                copy.write(wire.encode(batch, targets))
                while self._connection.pgconn.flush():  # libpq would buffer all that the server hasn't taken
                    select([], [self._connection.fileno()], [], 1)
            copy.write(wire.COPY_END)
