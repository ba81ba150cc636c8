"""Tables and columns, described the same way for every database."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from pca_ops.spec.arguments import Window
from pca_ops.spec.errors import UserError, suggestion
from pca_ops.spec.text import match


class Kind(Enum):
    INTEGER = auto()
    FLOAT = auto()
    DECIMAL = auto()
    BOOLEAN = auto()
    TEXT = auto()
    UUID = auto()
    DATE = auto()
    TIMESTAMP = auto()
    TIMESTAMPTZ = auto()
    BINARY = auto()
    ARRAY = auto()  # of numbers
    OTHER = auto()


NUMERIC = frozenset({Kind.INTEGER, Kind.FLOAT, Kind.DECIMAL})
TEMPORAL = frozenset({Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ})
# Copied as their text, which the database parses back to the same value. Arrow would change some.
CARRIED_AS_TEXT = frozenset({Kind.DECIMAL, Kind.UUID, Kind.ARRAY, Kind.OTHER})
UNBOUNDED = frozenset({Kind.TEXT, Kind.BINARY, Kind.ARRAY, Kind.OTHER})  # one value may take megabytes
ROW_ID = "pca_row_id"  # as a table's key, it stands for a number that the database gives each row
SHEET_ROWS = 100_000  # up to which a table with no key is checked as a CSV file is, since that takes a scan


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    # Bytes of an integer or float, digits of a decimal or of a second, characters of text, or an array's
    # length. None is no bound.
    size: int | None = None
    scale: int | None = None  # a decimal's digits after the point
    item: Kind | None = None  # what an array holds, or a column whose type tells too little
    native: str | None = None  # the type in `origin`'s own words
    origin: str | None = None  # the kind of database that described it
    # Of a time with no zone: how far its clock is ahead of UTC at the start of the job's window, and at the end.
    offsets: tuple[timedelta, timedelta] = (timedelta(0), timedelta(0))

    def on_its_clock(self, window: Window) -> Window:
        """The job's window as this column's clock reads it. The bounds are still marked as UTC."""
        return Window(window.start + self.offsets[0], window.end + self.offsets[1])

    def holds(self, other: "Column") -> bool:
        """Whether every value of `other`, of the same database, goes into this column unchanged."""
        if (self.native or "").casefold() == (other.native or "").casefold():
            return True
        if self.kind != other.kind or self.kind in (Kind.OTHER, Kind.ARRAY):
            return False
        spare_scale = (self.scale or 0) - (other.scale or 0)
        return self.size is None or (other.size is not None and 0 <= spare_scale <= self.size - other.size)


class TableName(NamedTuple):
    schema: str | None  # None only for a temporary table
    name: str

    def __str__(self) -> str:
        return ".".join(f'"{part}"' if "." in part else part for part in self if part)


@dataclass(frozen=True)
class Relation:
    """A table, view or query, ready to follow FROM under the alias `src`."""

    sql: str
    columns: Sequence[Column]
    table: TableName | None = None
    primary_key: Sequence[str] = ()
    key_is_enforced: bool = True
    estimated_rows: int | None = None
    indexed: Sequence[str] = ()  # the columns that lead an index, where a query must be written to use it
    may_be_a_sheet: bool = False  # a CSV file, or a table that looks like one's import

    @cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    def column(self, typed: str, argument: str) -> Column:
        if name := match(typed, self.by_name, argument):
            return self.by_name[name]
        place = self.table or "the query"
        raise UserError(f"{argument}: there is no column {typed!r} in {place}. {suggestion(typed, self.by_name)}")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """What to read: some columns as a matrix of numbers, and some as they are."""

    relation: Relation
    numbers: Sequence[Column] = ()  # an array's size is its expected length
    carried: Sequence[Column] = ()
    keys: Sequence[str] = ()  # among the carried; they name a faulty row
    time_column: Column | None = None
    window: Window | None = None
    chunk_rows: int = 8192
    filters: Sequence[str] = ()  # more conditions, in SQL
    limit: int | None = None

    @property
    def width(self) -> int:
        return sum(column.size or 1 if column.kind is Kind.ARRAY else 1 for column in self.numbers)

    @property
    def n_unbounded(self) -> int:
        """How many of the first columns to measure, to cover every carried one that may be long."""
        return max((place + 1 for place, c in enumerate(self.carried) if c.kind in UNBOUNDED), default=0)

    @property
    def plain(self) -> list[Column]:
        """The numbers that a database can turn into doubles with no risk of a silent 0."""
        return [column for column in self.numbers if column.kind not in (Kind.TEXT, Kind.ARRAY)]

    @property
    def loose(self) -> list[Column]:
        """The other numbers: text and arrays, which we check ourselves."""
        return [column for column in self.numbers if column.kind in (Kind.TEXT, Kind.ARRAY)]
