"""From a job's arguments to what it reads: the relation, and each column's role."""

import hashlib
import json
import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from pca_ops.engines.schema import Column, Kind, Relation, Selection, TableName
from pca_ops.execution.rows import Rows
from pca_ops.fitting.model import Source
from pca_ops.jobs import features, findings, pivoting, source
from pca_ops.jobs.session import Session
from pca_ops.model import Model
from pca_ops.registry import models
from pca_ops.spec.arguments import Fitting, Reading, Writing
from pca_ops.spec.errors import UserError, listing
from pca_ops.spec.jobs import DriftSpec
from pca_ops.spec.text import match
from pca_ops.steps.layout import REPEATS, Inputs, Layout
from pca_ops.steps.summary import check_size
from pca_ops.steps.tally import Tally

log = logging.getLogger("pca_ops")


@dataclass(frozen=True, kw_only=True)
class Plan:
    spec: Reading
    selection: Selection
    inputs: Inputs
    keys: Sequence[Column]
    copied: Sequence[Column]  # to the results: the keys, and the time, group and kept columns
    table: TableName | None  # that the source is
    source: str  # safe to store and show
    source_digest: str  # tells one source from another, values and parameters included
    chosen_under: str | None = None
    supplementary: Mapping[str, bool] = field(default_factory=dict)  # column: whether it has levels
    new_series: list[str] | None = None
    settled: Collection[str] | None = None  # the features that no values can put in doubt; None is all of them

    def rows(self, session: Session, *, reread: bool = False) -> Rows:
        rows = session.source.rows(self.selection, session.threads, reread=reread)
        return session.resources.enter_context(closing(rows))

    def figures(self, tally: Tally) -> dict[str, Any]:
        """What a result says of the source and the rows read."""
        table, window = self.table, self.selection.window
        layout = self.inputs.layout
        findings.warn(tally, layout)
        return {
            "source": self.source,
            "source_digest": self.source_digest,
            "source_schema": table and table.schema,
            "source_table": table and table.name,
            "window_start": window and window.start.isoformat(),
            "window_end": window and window.end.isoformat(),
            "new_series": self.new_series,
            "rows_read": tally.rows,
            "rows_skipped": tally.unscored,
            "rows_imputed": tally.imputed,
            "rows_without_model": tally.without_model if layout.group_by else None,
            "rows_with_unseen_level": tally.unseen_level if layout.levels else None,
            "mostly_missing_groups": tally.mostly_missing_groups if layout.group_by else None,
        }

    def check_missing(self, tally: Tally) -> None:
        findings.check_missing(tally, self.inputs, self.spec.max_missing_fraction)

    @property
    def types(self) -> Source:
        single = [c.name for c in self.selection.numbers if _is_single_precision(c)]
        return Source(single, tuple(name in self.inputs.typed for name in self.inputs.groups))


def for_fit(session: Session, spec: Fitting) -> Plan:
    db, series = session.source, []
    rows = stored = source.rows_of(session, spec)
    pivot = [
        stored.relation.column(typed, name)
        for name in ("pivot_column", "value_column")
        if (typed := getattr(spec, name))
    ]
    if pivot:
        series = pivoting.series_to_fit(db, stored, pivot[0])
        more = [*spec.categorical_columns, *spec.supplementary_columns, *filter(None, [spec.weight_column])]
        rows = _widened(session, spec, stored, pivot, series, (), spec.group_by, [n for n in more if n not in series])
    relation = rows.relation
    keys = _keys(relation, spec, ())
    groups = _columns(relation, spec.group_by, "group_by")
    described = _columns(relation, spec.supplementary_columns, "supplementary_columns")
    labelled = _columns(relation, spec.categorical_columns, "categorical_columns")
    categories = [column for column in labelled if column not in described]
    weights = _columns(relation, filter(None, [spec.weight_column]), "weight_column")
    if any(features.readable(column, "weight_column").kind is Kind.ARRAY for column in weights):
        raise UserError(f"weight_column {spec.weight_column!r} is an array. Name a column of single numbers.")
    roles = sorted(column.name for column in [*_copied(rows, spec, keys, groups), *weights, *described])
    before = models.current_layout(session.registry, spec.model_name) or Layout({})
    numbers, left_out = features.choose(db, rows, spec, roles, before)
    if len(numbers) == 1 and numbers[0].kind is not Kind.ARRAY and not (categories or pivot):
        pivoting.suggest(db, rows, numbers[0], [c for c in relation.columns if c.name not in roles or c in keys])
    layout = Layout(
        {column.name: column.size if column.kind is Kind.ARRAY else None for column in numbers},
        {column.name: [] for column in categories},
        [column.name for column in groups],
        left_out=left_out,
        missing_values=list(spec.missing_values),
        judges_measured=True,
        component_names=list(spec.component_names or before.component_names),
        pivot=[column.name for column in pivot],
        series=series,
    )
    check_size(layout)
    layout = replace(layout, transforms=features.transforms_of(spec, layout))
    plan = _plan(
        session,
        spec,
        stored,
        rows,
        layout,
        spec.on_missing or "skip",
        numbers + weights,
        keys,
        groups,
        categories,
        described,
    )
    plan = replace(plan, supplementary={c.name: c in labelled or not features.holds_numbers(c) for c in described})
    arguments = [plan.source, roles, sorted(spec.exclude_columns), list(layout.levels)]
    if spec.feature_columns:
        return plan
    # Series come and go, and a refit takes those that there are.
    return replace(plan, chosen_under=None if pivot else _digest(arguments), settled=before.numbers)


def for_model(session: Session, spec: Reading, model: Model, *, assumed: Relation | None = None) -> Plan:
    """An `assumed` relation stands for a source that isn't there to be looked at."""
    layout, needed = model.layout, f"Model {model.name!r} version {model.version} needs a column"
    rows = stored = Selection(relation=assumed) if assumed else source.rows_of(session, spec)
    if assumed and spec.time_column:
        rows = stored = replace(stored, time_column=assumed.column(spec.time_column, "time_column"))
    if pivot := _columns(stored.relation, layout.pivot, needed):
        weight = (
            [model.weight_column]
            if isinstance(spec, DriftSpec) and model.weight_column in stored.relation.by_name
            else []
        )
        more = [*layout.levels, *filter(None, weight)]
        rows = _widened(session, spec, stored, pivot, [*layout.numbers], model.key_columns, layout.group_by, more)
    relation, numbers = rows.relation, []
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
    on_missing = spec.on_missing or model.on_missing
    if isinstance(spec, DriftSpec):
        numbers += _drift_weights(relation, model)
        on_missing = "skip" if on_missing == "fail" and not spec.on_missing else on_missing  # a gap is a finding
    plan = _plan(session, spec, stored, rows, layout, on_missing, numbers, keys, groups, categories)
    if pivot and not assumed:
        return replace(plan, new_series=pivoting.new_series(session.source, stored, pivot[0], layout.series))
    return plan


def _widened(
    session: Session,
    spec: Reading,
    long: Selection,
    pivot: Sequence[Column],
    series: Sequence[str],
    inherited_keys: Sequence[str],
    group_by: Sequence[str],
    more: Sequence[str],
) -> Selection:
    """The long table's rows by key, with the groups and the `more` columns that the job reads."""
    relation, groups = long.relation, _columns(long.relation, group_by, "group_by")
    names = spec.key_columns or inherited_keys
    if not names and pivot[0].name in relation.primary_key:
        names = [name for name in relation.primary_key if name != pivot[0].name]
    elif not names and long.time_column:
        names = [column.name for column in [*groups, long.time_column]]
    if not (keys := _columns(relation, names, "key_columns")):
        raise UserError(
            f"pivot_column needs key_columns: what the values of one wide row share. "
            f"Choose from {listing(relation.by_name)}."
        )
    others = _distinct([*_copied(long, spec, keys, groups), *_columns(relation, more, "A column of the long table")])
    value = features.readable(pivot[1], "value_column")
    wide = pivoting.widened(session.source, long, pivot[0], value, series, others)
    return replace(wide, relation=replace(wide.relation, primary_key=[key.name for key in keys], key_is_enforced=False))


def _drift_weights(relation: Relation, model: Model) -> list[Column]:
    if not model.weight_column:
        return []
    if name := match(model.weight_column, relation.by_name, "weight_column"):
        return [features.readable(relation.by_name[name], "weight_column")]
    log.warning("The source lacks the fit's weight_column %r, so its rows count equally.", model.weight_column)
    return []


def _is_single_precision(column: Column) -> bool:
    return column.kind is Kind.FLOAT and column.size == 4


def _plan(
    session: Session,
    spec: Reading,
    stored: Selection,  # the source's own rows, before any pivot
    rows: Selection,
    layout: Layout,
    on_missing: str,
    numbers: Sequence[Column],
    keys: Sequence[Column],
    groups: Sequence[Column],
    categories: Sequence[Column],
    described: Sequence[Column] = (),
) -> Plan:
    db = session.source
    copied = _copied(rows, spec, keys, groups)
    # A job that writes no rows reads the keys to name a faulty row. A fit orders its sample by them, and by time.
    order = filter(None, [rows.time_column] if isinstance(spec, Fitting) else [])
    carried = _distinct([*(copied if isinstance(spec, Writing) else [*order, *keys, *groups]), *categories, *described])
    carried += [Column(REPEATS, Kind.INTEGER, 8, native="bigint")] if layout.pivot else []
    selection = replace(rows, numbers=numbers, carried=carried, keys=[key.name for key in keys])
    source.check_numbers(session, spec, selection)
    inputs = Inputs(
        layout=layout,
        keys=selection.keys,
        groups=[column.name for column in groups],
        categories=[column.name for column in categories],
        weight=numbers[-1].name if len(numbers) > len(layout.numbers) else None,
        on_missing=on_missing,
        typed=[column.name for column in [*groups, *categories] if column.kind is not Kind.TEXT],
    )
    return Plan(
        spec=spec,
        selection=source.in_chunks(db, selection, layout),
        inputs=inputs,
        keys=keys,
        copied=copied,
        table=stored.relation.table,
        source=source.shown(db, stored, spec),
        source_digest=_digest(source.identity(session, stored)),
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
