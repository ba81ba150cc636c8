"""PostgreSQL: psycopg for statements and binary COPY in, ADBC for rows out."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import chain
from select import select
from typing import Any
from uuid import uuid4

import adbc_driver_manager as adbc
import psycopg
import pyarrow as pa

from pca_ops.engines.dialect import ranges
from pca_ops.engines.postgres import catalog, reader, settings, snapshot, wire
from pca_ops.engines.postgres.dialect import PostgreSQLDialect, without_modifier, without_money
from pca_ops.engines.roles import Warehouse
from pca_ops.engines.schema import Column, Kind, Relation, Selection, TableName
from pca_ops.engines.times import in_microseconds
from pca_ops.execution.chunk import Chunk
from pca_ops.execution.rows import Stream

BYTES_PER_READER = 16 << 20  # less isn't worth another connection

_TRANSIENT_STATES = ("08", "40", "53", "55P03", "57", "58", "25P03")
_REFUSED = "authentication failed|does not exist|pg_hba|no password|certificate|support SSL|invalid |permission denied"
_INTERRUPTED = "canceling statement|No space left|out of memory|deadlock|terminating connection"


class PostgreSQL(Warehouse):
    sql = PostgreSQLDialect()
    _connection: Any = None
    _readers: Sequence[reader.Reader] = ()

    def conninfo(self) -> str:
        return settings.conninfo(self._fresh_url())

    def connect(self) -> None:
        self._connection = psycopg.connect(self.conninfo(), autocommit=True, prepare_threshold=None)
        self.catalog = self._connection.info.dbname

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def interrupt(self) -> None:
        for each in self._readers:
            each.cancel()
        self._connection.cancel_safe()

    def _execute(self, sql: str) -> Sequence[Sequence[Any]]:
        with self.briefly():
            cursor = self._connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    @contextmanager
    def briefly(self) -> Iterator[None]:
        """The open transaction, or else one for what is inside: our settings hold only in a transaction."""
        if self._in_transaction:
            yield
            return
        self._start()
        self._in_transaction = True
        try:
            yield
            self._connection.commit()
        except BaseException:
            with suppress(psycopg.Error):
                self._connection.rollback()
            raise
        finally:
            self._in_transaction = False

    def _start(self) -> None:
        # Under a stricter level, a job that waited for the lock would not see its holder's commit.
        begin = f"BEGIN ISOLATION LEVEL READ COMMITTED; {settings.SETTINGS}"
        try:
            self._connection.execute(begin)
        except psycopg.OperationalError:
            if not self._connection.broken:
                raise
            self.connect()  # the server or a proxy closed it while it was idle
            self._connection.execute(begin)

    def _is_transient(self, error: Exception) -> bool | None:
        if not isinstance(error, psycopg.Error | adbc.Error | OSError | pa.ArrowException):
            return None
        if state := getattr(error, "sqlstate", None):
            return state.startswith(_TRANSIENT_STATES)
        if self._connection and "authentication failed" in str(error):
            return True  # the password was right when the job began
        # A failed connection has no SQLSTATE, and Arrow drops it from a stream's error.
        if "ERROR:  " in str(error):
            return bool(re.search(_INTERRUPTED, str(error)))
        mistake = isinstance(error, psycopg.ProgrammingError | pa.ArrowInvalid)
        return not (mistake or re.search(_REFUSED, str(error)))

    def _begin(self) -> None:
        with self.translating():
            self._start()
            self._connection.execute("SET LOCAL random_page_cost = 1.1")  # a merge should follow the index

    def lock(self, name: str) -> None:
        key = int.from_bytes(hashlib.sha256(f"pca-ops {name}".encode()).digest()[:7])
        self.wait_for(lambda: self.values(f"SELECT pg_try_advisory_xact_lock({key})")[0] or None, name)

    def _ask(self, sql: str, table: TableName) -> Sequence[Sequence[Any]]:
        return self.execute(sql.format(table=f"{self.sql.literal(self.sql.ref(table))}::regclass"))

    def schemas(self) -> list[str]:
        return self.values(catalog.SCHEMAS)

    def search_path(self) -> list[str]:
        return [s for s in self.values("SELECT unnest(current_schemas(false))") if not s.startswith("pg_temp")]

    def tables(self, schema: str) -> list[str]:
        return self.values(catalog.TABLES.format(schema=self.sql.literal(schema)))

    def describe_table(self, table: TableName) -> Relation:
        key = next((columns for is_primary, columns in self._ask(catalog.INDEXES, table) if is_primary), ())
        ((rows, enforced),) = self._ask(catalog.ROWS_AND_KEY_REACH, table)
        return Relation(
            self.sql.ref(table), self._table_columns(table), table, key, enforced, rows if rows > 0 else None
        )

    def _table_columns(self, table: TableName) -> list[Column]:
        return [self.sql.column(name, native) for name, native in self._ask(catalog.COLUMNS, table)]

    def _query_columns(self, sql: str) -> list[Column]:
        with self.briefly():
            result = self._connection.execute(f"SELECT * FROM ({sql}) src LIMIT 0").pgresult
        places = range(result.nfields)
        types = ", ".join(f"format_type({result.ftype(i)}, {result.fmod(i)})" for i in places)
        (natives,) = self.values(f"SELECT ARRAY[{types}]::text[]")
        return [self.sql.column(result.fname(i).decode(), natives[i]) for i in places]

    def stored_as(self, column: Column) -> Column:
        if column.origin == self.sql.name and column.kind in (Kind.OTHER, Kind.ARRAY):
            (known,) = self.values(f"SELECT to_regtype({self.sql.literal(column.native)}) IS NOT NULL")
            column = column if known else replace(column, origin=None)  # an enum of another database, say
        return super().stored_as(column)

    def array_like(self, name: str, length: int, source: Column | None) -> Column:
        if source and source.origin == self.sql.name and wire.is_vector(source):
            for vector in self.values(catalog.VECTOR_TYPE):
                return self.sql.column(name, f"{vector}({length})")
        return super().array_like(name, length, source)

    def indexes(self, table: TableName) -> list[Sequence[str]]:
        return [columns for _, columns in self._ask(catalog.INDEXES, table)]

    def _children(self, table: TableName) -> list[str]:
        return [name for (name,) in self._ask(catalog.DEPENDENTS, table)]

    def hazard(self, table: TableName, updated: Sequence[str] | None) -> str | None:
        if self._ask("SELECT row_security_active({table})", table)[0][0]:
            return "row-level security may hide some of its rows from this role. Write as the table's owner."
        if updated is None:
            return super().hazard(table, updated)
        for child, column in self._ask(catalog.REFERENCES_TO_PARTITIONS, table):
            if column is None or column in updated:
                return (
                    f"{child!r} refers to one of its partitions, and a merge that moved a row to another would delete "
                    "it there. Make the foreign key refer to the partitioned table, or partition it by key_columns."
                )
        return None

    def view_definition(self, view: TableName) -> str | None:
        return next((text for (text,) in self._ask(catalog.VIEW_DEFINITION, view)), None)

    def make_replicable(self, table: TableName) -> None:
        """A primary key won't do: which columns tell rows apart may change from one job to the next."""
        for (name,) in self._ask(catalog.WITHOUT_REPLICA_IDENTITY, table):
            self.execute(f"ALTER TABLE {name} REPLICA IDENTITY FULL")

    def chunks(self, selection: Selection) -> list[Chunk]:
        """The registry's rows come on this connection: in its turn, a job mustn't wait for a pool to give another."""
        if selection.loose or any(column.kind is not Kind.TEXT for column in selection.carried):
            return super().chunks(selection)
        expressions, chunks = reader.expressions(self.sql, selection), []
        types = [pa.string() if i < len(selection.carried) else pa.binary() for i in range(len(expressions))]
        self.run.check()
        with self.translating(), self.briefly():
            cursor = self._connection.execute(self.sql.select(expressions, selection), binary=True)
            while rows := cursor.fetchmany(selection.chunk_rows):
                arrays = list(map(pa.array, zip(*rows, strict=True), types))
                chunks.append(reader.chunk_of_batch(selection, pa.RecordBatch.from_arrays(arrays, expressions)))
        return chunks

    @contextmanager
    def read(self, selection: Selection, threads: int) -> Iterator[list[Stream]]:
        expressions = reader.expressions(self.sql, selection)
        parts = [self.sql.select(expressions, selection, *bounds) for bounds in self._page_ranges(selection, threads)]
        with ExitStack() as resources:
            started = snapshot.together(self, parts, selection, resources) if len(parts) > 1 else None
            readers, streams = started or snapshot.alone(
                self, self.sql.select(expressions, selection), selection, resources
            )
            self._readers = readers
            try:
                yield streams
            finally:
                self._readers = ()

    def _is_pooled(self) -> bool:
        """A pooler makes up the process id that it tells its clients."""
        return self.values("SELECT pg_backend_pid()") != [self._connection.info.backend_pid]

    def _page_ranges(self, selection: Selection, threads: int) -> list[list[str]]:
        """Conditions that split a table among readers."""
        table = selection.relation.table
        sized = self._ask(catalog.PAGES, table) if table and threads > 1 and selection.limit is None else []
        pages, size = sized[0] if sized else (0, 0)
        wide = any(column.kind is Kind.ARRAY for column in selection.numbers)  # stored outside these pages
        count = max(1, min(threads, int(size) // (BYTES_PER_READER // 64 if wide else BYTES_PER_READER)))
        if count > 1 and self._is_pooled():  # jobs that each held part of a pool would wait for one another
            count = 1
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
        rows = (_with_constants(batch, constants) for batch in chain([first], batches))
        if not any(as_text):
            self._copy(table, targets, rows)
        else:  # the server parses these from their text
            stage = TableName(None, f"pca_text_{uuid4().hex[:12]}")
            staged = [self.sql.column(t.name, "text") if text else t for t, text in zip(targets, as_text, strict=True)]
            self.create_table(stage, staged)
            self._copy(stage, staged, rows)
            names = [self.sql.quote(target.name) for target in targets]
            casts = [
                f"{without_money(name, t)}::{without_modifier(str(t.native))}"
                for name, t in zip(names, targets, strict=True)
            ]
            parsed = f"SELECT {', '.join(casts)} FROM {self.sql.ref(stage)}"
            self.execute(f"INSERT INTO {self.sql.ref(table)} ({', '.join(names)}) {parsed}")
        if table.schema is None:
            self.execute(
                f"ANALYZE {self.sql.ref(table)} ({self.sql.quote(targets[0].name)})"
            )  # autovacuum can't see it

    def _copy(self, table: TableName, targets: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> None:
        names = ", ".join(self.sql.quote(target.name) for target in targets)
        sql = f"COPY {self.sql.ref(table)} ({names}) FROM STDIN (FORMAT binary)"
        with self.translating(), self._connection.cursor().copy(sql) as copy:
            copy.write(wire.COPY_START)
            for batch in batches:
                copy.write(wire.encode(batch, targets))
                while self._connection.pgconn.flush():  # libpq would buffer all that the server hasn't taken
                    select([], [self._connection.fileno()], [], 1)
            copy.write(wire.COPY_END)


def _with_constants(batch: pa.RecordBatch, constants: Mapping[str, Any]) -> pa.RecordBatch:
    for name, value in constants.items():
        batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
    return batch
