"""What every database adapter provides. docs/adding-a-database.md walks through it."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from time import monotonic
from typing import Any, ClassVar, TypeVar
from uuid import uuid4

import pyarrow as pa
import sqlalchemy as sa
from numpy.typing import NDArray

from pca_ops.engines.dialect import SQLText
from pca_ops.engines.schema import TEMPORAL, Column, Kind, Relation, Selection, TableName
from pca_ops.execution.chunk import Chunk, Numbers, chunk_of
from pca_ops.execution.rows import Rows, Stream, StreamedRows
from pca_ops.spec.errors import PCAError, TransientError, UserError, listing
from pca_ops.spec.run import Run

log = logging.getLogger("pca_ops")
T = TypeVar("T")

LOCK_WAIT_SECONDS = 3600  # how long a job waits for another job
ROW_ID = "pca_row_id"  # as a table's key, it stands for a number that the database gives each row
SECRET_OPTION = re.compile("pass|pwd|secret|token|key", re.IGNORECASE)


class Warehouse(SQLText, ABC):
    """One open connection, with its session in UTC. It knows nothing of PCA."""

    name: str
    catalog = ""  # the database's own name, which may prefix schema.table
    max_columns = 1000
    max_name_bytes = 255
    transactional_ddl = True
    has_locks = True
    uses_indexes = True
    names_have_case = True  # whether two columns may differ in letter case alone
    row_id_type: str | None = None  # of ROW_ID, on a database whose tables need keys
    types: ClassVar[Mapping[Kind, str]]  # for a column from elsewhere; a kind not listed is stored as text

    def __init__(self, url: sa.URL, run: Run, *, writable: bool) -> None:
        self.url, self.run, self.writable = url, run, writable
        self.label = location(url)  # safe to show and to store
        self.renew: Callable[[], sa.URL] = lambda: url
        self._urls_used = {url}  # whose secrets no error may show
        self._in_transaction = False  # if so, a lost connection can't be replaced

    # ---- The connection

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def interrupt(self) -> None:
        """Stop whatever this job is running on the database. Called from another thread."""

    @abstractmethod
    def _execute(self, sql: str) -> Sequence[Sequence[Any]]:
        """Run one statement, and return its rows if it has any."""

    @abstractmethod
    def _is_transient(self, error: Exception) -> bool | None:
        """Whether trying again may cure this error; None if the driver didn't raise it."""

    def _fresh_url(self) -> sa.URL:
        """The address for a new connection. A token may have expired since the last."""
        self._urls_used = self._urls_used | {url := self.renew()}
        return url

    def identity(self) -> str:
        """What tells this database from another with the same label, where the label isn't its address."""
        return ""

    def execute(self, statement: str | sa.ClauseElement) -> Sequence[Sequence[Any]]:
        self.run.check()  # a cancel between two statements had nothing to interrupt
        with self.translating():
            return self._execute(statement if isinstance(statement, str) else self.render(statement))

    def values(self, statement: str | sa.ClauseElement) -> list[Any]:
        return [row[0] for row in self.execute(statement)]

    @contextmanager
    def translating(self) -> Iterator[None]:
        """Turn the driver's errors into ours, without the secrets that they may quote."""
        try:
            yield
        except PCAError:
            raise
        except Exception as error:
            self.run.check()
            transient = self._is_transient(error)
            if transient is None:
                raise
            message = f"{self.name} at {self.label} reported: {self._cause(error)}"
            if transient:
                raise TransientError(f"{message}. Nothing is half-written; run the job again.") from None
            raise UserError(f"{message}. Nothing was changed; correct this and run the job again.") from None

    def _cause(self, error: Exception) -> str:
        text = re.split(r"\n\s*(?:LINE \d+:|QUERY:|CONTEXT:)", str(error))[0]  # these echo the query's values
        text = self.masked(text)
        for url in self._urls_used:
            options = url.normalized_query
            secrets = [url.password, *(v for key in options if SECRET_OPTION.search(key) for v in options[key])]
            for secret in filter(None, secrets):
                text = text.replace(str(secret), "***")
        return " ".join(text.split())[:1500].rstrip(".")

    def wait_for(self, attempt: Callable[[], T | None], what: str) -> T:
        """Repeat `attempt` until it gives something."""
        started, told = monotonic(), False
        while (result := attempt()) is None:
            waited = monotonic() - started
            if waited > LOCK_WAIT_SECONDS:
                raise TransientError(f"Waited {waited:.0f} s for {what}, which is still in use. Try again later.")
            if waited > 2 and not told:
                log.info("Waiting for %s, which another job or program is using.", what)
                told = True
            self.run.sleep(min(0.02 + waited / 20, 0.5))
        return result

    # ---- Transactions

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._begin()
        self._in_transaction = True
        try:
            yield
            self.execute("COMMIT")
        except BaseException:
            with suppress(Exception):  # a dead connection has rolled back already
                self._execute("ROLLBACK")
            raise
        finally:
            self._in_transaction = False

    def _begin(self) -> None:
        self.execute("BEGIN")

    def lock(self, name: str) -> None:
        """Hold a named lock to the end of the transaction. A database that is one file needs none."""

    # ---- The catalogue

    @abstractmethod
    def schemas(self) -> list[str]: ...

    @abstractmethod
    def search_path(self) -> list[str]:
        """The schemas in which a bare name is sought. The first takes new tables."""

    @abstractmethod
    def tables(self, schema: str) -> list[str]:
        """Views too."""

    @abstractmethod
    def describe_table(self, table: TableName) -> Relation: ...

    @abstractmethod
    def _query_columns(self, sql: str) -> list[Column]: ...

    def describe_query(self, sql: str, parameters: Mapping[str, Any]) -> Relation:
        bound = self.bound(sql, parameters)
        with self.translating():
            columns = self._query_columns(bound)
        names = [column.name if self.names_have_case else column.name.casefold() for column in columns]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise UserError(f"sql returns two columns named {twice!r}. Leave one out, or rename it with AS.")
        return Relation(f"({bound})", columns)

    def exists(self, table: TableName) -> bool:
        return table.name in self.tables(str(table.schema))

    def view_definition(self, view: TableName) -> str | None:
        """A view's query as the database keeps it; None if it is no view."""
        where = f"table_schema = {self.literal(view.schema)} AND table_name = {self.literal(view.name)}"
        return next(iter(self.values(f"SELECT view_definition FROM information_schema.views WHERE {where}")), None)

    def indexes(self, table: TableName) -> list[Sequence[str]]:
        """The columns of each index that covers the whole table."""
        return []

    def hazard(self, table: TableName, *, deleting: bool) -> str | None:
        """Why rewriting this table's rows would be unsafe, and the fix; None if it is safe."""
        return None

    def update_hazard(self, table: TableName, columns: Sequence[str]) -> str | None:
        """Why changing these columns in place would be unsafe, and the fix; None if it is safe."""
        return None

    def _referenced_by(self, children: Sequence[str]) -> str | None:
        if not children:
            return None
        return (
            f"{listing(children)} depends on its rows, and deleting them would cascade there or break the "
            "reference. Set write_disposition to 'merge', which updates rows in place, or drop the reference."
        )

    def as_time(self, relation: Relation, column: Column, destination: "Warehouse") -> Column:
        """The column as a window's time."""
        if column.kind not in TEMPORAL:
            raise UserError(
                f"time_column {column.name!r} has the type {column.native}, which is no date or timestamp. "
                "Name another column, or cast this one in sql."
            )
        return column

    def array_length(self, column: Column) -> str:
        return f"cardinality({self.field(column)})"

    def text_start(self, column: Column, length: int) -> str:
        return f"SUBSTR({self.field(column)}, 1, {length})"

    # ---- Reading

    def rows(self, selection: Selection, threads: int, *, reread: bool = False) -> Rows:
        """The selected rows. With `reread`, later passes see the first one's rows without asking the source."""
        return StreamedRows(self, selection, threads, reread=reread)

    def chunks(self, selection: Selection) -> list[Chunk]:
        """A selection small enough to hold."""
        with self.translating(), self.read(selection, 1) as streams:
            return [decode() for stream in streams for decode in stream]

    @abstractmethod
    def read(self, selection: Selection, threads: int) -> AbstractContextManager[list[Stream]]:
        """Streams that together hold each selected row of one snapshot once."""

    # ---- Writing

    @abstractmethod
    def load(self, table: TableName, batches: Iterable[pa.RecordBatch], constants: Mapping[str, Any]) -> None:
        """Insert batches by column name, each row with the same `constants`, inside the open transaction."""

    def _column(self, name: str, native: str) -> Column:
        """A column from its type in this database's words. Needed unless `stored_as` is overridden."""
        raise NotImplementedError

    def stored_as(self, column: Column) -> Column:
        """The column as this database would hold it."""
        if column.origin == self.name:
            return column
        if column.native and column.kind is Kind.ARRAY:
            column = Column(column.name, Kind.TEXT)
        return self._column(column.name, self._native(column))

    def _native(self, column: Column) -> str:
        if column.kind is Kind.ARRAY and Kind.ARRAY not in self.types:
            raise UserError(
                f"{self.name} has no array type for {column.name!r}. "
                "Write to DuckDB or PostgreSQL, or for scores, set scores_as to 'columns'."
            )
        return self.types.get(column.kind, self.types[Kind.TEXT])

    def array_like(self, name: str, length: int, source: Column | None) -> Column:
        """An array column for vectors made from `source`, of a type that the distance functions accept."""
        return self.stored_as(Column(name, Kind.ARRAY, length))

    def check_name(self, name: str, what: str) -> None:
        if len(name.encode()) > self.max_name_bytes:
            raise UserError(
                f"{what}: {name!r} is {len(name.encode())} bytes long, and {self.name} allows "
                f"{self.max_name_bytes}. Choose a shorter name."
            )

    def create_table(self, table: TableName, columns: Iterable[Column], key: Sequence[str] = ()) -> None:
        """A table with no schema is temporary, and ends with the connection at the latest."""
        kind = "TABLE" if table.schema else "TEMPORARY TABLE"
        parts = [self._definition(column, is_key=column.name in key) for column in columns]
        parts += filter(None, [self._key_definition(key)])
        self.execute(f"CREATE {kind} {self.ref(table)} ({', '.join(parts)}){self._table_options(table)}")

    def _key_definition(self, key: Sequence[str]) -> str | None:
        """Keys are there for replication, so a database that is one file does without."""
        if not (key and self.row_id_type):
            return None
        if ROW_ID in key:
            return f"{ROW_ID} {self.row_id_type} PRIMARY KEY"
        return f"PRIMARY KEY ({', '.join(map(self.quote, key))})"

    def ensure_key(self, table: TableName, key: Sequence[str]) -> None:
        if (definition := self._key_definition(key)) and not self._primary_key(table):
            self._alter(table, f"ALTER TABLE {self.ref(table)} ADD {definition}")

    def _primary_key(self, table: TableName) -> Sequence[str]:
        return self.describe_table(table).primary_key

    def make_replicable(self, table: TableName) -> None:
        """Give a table without a key whatever this server needs to replicate changes to it."""

    def _alter(self, table: TableName, sql: str) -> None:
        """Run DDL on a table or view that others may be reading."""
        self.execute(sql)

    def _table_options(self, table: TableName) -> str:
        return ""

    def _definition(self, column: Column, *, is_key: bool = False) -> str:
        return f"{self.quote(column.name)} {self.stored_as(column).native}"

    def add_column(self, table: TableName, column: Column) -> None:
        self._alter(table, f"ALTER TABLE {self.ref(table)} ADD COLUMN {self._definition(column)}")

    def ensure_index(self, table: TableName, columns: Sequence[Column]) -> None:
        names = {column.name for column in columns}
        if self.uses_indexes and not any(set(index[: len(names)]) == names for index in self.indexes(table)):
            self._alter(table, self._create_index(f"pca_ix_{uuid4().hex[:12]}", table, columns))

    def _create_index(self, name: str, table: TableName, columns: Sequence[Column]) -> str:
        return f"CREATE INDEX {name} ON {self.ref(table)} ({', '.join(self.quote(c.name) for c in columns)})"

    def create_view(self, view: TableName, select: str, *, replace: bool = False) -> None:
        self._alter(view, f"CREATE {'OR REPLACE ' if replace else ''}VIEW {self.ref(view)} AS {select}")

    def stage(self, columns: Sequence[Column], batches: Iterable[pa.RecordBatch]) -> TableName:
        """The rows in a temporary table, which no crash can leave behind."""
        table = TableName(None, f"pca_stage_{uuid4().hex[:12]}")
        self.create_table(table, columns)
        self.load(table, batches, {})
        return table

    def _described(self, column: Column, native: str) -> Column:
        return replace(column, native=native, origin=self.name)


def location(url: sa.URL) -> str:
    """Where a database is, with no credentials."""
    host = url.host or url.query.get("host") or ""
    return f"{host}{f':{url.port}' if url.port else ''}{'/' if host else ''}{url.database or ''}" or "localhost"


def type_sizes(native: str) -> tuple[int | None, int | None]:
    """The numbers in a type such as numeric(12,2)."""
    found = re.search(r"\((\d+)(?:,\s*(-?\d+))?\)", native)
    return (int(found[1]), int(found[2] or 0)) if found else (None, None)


def with_constants(batch: pa.RecordBatch, constants: Mapping[str, Any]) -> pa.RecordBatch:
    for name, value in constants.items():
        batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
    return batch


def chunk_from(selection: Selection, plain: Any, loose: Sequence[pa.Array], carried: Sequence[pa.Array]) -> Chunk:
    """A chunk from its parts as adapters read them. `plain` is a matrix, or a list of arrays."""
    columns = {column.name: array for column, array in zip(selection.carried, carried, strict=True)}
    if not loose and not isinstance(plain, list):
        return Chunk(plain, columns)
    plains, looses = iter(plain), iter(loose)
    numbers = []
    for column in selection.numbers:
        values: pa.Array | NDArray = next(looses if column.kind in (Kind.TEXT, Kind.ARRAY) else plains)
        numbers.append(Numbers(column.name, values, column.size if column.kind is Kind.ARRAY else None))
    return chunk_of(numbers, columns, selection.keys)


def chunk_from_batch(selection: Selection, batch: pa.RecordBatch) -> Chunk:
    """A chunk from a batch of the carried columns, then the loose numbers, then the plain ones."""
    arrays, n_carried = batch.columns, len(selection.carried)
    first_plain = n_carried + len(selection.loose)
    return chunk_from(selection, arrays[first_plain:], arrays[n_carried:first_plain], arrays[:n_carried])
