"""How a database spells names, values and a SELECT. Every name and value reaches SQL through here."""

from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time
from itertools import pairwise
from typing import Any

import sqlalchemy as sa

from pca_ops.engines import query
from pca_ops.engines.schema import Column, Kind, Relation, Selection, TableName
from pca_ops.spec.arguments import Window


def days_after(moment: datetime, days: int) -> date:
    """It stops at the calendar's ends, which people give as the bounds of an open window."""
    return date.fromordinal(min(max(moment.toordinal() + days, 1), date.max.toordinal()))


class SQLText:
    dialect: sa.Dialect  # only renders SQL, so its paramstyle is "named"
    sql_dialect = ""  # the name under which sqlglot knows it, for reading a user's query
    backslash_escapes = False
    runs_in_utc = True  # otherwise an instant must spell out its zone
    _parameters: Mapping[str, Any] = {}

    @property
    def sql(self) -> Any:
        return self

    def query_parts(self, sql: str) -> list[query.Part]:
        return query.split(sql, self.sql_dialect, self.backslash_escapes)

    def bound(self, sql: str, parameters: Mapping[str, Any]) -> str:
        """A user's query with its values in place. From now on, `masked` hides them."""
        self._parameters = {**self._parameters, **parameters}
        return query.bind(self.query_parts(sql), parameters, self.literal)

    def masked(self, message: str) -> str:
        return query.without_values(message, self._parameters, self.literal)

    def check_files(self, relation: Relation, time_column: Column | None) -> None:
        """Refuse a file behind this relation that the database would misread."""

    def render(self, statement: sa.ClauseElement) -> str:
        return str(statement.compile(dialect=self.dialect, compile_kwargs={"literal_binds": True}))

    def literal(self, value: Any) -> str:
        if isinstance(value, datetime) and value.tzinfo and not self.runs_in_utc:
            return f"TIMESTAMP WITH TIME ZONE '{value.astimezone(UTC)}'"
        if isinstance(value, datetime):
            return self._timestamp((value.astimezone(UTC) if value.tzinfo else value).replace(tzinfo=None))
        text = "NULL" if value is None else self.render(sa.literal(value))
        return f"({text})" if text.startswith("-") else text  # after a minus sign it would start a comment

    def _timestamp(self, utc: datetime) -> str:
        return f"TIMESTAMP '{utc}'"

    def quote(self, name: str) -> str:
        return self.dialect.identifier_preparer.quote_identifier(name)

    def ref(self, table: TableName) -> str:
        return ".".join(self.quote(part) for part in table if part)

    def field(self, column: Column) -> str:
        return f"src.{self.quote(column.name)}"

    def table(self, table: TableName, columns: Iterable[str]) -> sa.TableClause:
        """The table for SQLAlchemy's statements."""
        named: Iterable[sa.ColumnClause] = (sa.column(sa.quoted_name(name, quote=True)) for name in columns)
        return sa.table(sa.quoted_name(self.ref(table), quote=False), *named)

    def within(self, field: str, column: Column, window: Window, *, indexed: bool = False) -> str:
        """The condition that a time lies in the window. A date is its midnight, on the column's clock."""
        window = column.on_its_clock(window)
        bounds: list[Any] = list(window)
        if column.kind is Kind.DATE:
            bounds = [b.date() if b.time() == time() else days_after(b, 1) for b in window]
        elif column.kind is Kind.TIMESTAMP:
            bounds = [b.replace(tzinfo=None) for b in window]
        return f"{field} >= {self.literal(bounds[0])} AND {field} < {self.literal(bounds[1])}"

    def select(self, expressions: Iterable[str], selection: Selection, *more: str) -> str:
        conditions = [*selection.filters, *more]
        if (column := selection.time_column) and selection.window:
            conditions.append(self._source_window(selection.relation, column, selection.window))
        where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        named = ", ".join(f"{expression} AS c{i}" for i, expression in enumerate(expressions))
        sql = f"SELECT {named} FROM {selection.relation.sql} src{where}"
        return sql if selection.limit is None else self._limited(sql, selection.limit)

    def _source_window(self, relation: Relation, column: Column, window: Window) -> str:
        return self.within(self.field(column), column, window)

    def _limited(self, sql: str, limit: int) -> str:
        return f"{sql} LIMIT {limit}"


def ranges(field: str, cuts: Iterable[object]) -> list[list[str]]:
    """The conditions for each part between the cuts. The first and last are open, so no row can be missed."""
    bounds = pairwise([None, *cuts, None])
    return [
        [f"{field} {test} {cut}" for test, cut in ((">=", low), ("<", high)) if cut is not None] for low, high in bounds
    ]
