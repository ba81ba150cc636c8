"""The part that each of a source's columns plays in a job."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pca_ops.engines.roles import Source
from pca_ops.engines.schema import Column, Kind, Relation, Selection
from pca_ops.jobs import features, pivoting
from pca_ops.model import Model
from pca_ops.spec.errors import UserError, listing
from pca_ops.spec.text import match

log = logging.getLogger("pca_ops")


class Asked(NamedTuple):
    """The columns that a job's arguments name."""

    keys: Sequence[str]
    kept: Sequence[str]
    returns_rows: bool  # if so, the source must have keys, and a model's stand in for any that aren't named


@dataclass(frozen=True, kw_only=True)
class Columns:
    stored: Selection  # the source's own rows
    rows: Selection  # the same, or those that a pivot makes of them
    numbers: Sequence[Column]  # the features, then any weight
    keys: Sequence[Column]
    groups: Sequence[Column]
    categories: Sequence[Column]
    copied: Sequence[Column]  # to the results: the keys, and the time, group and kept columns
    described: Sequence[Column] = ()


def for_model(db: Source, stored: Selection, asked: Asked, model: Model, *, weighted: bool = False) -> Columns:
    layout, rows, needed = model.layout, stored, f"Model {model.name!r} version {model.version} needs a column"
    if pivot := named(stored.relation, layout.pivot, needed):
        weight = [name for name in stored.relation.by_name if weighted and name == model.weight_column]
        by_key = asked._replace(keys=asked.keys or model.key_columns)
        rows = widened(db, stored, by_key, pivot, [*layout.numbers], layout.group_by, [*layout.levels, *weight])
    relation, numbers = rows.relation, []
    for name, length in layout.numbers.items():
        column = features.readable(relation.column(name, needed), needed)
        if (column.kind is Kind.ARRAY) != (length is not None):
            wanted = f"an array of {length} numbers" if length else "a single number"
            raise UserError(
                f"{needed} {name!r} that holds {wanted}, and it is {column.native}. Cast it in sql, or refit."
            )
        numbers.append(replace(column, size=length) if length else column)
    keys = keys_of(relation, asked, model.key_columns if asked.returns_rows else ())
    groups = named(relation, layout.group_by, needed)
    return Columns(
        stored=stored,
        rows=rows,
        keys=keys,
        groups=groups,
        categories=named(relation, layout.levels, needed),
        numbers=numbers + (_weights(relation, model) if weighted else []),
        copied=copied(rows, asked, keys, groups),
    )


def new_series(db: Source, stored: Selection, model: Model) -> list[str] | None:
    """Those of a long table that the model was fitted without."""
    pivot = named(stored.relation, model.layout.pivot, "pivot_column")
    return pivoting.new_series(db, stored, pivot[0], model.layout.series) if pivot else None


def widened(
    db: Source,
    long: Selection,
    asked: Asked,
    pivot: Sequence[Column],
    series: Sequence[str],
    group_by: Sequence[str],
    more: Sequence[str],
) -> Selection:
    """The long table's rows by key, with the groups and the `more` columns that the job reads."""
    relation, groups, names = long.relation, named(long.relation, group_by, "group_by"), asked.keys
    if not names and pivot[0].name in relation.primary_key:
        names = [name for name in relation.primary_key if name != pivot[0].name]
    elif not names and long.time_column:
        names = [column.name for column in [*groups, long.time_column]]
    if not (keys := named(relation, names, "key_columns")):
        raise UserError(
            f"pivot_column needs key_columns: what the values of one wide row share. "
            f"Choose from {listing(relation.by_name)}."
        )
    others = distinct([*copied(long, asked, keys, groups), *named(relation, more, "A column of the long table")])
    wide = pivoting.widened(db, long, pivot[0], features.readable(pivot[1], "value_column"), series, others)
    return replace(wide, relation=replace(wide.relation, primary_key=[key.name for key in keys], key_is_enforced=False))


def _weights(relation: Relation, model: Model) -> list[Column]:
    if not model.weight_column:
        return []
    if name := match(model.weight_column, relation.by_name, "weight_column"):
        return [features.readable(relation.by_name[name], "weight_column")]
    log.warning("The source lacks the fit's weight_column %r, so its rows count equally.", model.weight_column)
    return []


def keys_of(relation: Relation, asked: Asked, inherited: Sequence[str] = ()) -> list[Column]:
    if names := asked.keys or inherited:
        return named(relation, names, "key_columns" if asked.keys else "key_columns, as given to the fit")
    found = relation.primary_key or [name for name in relation.by_name if name.strip().casefold() == "id"][:1]
    if not found and asked.returns_rows:
        raise UserError(
            f"{relation.table or 'The query'} has no primary key and no column named id, so results couldn't be "
            f"matched to its rows. Name key_columns from among {listing(relation.by_name)}."
        )
    return named(relation, found, "key_columns")


def copied(rows: Selection, asked: Asked, keys: Sequence[Column], groups: Sequence[Column]) -> list[Column]:
    kept = named(rows.relation, asked.kept, "keep_columns")
    return distinct([*keys, *filter(None, [rows.time_column]), *groups, *kept], rows.time_column)


def named(relation: Relation, names: Iterable[str], argument: str) -> list[Column]:
    return distinct(relation.column(name, argument) for name in names)


def distinct(columns: Iterable[Column], preferred: Column | None = None) -> list[Column]:
    first: dict[str, Column] = {}
    for column in columns:
        first.setdefault(column.name, preferred if preferred and preferred.name == column.name else column)
    return list(first.values())
