"""Where a job's rows go, and on what terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from pca_ops.engines.roles import Destination
from pca_ops.engines.schema import Column, Kind, TableName
from pca_ops.spec.arguments import Window

VERSION = Column("pca_model_version", Kind.INTEGER, 8)
RUN_ID = Column("pca_run_id", Kind.TEXT, 32)
NOTE = Column("pca_note", Kind.TEXT, 32)

SCORES, ARRAY_SCORES, FEATURES = "scores", "array scores", "reconstructed features"


@dataclass(frozen=True, kw_only=True)
class Target:
    db: Destination
    table: TableName
    model_name: str
    content: str
    carried: Sequence[Column]
    computed: Sequence[Column] = ()  # unknown until there is a model
    keys: Sequence[Column]
    keys_are_unique: bool  # as the source's primary key guarantees
    time_column: Column | None
    window: Window | None
    write_disposition: str | None
    allow_empty: bool
    min_row_ratio: float
    source: str  # safe to store and show
    source_digest: str
    source_database: str | None

    @property
    def merging(self) -> bool:
        return self.write_disposition == "merge"

    @property
    def is_whole(self) -> bool:
        """Whether every row of the table is replaced."""
        return not self.merging and self.window is None

    @property
    def row_columns(self) -> list[Column]:
        """The columns that differ from row to row."""
        return [*self.carried, *self.computed, NOTE]

    @property
    def columns(self) -> list[Column]:
        return [*self.row_columns, VERSION, RUN_ID]

    @property
    def unique_by(self) -> list[str]:
        by_time = [self.time_column] if self.time_column and self.window and not self.merging else []
        return list(dict.fromkeys(column.name for column in [*self.keys, *by_time]))

    @property
    def updated(self) -> list[str]:
        """The columns that a merge changes in a row that the table has."""
        return [column.name for column in self.columns if column.name not in self.unique_by]

    def clause(self, table: TableName | None = None, *more: str) -> sa.TableClause:
        return self.db.sql.table(table or self.table, [*(column.name for column in self.columns), *more])

    def same_key(self, old: sa.TableClause, new: sa.TableClause) -> sa.ColumnElement:
        return sa.and_(*(old.c[key] == new.c[key] for key in self.unique_by))

    def has_key_in(self, old: sa.TableClause, new: sa.TableClause) -> sa.ColumnElement:
        """Not a join, for which some planners would walk the whole index of `old`."""
        keys = self.unique_by
        return sa.tuple_(*(old.c[key] for key in keys)).in_(sa.select(*(new.c[key] for key in keys)))

    def scope(self) -> list[sa.ColumnElement]:
        """The conditions on the rows that a replace takes the place of."""
        if not (self.time_column and self.window):
            return []
        field = self.db.sql.quote(self.time_column.name)
        return [sa.literal_column(self.db.sql.within(field, self.time_column, self.window, indexed=True))]
