"""The job that writes a model out as SQL."""

import re
from dataclasses import replace
from typing import cast

from pca_ops.engines.lookup import existing_table, find_table, table_to_write
from pca_ops.engines.roles import Source, Warehouse
from pca_ops.engines.schema import Column, Kind, Relation, Selection
from pca_ops.export import Query, check_dialect
from pca_ops.jobs import columns, source
from pca_ops.jobs.session import Role, Session, job
from pca_ops.model import Model
from pca_ops.publish import views
from pca_ops.registry import models
from pca_ops.spec.jobs import ExportSpec

_REF = "\0"  # stands for the dbt model: no name or label can hold it


@job(ExportSpec, Role.SOURCE, writes=False, alters_source=lambda spec: spec.view)
def export_sql(session: Session, spec: ExportSpec) -> str:
    """One SELECT that scores a table's rows live, frozen at one version. With `view`, create it as a view too."""
    db, model = session.source, models.load(session.registry, spec.model_name, spec.model_version)
    check_dialect(db.sql)
    asked = columns.Asked(spec.key_columns, spec.keep_columns, returns_rows=True)
    if spec.dbt_ref:
        stored = _dbt_source(db, spec, model)
    else:
        table = existing_table(db, str(spec.source_table), "source_table")
        stored = source.whole(db, db.describe_table(table), spec.time_column)
    found = columns.for_model(db, stored, asked, model)
    if not spec.dbt_ref:
        source.check_numbers(db, replace(found.rows, numbers=found.numbers))
        columns.new_series(db, stored, model)  # to warn of them
    relation = found.rows.relation
    select = Query(model, db.sql, found.numbers, found.groups, found.categories).over(relation.sql, found.copied)
    if spec.view:
        view = table_to_write(db, spec.view, "view")
        views.create(session.registry, cast(Warehouse, db), view, spec.model_name, select, relation)
    if spec.dbt_ref:  # dbt reads the whole file as Jinja, and names and labels must stay text
        select = re.sub(r"\{(?=[{%#])", "{{ '{' }}", select).replace(_REF, f"{{{{ ref('{spec.dbt_ref}') }}}}")
    return select


def _dbt_source(db: Source, spec: ExportSpec, model: Model) -> Selection:
    """With the columns of its table, where dbt has built it already; else with those that the model knows of."""
    table = existing_table(db, spec.source_table, "source_table") if spec.source_table else None
    table = table or find_table(db, str(spec.dbt_ref), "dbt_ref")
    known = replace(db.describe_table(table), sql=_REF) if table else Relation(_REF, _assumed_columns(spec, model))
    time_column = known.column(spec.time_column, "time_column") if spec.time_column else None
    return Selection(relation=known, time_column=time_column)


def _assumed_columns(spec: ExportSpec, model: Model) -> list[Column]:
    layout, keys = model.layout, spec.key_columns or model.key_columns or ["id"]
    lengths = dict.fromkeys(layout.pivot[1:]) or layout.numbers
    numbers = [
        Column(n, Kind.ARRAY, size, native="[]") if size else Column(n, Kind.FLOAT) for n, size in lengths.items()
    ]
    copied = [*keys, *filter(None, [spec.time_column]), *spec.keep_columns]
    labels = dict.fromkeys([*copied, *layout.group_by, *layout.levels, *layout.pivot[:1]])
    return [*numbers, *(Column(name, Kind.TEXT) for name in labels if name not in lengths)]
