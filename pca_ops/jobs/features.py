"""Which of a source's columns a fit takes as its features."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from pca_ops.errors import UserError, listing
from pca_ops.jobs.text_columns import refuse_numeric_text
from pca_ops.spec.arguments import Fitting
from pca_ops.warehouse.base import Warehouse
from pca_ops.warehouse.schema import NUMERIC, Column, Kind, Selection

log = logging.getLogger("pca_ops")

_IDENTIFIER = re.compile(r"(.*_)?id", re.IGNORECASE | re.DOTALL)


def choose(db: Warehouse, rows: Selection, spec: Fitting, roles: Collection[str]) -> list[Column]:
    """The numeric features, each array with its length. `roles` are the columns that have another use."""
    relation = rows.relation
    left_out = {relation.column(name, "exclude_columns").name for name in spec.exclude_columns}
    left_out |= {relation.column(name, "categorical_columns").name for name in spec.categorical_columns}
    if spec.feature_columns:
        named = dict.fromkeys(relation.column(name, "feature_columns") for name in spec.feature_columns)
        chosen = [readable(column, "feature_columns") for column in named if column.name not in left_out]
    else:
        taken = {*left_out, *roles}
        free = [c for c in relation.columns if c.name not in taken and not _IDENTIFIER.fullmatch(c.name.strip())]
        chosen = _automatic(db, rows, free)
    if not chosen and not spec.categorical_columns:
        types = listing(f"{column.name} {column.native or column.kind.name.lower()}" for column in relation.columns)
        raise UserError(
            f"No numeric column is left to be a feature among {types}. Keys, columns with another role and those "
            "named id or *_id don't count. Name feature_columns, or cast the columns in sql."
        )
    return [_with_length(db, rows, column) if column.kind is Kind.ARRAY else column for column in chosen]


def readable(column: Column, argument: str) -> Column:
    """A column that can be read as numbers. Text can, so long as every value is one."""
    if column.kind not in (*NUMERIC, Kind.BOOLEAN, Kind.TEXT, Kind.ARRAY):
        raise UserError(
            f"{argument}: column {column.name!r} has the type {column.native or column.kind.name.lower()}, "
            "which is not numeric. Leave it out, or convert it to a number in sql."
        )
    return column


def _automatic(db: Warehouse, rows: Selection, free: Sequence[Column]) -> list[Column]:
    scalars = {c for c in free if c.kind in NUMERIC or (c.kind is Kind.TEXT and c.item)}
    # A list of floats beside other numbers is as likely a log as an embedding, unless its type fixes its length.
    floats = [c for c in free if c.kind is Kind.ARRAY and c.item is Kind.FLOAT]
    arrays = [c for c in floats if c.size or not scalars]
    if passed := [c.name for c in floats if c not in arrays]:
        log.warning(
            "Array columns are left out beside other numbers unless feature_columns names them: %s", listing(passed)
        )
    refuse_numeric_text(db, rows, [c for c in free if c.kind is Kind.TEXT and c not in scalars])
    return [column for column in free if column in scalars or column in arrays]


def _with_length(db: Warehouse, rows: Selection, column: Column) -> Column:
    if column.size:
        return column
    present = replace(rows, filters=[f"{db.field(column)} IS NOT NULL"], limit=25)
    lengths = Counter(filter(None, db.values(db.select([db.array_length(column)], present))))
    if not lengths:
        raise UserError(
            f"Array column {column.name!r} has no values in the rows read. Check the source, or exclude it."
        )
    return replace(column, size=lengths.most_common(1)[0][0])
