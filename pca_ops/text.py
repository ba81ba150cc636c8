"""Names and numbers as users type them."""

import math
from collections.abc import Collection

from pca_ops.errors import UserError, listing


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
        raise UserError(
            f"Column {column!r} holds {text[:60]!r}, which is not a number. Correct the value, or convert the "
            "column in sql (NULLIF for a missing-value marker, REPLACE for decimal commas). If it is no "
            "measurement, name it in exclude_columns, keep_columns or categorical_columns instead."
        ) from None
