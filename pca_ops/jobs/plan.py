"""From a job's arguments to what it reads: the relation, and each column's role."""

import hashlib
import json
import logging
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pca_ops.errors import UserError, listing
from pca_ops.jobs import features, source
from pca_ops.jobs.session import Session
from pca_ops.model import Model
from pca_ops.spec.arguments import Fitting, Reading, Writing
from pca_ops.steps.layout import Inputs, Layout
from pca_ops.steps.summary import check_size
from pca_ops.steps.tally import Tally
from pca_ops.warehouse.rows import Rows
from pca_ops.warehouse.schema import Column, Kind, Relation, Selection

log = logging.getLogger("pca_ops")


@dataclass(frozen=True, kw_only=True)
class Plan:
    spec: Reading
    selection: Selection
    inputs: Inputs
    keys: Sequence[Column]
    copied: Sequence[Column]  # to the results: the keys, and the time, group and kept columns
    source: str  # safe to store and show
    source_digest: str  # tells one source from another, values and parameters included
    chosen_under: str | None = None

    def rows(self, session: Session, *, reread: bool = False) -> Rows:
        rows = session.source.rows(self.selection, session.threads, reread=reread)
        return session.resources.enter_context(closing(rows))

    def figures(self, tally: Tally) -> dict[str, Any]:
        """What a result says of the source and the rows read."""
        table, window = self.selection.relation.table, self.selection.window
        layout = self.inputs.layout
        if mostly_missing := tally.mostly_missing_groups:
            log.warning("Most rows have a missing feature in these groups: %s", listing(mostly_missing))
        return {
            "source": self.source,
            "source_digest": self.source_digest,
            "source_schema": table and table.schema,
            "source_table": table and table.name,
            "window_start": window and window.start.isoformat(),
            "window_end": window and window.end.isoformat(),
            "rows_read": tally.rows,
            "rows_skipped": tally.unscored,
            "rows_imputed": tally.imputed,
            "rows_without_model": tally.without_model if layout.group_by else None,
            "rows_with_unseen_level": tally.unseen_level if layout.levels else None,
            "mostly_missing_groups": mostly_missing if layout.group_by else None,
        }

    def check_missing(self, tally: Tally) -> None:
        limit, filling = (
            0.2 if self.spec.max_missing_fraction is None else self.spec.max_missing_fraction,
            self.inputs.on_missing == "mean",
        )
        share = (np.max(tally.missing_by_feature) if filling else tally.incomplete) / max(tally.rows, 1)
        if share <= limit:
            return
        what = (
            f"A column is missing in {share:.1%} of the rows"
            if filling
            else f"{share:.1%} of the rows would be skipped"
        )
        raise UserError(
            f"{what}, more than max_missing_fraction={limit:g} allows. {self.worst_columns(tally)} Repair them, put "
            f"them in exclude_columns{'' if filling else ', set on_missing to mean,'} or raise max_missing_fraction."
        )

    def worst_columns(self, tally: Tally) -> str:
        if not tally.incomplete:
            return ""
        lengths = self.inputs.layout.numbers
        firsts = np.cumsum([0, *(length or 1 for length in lengths.values())])[:-1]
        counts = dict(zip(lengths, np.maximum.reduceat(tally.missing_by_feature, firsts), strict=True))
        worst = [name for name in sorted(counts, key=lambda name: -counts[name])[:5] if counts[name]]
        return f"Most often missing: {', '.join(f'{name!r} ({counts[name] / tally.rows:.1%})' for name in worst)}."


def for_fit(session: Session, spec: Fitting) -> Plan:
    rows = source.rows_of(session, spec)
    relation = rows.relation
    keys = _keys(relation, spec, ())
    groups = _columns(relation, spec.group_by, "group_by")
    categories = _columns(relation, spec.categorical_columns, "categorical_columns")
    weights = _columns(relation, filter(None, [spec.weight_column]), "weight_column")
    if any(features.readable(column, "weight_column").kind is Kind.ARRAY for column in weights):
        raise UserError(f"weight_column {spec.weight_column!r} is an array. Name a column of single numbers.")
    roles = sorted(column.name for column in [*_copied(rows, spec, keys, groups), *weights])
    numbers = features.choose(session.source, rows, spec, roles)
    layout = Layout(
        {column.name: column.size if column.kind is Kind.ARRAY else None for column in numbers},
        {column.name: [] for column in categories},
        [column.name for column in groups],
    )
    check_size(layout)
    log.info("Features%s: %s", "" if spec.feature_columns else ", chosen automatically", listing(layout.columns, 60))
    plan = _plan(session, spec, rows, layout, spec.on_missing or "skip", numbers + weights, keys, groups, categories)
    arguments = [plan.source, roles, sorted(spec.exclude_columns), list(layout.levels)]
    return replace(
        plan,
        inputs=replace(plan.inputs, weight=weights[0].name if weights else None),
        chosen_under=None if spec.feature_columns else _digest(arguments),
    )


def for_model(session: Session, spec: Reading, model: Model) -> Plan:
    rows, layout = source.rows_of(session, spec), model.layout
    relation, needed = rows.relation, f"Model {model.name!r} version {model.version} needs a column"
    numbers = []
    for name, length in layout.numbers.items():
        column = features.readable(relation.column(name, needed), needed)
        if (column.kind is Kind.ARRAY) != (length is not None):
            wanted = f"an array of {length} numbers" if length else "a single number"
            raise UserError(
                f"{needed} {name!r} that holds {wanted}, and it is {column.native}. Cast it in sql, or refit."
            )
        numbers.append(replace(column, size=length) if length else column)
    keys = _keys(relation, spec, model.key_columns if isinstance(spec, Writing) else ())
    groups, categories = (_columns(relation, layout.group_by, needed), _columns(relation, layout.levels, needed))
    return _plan(session, spec, rows, layout, spec.on_missing or model.on_missing, numbers, keys, groups, categories)


def _plan(
    session: Session,
    spec: Reading,
    rows: Selection,
    layout: Layout,
    on_missing: str,
    numbers: Sequence[Column],
    keys: Sequence[Column],
    groups: Sequence[Column],
    categories: Sequence[Column],
) -> Plan:
    db = session.source
    copied = _copied(rows, spec, keys, groups)
    # A job that writes no rows reads the keys only to name a faulty row.
    carried = _distinct([*(copied if isinstance(spec, Writing) else [*keys, *groups]), *categories])
    selection = replace(rows, numbers=numbers, carried=carried, keys=[key.name for key in keys])
    inputs = Inputs(
        layout=layout,
        keys=selection.keys,
        groups=[column.name for column in groups],
        categories=[column.name for column in categories],
        on_missing=on_missing,
    )
    return Plan(
        spec=spec,
        selection=source.in_chunks(db, selection, layout),
        inputs=inputs,
        keys=keys,
        copied=copied,
        source=source.shown(db, rows, spec),
        source_digest=_digest(source.identity(session, rows)),
    )


def _keys(relation: Relation, spec: Reading, inherited: Sequence[str]) -> list[Column]:
    if spec.key_columns or inherited:
        argument = "key_columns" if spec.key_columns else "key_columns, as given to the fit"
        return _columns(relation, spec.key_columns or inherited, argument)
    found = relation.primary_key or [name for name in relation.by_name if name.strip().casefold() == "id"][:1]
    if not found and isinstance(spec, Writing):
        raise UserError(
            f"{relation.table or 'The query'} has no primary key and no column named id, so results couldn't be "
            f"matched to its rows. Name key_columns from among {listing(relation.by_name)}."
        )
    return _columns(relation, found, "key_columns")


def _copied(rows: Selection, spec: Reading, keys: Sequence[Column], groups: Sequence[Column]) -> list[Column]:
    kept = _columns(rows.relation, getattr(spec, "keep_columns", ()), "keep_columns")
    return _distinct([*keys, *filter(None, [rows.time_column]), *groups, *kept], rows.time_column)


def _columns(relation: Relation, names: Iterable[str], argument: str) -> list[Column]:
    return _distinct(relation.column(name, argument) for name in names)


def _distinct(columns: Iterable[Column], preferred: Column | None = None) -> list[Column]:
    first: dict[str, Column] = {}
    for column in columns:
        first.setdefault(column.name, preferred if preferred and preferred.name == column.name else column)
    return list(first.values())


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
