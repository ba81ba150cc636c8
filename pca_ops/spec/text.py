"""Names and numbers as users type them."""

import math
import re
from collections.abc import Collection

from pca_ops.spec.errors import UserError, listing

_ADVICE = {
    r"^[−–‐‑‒—]\W?\d": "Its minus sign is a typographic one: REPLACE it with - in sql, or in the file.",
    r"^[^-]*\d\W?[-−–]$": "Its minus sign follows the digits: move it to the front, in the file or in sql.",
    r"^\(.*\d.*\)$": "Its brackets stand for a minus sign: write one, in the file or in sql.",
    r"^[^a-zA-Z]*\d[,'’\s]\d": (
        "It has a decimal comma or thousands marks: give read_csv its decimal_separator or thousands, or REPLACE "
        "them in sql."
    ),
    r"^[-+]?[0-9.]+([eE][-+]?[0-9]+)?$": "To use it, name it in feature_columns.",
    r"\d": "Correct the value, or strip what is not a plain digit, such as a unit or a currency, in sql.",
    "": "If it marks a missing value, give read_csv its nullstr or use NULLIF in sql; if it is a unit, remove its row.",
}


def match(typed: str, names: Collection[str], what: str) -> str | None:
    """The name as typed, or else the only one that differs in letter case or outer spaces alone."""
    if typed in names:
        return typed
    loose = typed.strip().casefold()
    found = [name for name in names if name.strip().casefold() == loose]
    if len(found) > 1:
        raise UserError(f"{what}: {typed!r} could be any of {listing(found)}. Type it in its exact letter case.")
    return found[0] if found else None


def number_from_text(column: str, text: str | bytes) -> float:
    """Blank text is missing, numeric text is its number, and anything else is an error: never 0."""
    try:
        if isinstance(text, bytes) or "_" in text:  # Python would read 1_0 as 10
            raise ValueError
        return float(text) if text.strip() else math.nan
    except ValueError:
        is_header = isinstance(text, str) and text.strip() == column.strip()
        advice = "The header is repeated among the rows: remove it there." if is_header else how_to_read(str(text))
        raise UserError(
            f"Column {column!r} holds {text[:60]!r}, which is not a number. {advice} If it is no "
            "measurement, name it in exclude_columns, keep_columns or categorical_columns instead."
        ) from None


def how_to_read(text: str) -> str:
    """Why this text is no number to a database, and what would make it one."""
    return next(advice for form, advice in _ADVICE.items() if re.search(form, text.strip()))
