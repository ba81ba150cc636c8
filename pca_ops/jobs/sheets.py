"""What a spreadsheet leaves in a CSV file: titles, a second header, empty rows, totals and serial dates.

The database reads the file. These checks look at what it made of it, and only where it may have come from one.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pca_ops.engines.roles import Source
from pca_ops.engines.schema import NUMERIC, Column, Kind, Relation, Selection
from pca_ops.jobs.text_columns import is_blank, is_number
from pca_ops.spec.errors import UserError, listing

SAMPLE_ROWS = 200
SAMPLE_COLUMNS = 40
TOLERANCE = 0.002  # a total is of the values before they were rounded

_UNNAMED = re.compile(r"column\d+|\?(_\d+)?|Unnamed: \d+")  # as importers name them
_CODE_OR_INFINITY = re.compile(r"0\d+|-?inf(inity)?", re.IGNORECASE)
_SKIP = "Remove the extra lines, or pass over them: skip = N in read_csv, or --skip N in .import."
_LABELS = ("%total%", "sum", "summe", "%gesamt%", "average", "avg", "mean")
_DATE_NAME = re.compile(r"(.*[\W_])?(date|datum|fecha|datetime|timestamp|dob)([\W_].*)?|day|week|month|.*_(at|on)")
_DAY_ZERO = date(1899, 12, 30)
_SERIALS = (18_264, 58_440)  # 1950 to 2060
_CALENDAR_STEPS = np.array([1, 7, 14, 30.4, 91.3, 365.25])


def check_header(db: Source, relation: Relation) -> None:
    columns = relation.columns[:SAMPLE_COLUMNS]
    names = [column.name for column in columns]
    if broken := [name for name in names if re.search("\r[^\n]", name)]:
        raise UserError(
            f"The column name {broken[0]!r} runs into the next row: the file's lines end as on an old Mac. "
            "Save it with Unix or Windows line ends, and import it again."
        )
    if len(names) == 1 and columns[0].kind is Kind.TEXT and not columns[0].item:
        raise UserError(
            f"The source has only one column, {names[0][:80]!r}. If it is a CSV file, then it is empty, its separator "
            "wasn't recognised, or it has a line unlike the others: a title, a comment or spaces alone. Remove that "
            "line, or give read_csv its delim, skip or null_padding (.import has .separator and --skip)."
        )
    cells = [
        db.sql.text_start(c, 60) if c.kind is Kind.TEXT else db.sql.field(c) if c.kind in NUMERIC else "NULL"
        for c in columns
    ]
    sample = db.execute(db.sql.select(cells, Selection(relation=relation, limit=SAMPLE_ROWS)))
    rows = [["" if cell is None else str(cell).strip() for cell in row] for row in sample]
    numeric = [
        j
        for j, texts in enumerate(zip(*rows, strict=True))
        if (any(texts) if columns[j].kind in NUMERIC else _mostly_numbers(texts))
    ]
    _refuse_words(names, rows, numeric)
    _refuse_misplaced_numbers([names[j] for j in numeric], [[row[j] for j in numeric] for row in rows])


def _mostly_numbers(texts: Sequence[str]) -> bool:
    return sum(map(is_number, texts)) > max(1, sum(not is_blank(text) for text in texts) / 2)


def _refuse_words(names: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[int]) -> None:
    """A row with words, and no number, in the columns of numbers."""
    unnamed = any(map(_UNNAMED.fullmatch, names))
    for place, row in enumerate(rows, 1):
        if any(is_number(row[j]) for j in numeric):
            continue
        words = [row[j] for j in numeric if not is_blank(row[j])]
        is_header = len(set(words)) >= (1 if unnamed else 2) or (words and place == 1 and len(numeric) > 1)
        if is_header and not any(map(_CODE_OR_INFINITY.fullmatch, words)):
            cause = (
                "the header again, as when files are joined. Remove it, or give read_csv the list of files."
                if set(words) <= {name.strip() for name in names}
                else f"the real header under a title row, the second row of a two-row header, or units. {_SKIP}"
            )
            raise UserError(
                f"Row {place} of the source holds {listing(words, 3)} where other rows hold numbers, under the "
                f"column names {listing(names, 3)}. It looks like {cause}"
            )


def _refuse_misplaced_numbers(names: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Years that head the columns in the first row, or a first row that was taken for the names."""
    if len(names) < 2 or len(rows) < 5:
        return
    n_years = (sum(bool(re.fullmatch(r"(19|20)\d\d(\.0)?", text)) for text in row) for row in rows)
    if (in_first := next(n_years)) >= max(2, len(names) - 1) and len(set(rows[0])) > 1 and 2 * max(n_years) < in_first:
        years = [text.removesuffix(".0") for text in rows[0] if text]
        raise UserError(
            f"Row 1 of the source holds the years {listing(years, 3)}, unlike every other row. It looks like the "
            f"real header under a title row, or the second row of a two-row header. {_SKIP}"
        )
    heads = _floats([re.sub(r"_\d+$", "", name) for name in names])
    steps = np.diff(heads)  # names such as wavelengths or years are in order
    if np.isnan(heads).any() or (steps > 0).all() or (steps < 0).all():
        return
    values = np.array([_floats(row) for row in rows])
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if ((2 * low - high <= heads) & (heads <= 2 * high - low)).all():
        raise UserError(
            f"The column names {listing(names, 3)} look like a row of the data, which would be lost: the file has no "
            "header. Add one, give read_csv header = false, or create the table before .import."
        )


def _floats(texts: Sequence[str]) -> NDArray:
    return np.array([text if re.fullmatch(r"-?\d+(\.\d+)?", text, re.ASCII) else "nan" for text in texts], float)


def without_empty_rows(db: Source, relation: Relation) -> list[str]:
    """The condition that drops blank lines and rows of bare separators, where there may be some."""

    def filled(columns: Sequence[Column]) -> str:
        tests = (
            f"TRIM({db.sql.field(c)}) <> ''" if c.kind is Kind.TEXT else f"{db.sql.field(c)} IS NOT NULL"
            for c in columns
        )
        return f"CASE {' '.join(f'WHEN {test} THEN 1' for test in tests)} ELSE 0 END"

    # The first columns settle it for most files, and the job then needn't read every column.
    empty = Selection(relation=relation, filters=[f"{filled(relation.columns[:3])} = 0"], limit=1)
    return [f"{filled(relation.columns)} = 1"] if db.execute(db.sql.select(["1"], empty)) else []


def refuse_totals(db: Source, selection: Selection) -> None:
    """A row that adds up the others, whatever its label; or rows with the label of a total, and the sums to match."""
    sql = db.sql.expressions
    columns = [c for c in selection.numbers if c.kind in NUMERIC or c.kind is Kind.TEXT][:8]
    numbers = [f"CASE WHEN ABS({x}) < 1e100 THEN {x} END" for x in map(sql.double_or_null, columns)]
    texts = [db.sql.text_start(c, 40) for c in selection.relation.columns if c.kind is Kind.TEXT and not c.item][:3]
    if not numbers:
        return
    tests = " OR ".join(f"LOWER(TRIM({text})) LIKE '{label}'" for text in texts for label in _LABELS)
    labelled = f"CASE WHEN {tests} THEN 1 ELSE 0 END" if tests else "0"
    figures = ("COUNT({})", "COUNT(NULLIF({}, 0))", "SUM({})", "MIN({})", "MAX({})")
    aggregates = ", ".join(figure.format(f"c{j + 1}") for figure in figures for j in range(len(numbers)))
    ((n_labelled, *found),) = db.execute(
        f"SELECT SUM(c0), {aggregates} FROM ({db.sql.select([labelled, *numbers], selection)}) t"
    )
    counts, nonzero, sums, lows, highs = np.array(found, float).reshape(len(figures), -1)
    telling = nonzero >= 4  # among a few values, or among indicators, one is easily the sum of the others

    def rows_where(condition: str) -> tuple[Sequence[Sequence[Any]], NDArray]:
        chosen = replace(selection, filters=[*selection.filters, condition], limit=1000)
        rows = db.execute(db.sql.select([*numbers, *texts], chosen))
        return rows, np.array([row[: len(numbers)] for row in rows], float).reshape(-1, len(numbers))

    def refuse_matches(
        rows: Sequence[Sequence[Any]], values: NDArray, expected: NDArray, least: int, what: str
    ) -> None:
        close = (np.abs(values - expected) < TOLERANCE * np.abs(expected)) & telling
        filled = (np.isfinite(values) & telling).sum(axis=1)
        for i in np.flatnonzero(close.sum(axis=1) >= np.maximum(least, filled / 2))[:1]:
            label, j = next(filter(None, rows[i][len(numbers) :]), None), close[i].argmax()
            raise UserError(
                f"The source has a totals row{f', labelled {label!r}' if label else ''}: its {columns[j].name!r} of "
                f"{values[i, j]:.10g} is {what} of the other rows'. It would count as one more, extreme row. "
                "Remove it from the file, or leave it out with a WHERE in sql."
            )

    if n_labelled:
        rows, values = rows_where(f"{labelled} = 1")
        own = np.nansum(values, axis=0)
        rest, n_rest = sums - own, np.maximum(counts - np.isfinite(values).sum(axis=0), 1)
        refuse_matches(rows, values, rest, 1, "the sum")
        refuse_matches(rows, own[None], rest, 1, "the sum, over the rows so labelled,")
        if len(rows) <= 2:  # more are a category, and one of those may well lie near the mean
            refuse_matches(rows, values, rest / n_rest, min(2, len(numbers)), "the mean")
    halves, slack = sums / 2, TOLERANCE * np.abs(sums)
    possible = np.flatnonzero(telling & (lows <= halves + slack) & (halves - slack <= highs) & (slack > 0))
    if len(possible) >= 2:
        near = (
            f"CASE WHEN ABS({numbers[j]} - ({halves[j]:.17e})) < {slack[j]:.17e} THEN 1 ELSE 0 END" for j in possible
        )
        rows, values = rows_where(f"{' + '.join(near)} >= 2")
        refuse_matches(rows, values, sums - values, 2, "the sum")


def check_values(db: Source, selection: Selection, *, chosen_automatically: bool) -> None:
    """Numbers that are something else."""
    columns = [c for c in selection.numbers if c.kind in NUMERIC or c.kind is Kind.TEXT]
    numbers = [*map(db.sql.expressions.double_or_null, columns)]
    sample = db.execute(db.sql.select(numbers, replace(selection, limit=SAMPLE_ROWS))) if columns else []
    for column, cells in zip(columns, np.array(sample, float).T, strict=False):
        values = cells[np.abs(cells) < 1e100]
        if chosen_automatically and _are_serial_dates(column.name, values):
            raise UserError(
                f"Column {column.name!r} seems to hold dates saved as a spreadsheet's serial numbers ({values[0]:g} is "
                f"{_DAY_ZERO + timedelta(int(values[0]))}), and would become a feature. Name it in exclude_columns, or "
                "save it as dates. If it is a measurement, name it in feature_columns."
            )
        if _have_thousands_points(values):
            raise UserError(
                f"Column {column.name!r} mixes whole numbers such as {values.max():g} with ones such as "
                f"{values[values % 1 > 0][0]:.3f}, whose point seems to mark thousands. Give read_csv thousands = '.' "
                "and decimal_separator = ',', or save the file without thousands marks."
            )


def _are_serial_dates(name: str, values: NDArray) -> bool:
    """Prices lie in the same range, so it takes a date's name, or rows in the order and steps of a calendar."""
    if not len(values) or values.min() < _SERIALS[0] or values.max() > _SERIALS[1]:
        return False
    if _DATE_NAME.fullmatch(re.sub("(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()):
        return True
    steps = np.diff(values)
    steps = steps[steps != 0] * np.sign(np.median(steps[steps != 0]) if steps.any() else 0)
    if len(steps) < 5:
        return False
    usual = np.median(steps)
    is_calendar = (np.abs(usual / _CALENDAR_STEPS - 1) < 0.03).any() and not (values % 1).any()
    is_clock = usual < 1 and abs(usual * 1440 - round(usual * 1440)) < 0.02 < usual * 1440  # whole minutes
    return bool((is_calendar or is_clock) and (np.abs(steps / usual - 1) < 0.1).mean() >= 0.7)


def _have_thousands_points(values: NDArray) -> bool:
    """Counts either side of 1,000: 987 stays, and 1.234 is a thousand times too small."""
    whole, pointed = values[values % 1 == 0], values[values % 1 > 0]
    if len(whole) < 3 or len(pointed) < 3 or np.abs(values).max() >= 1000 or np.abs(pointed).min() < 1:
        return False
    thousandths = np.round(pointed * 1000, 6)
    uses_three_digits = not (thousandths % 1).any() and (thousandths % 10 > 0).mean() > 0.5
    is_varied = len(np.unique(whole)) >= 3  # a code for "missing", such as 999, is not
    return bool(uses_three_digits and is_varied and np.median(np.abs(whole)) > 10 * np.median(np.abs(pointed)))
