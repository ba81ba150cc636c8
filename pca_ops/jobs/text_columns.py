"""Text columns that hold numbers, which a fit would otherwise leave out unnoticed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pca_ops.errors import UserError
from pca_ops.warehouse.base import Warehouse
from pca_ops.warehouse.schema import Column, Selection

SAMPLE_ROWS = 1000
_BLANKS = ("", "-", "?", ".", "na", "n/a", "#na", "#n/a", "nan", "null", "none", "missing")
# As people write numbers: decimal commas, thousands marks, a currency or a percent sign. 00123 is a code.
_NUMBER = re.compile(
    r"[-+(]?[$€£]?\s?-?((0|[1-9]\d*|[1-9]\d{0,2}([.,'\s]\d{3})+)([.,]\d+)?|[.,]\d+)(e[-+]?\d+)?\s?[%€)]?", re.IGNORECASE
)


def refuse_numeric_text(db: Warehouse, rows: Selection, texts: Sequence[Column]) -> None:
    for column, values in _text_samples(db, rows, texts):
        filled = [value for value in values if value.lower() not in _BLANKS]
        if 2 * sum(bool(_NUMBER.fullmatch(value)) for value in filled) > len(filled):
            odd = next((value for value in values if value and not re.fullmatch(r"-?\d+(\.\d+)?", value)), filled[0])
            raise UserError(
                f"Column {column.name!r} is text, but mostly holds numbers (one value is {odd!r}), and would be left "
                "out of the features. Name it in exclude_columns if that is right. Otherwise convert it in sql; "
                "for a CSV file, give read_csv its nullstr, decimal_separator or thousands, or skip for a title row."
            )


def _text_samples(db: Warehouse, rows: Selection, texts: Sequence[Column]) -> Iterator[tuple[Column, list[str]]]:
    """Each column's first values. One that is blank in the first rows is sought further on."""
    blanks = ", ".join(map(db.literal, _BLANKS))
    filters: list[str] = []
    while texts:
        starts = [db.text_start(column, 40) for column in texts]
        sample = db.execute(db.select(starts, replace(rows, filters=filters, limit=SAMPLE_ROWS)))
        blank = []
        for column, cells in zip(texts, zip(*sample, strict=True), strict=False):
            yield column, (values := [str(cell).strip() for cell in cells if cell is not None])
            if all(value.lower() in _BLANKS for value in values):
                blank.append(column)
        if len(sample) < SAMPLE_ROWS or (filters and blank == texts):
            return
        texts = blank
        filters = [f"({' OR '.join(f'LOWER(TRIM({db.text_start(c, 40)})) NOT IN ({blanks})' for c in blank)})"]
