"""The CSV files that a query reads, and the two guesses of read_csv that change values without a word."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise, takewhile
from typing import TYPE_CHECKING

from pca_ops.engines.schema import TEMPORAL, Column, Kind
from pca_ops.spec.errors import UserError

if TYPE_CHECKING:
    from pca_ops.engines.duckdb.database import DuckDB

_FILE = re.compile(r"""(['"])(.*\.[ct]sv(?:\.gz|\.zst)?)\1""", re.IGNORECASE | re.DOTALL)


def arguments_of_reads(db: "DuckDB", sql: str) -> Iterator[str]:
    """What each read_csv in the query is given. FROM 'file.csv' is one too."""
    if not re.search("[ct]sv", sql, re.IGNORECASE):
        return
    words = [text for _, text in db.sql.query_parts(sql) if text]
    places = [place for place, word in enumerate(words) if word.strip()]
    for here, following in pairwise(places):
        word = words[here].lower().strip('"')
        if word in ("read_csv", "read_csv_auto") and words[following] == "(":
            depths = accumulate((each == "(") - (each == ")") for each in words[following:])
            yield "".join(words[following + 1 : following + len(list(takewhile(bool, depths)))])
        elif word in ("from", "join") and (file := _FILE.fullmatch(words[following])):
            yield file[0] if file[1] == "'" else db.sql.literal(file[2])


def refuse_rounding(db: "DuckDB", arguments: str) -> None:
    """A column is typed by its first 20,480 rows. If those are whole, a later 1.5 is read as 2."""
    whole = [column for column in _columns(db, arguments) if column.kind is Kind.INTEGER]
    texts = [f"{db.sql.field(column)}::VARCHAR" for column in whole]
    fractions = [
        f"min({text}) FILTER (TRY_CAST({text} AS DOUBLE) % 1 <> 0 AND {text} GLOB '*[.eE]*')" for text in texts
    ]
    for column, value in zip(whole, _of_the_text(db, arguments, fractions), strict=False):
        if value:
            raise UserError(
                f"Column {column.name!r} of the CSV file starts with whole numbers, so DuckDB would round a later "
                f"{value}. Give read_csv sample_size = -1, or types = {{{db.sql.literal(column.name)}: 'DOUBLE'}}."
            )


def refuse_guessed_dates(db: "DuckDB", arguments: str, name: str) -> None:
    """Where no day is past the 12th, nothing in the file says whether the day or the month comes first."""
    column = next((c for c in _columns(db, arguments) if c.name == name and c.kind in TEMPORAL), None)
    if column is None or re.search(r"(date|timestamp)_?format", arguments, re.IGNORECASE):
        return
    field = f"trim({db.sql.field(column)}::VARCHAR)"
    tells = r"^\d{4}|^(1[3-9]|[23]\d)\D\d\d?\D\d{4}|^\d\d?\D(1[3-9]|[23]\d)\D\d{4}"
    found = _of_the_text(db, arguments, [f"min({field})", f"bool_or(regexp_matches({field}, '{tells}'))"])
    if found and found[0] and not found[1]:
        option = "dateformat" if column.kind is Kind.DATE else "timestampformat"
        raise UserError(
            f"time_column {name!r} holds {found[0]!r}, and the CSV file doesn't show which part is the day and which "
            f"the month. Give read_csv its {option}, such as '%d/%m/%Y' or '%m/%d/%Y'."
        )


def _columns(db: "DuckDB", arguments: str) -> Sequence[Column]:
    with suppress(UserError):  # the arguments may mean something only within the query
        return db._query_columns(f"FROM read_csv({arguments})")
    return []


def _of_the_text(db: "DuckDB", arguments: str, aggregates: Sequence[str]) -> Sequence:
    """Over the cells as they were typed."""
    if aggregates:
        with suppress(UserError):  # the job's own read will report it
            return db.execute(f"SELECT {', '.join(aggregates)} FROM read_csv({arguments}, all_varchar = true) src")[0]
    return []
