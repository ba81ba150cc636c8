"""The job that writes a model out as SQL."""

import re
from dataclasses import replace
from typing import cast

from pca_ops.engines.lookup import existing_table, find_table, table_to_write
from pca_ops.engines.roles import Source, Warehouse
from pca_ops.engines.schema import Column, Kind, Relation
from pca_ops.export import Query, check_dialect
from pca_ops.jobs import plan as planning
from pca_ops.jobs.session import Role, Session, job
from pca_ops.model import Model
from pca_ops.publish import views
from pca_ops.registry import models
from pca_ops.spec.jobs import ExportSpec, TransformSpec

_REF = "\0"  # stands for the dbt model: no name or label can hold it


@job(ExportSpec, Role.SOURCE, writes=False, alters_source=lambda spec: spec.view)
def export_sql(session: Session, spec: ExportSpec) -> str:
    """One SELECT that scores a table's rows live, frozen at one version. With `view`, create it as a view too."""
    db, model = session.source, models.load(session.registry, spec.model_name, spec.model_version)
    check_dialect(db.sql)
    shared = {name: getattr(spec, name) for name in ("source_table", "key_columns", "time_column", "keep_columns")}
    assumed = _dbt_source(db, spec, model) if spec.dbt_ref else None
    plan = planning.for_model(session, TransformSpec(**shared), model, assumed=assumed)  # a transform's columns
    relation, inputs = plan.selection.relation, plan.inputs
    groups, categories = ([relation.by_name[name] for name in names] for names in (inputs.groups, inputs.categories))
    select = Query(model, db.sql, plan.selection.numbers, groups, categories).over(relation.sql, plan.copied)
    if spec.view:
        view = table_to_write(db, spec.view, "view")
        views.create(session.registry, cast(Warehouse, db), view, spec.model_name, select, relation)
    if spec.dbt_ref:  # dbt reads the whole file as Jinja, and names and labels must stay text
        select = re.sub(r"\{(?=[{%#])", "{{ '{' }}", select).replace(_REF, f"{{{{ ref('{spec.dbt_ref}') }}}}")
    return select


def _dbt_source(db: Source, spec: ExportSpec, model: Model) -> Relation:
    """With the columns of its table, where dbt has built it already; else with those that the model knows of."""
    if spec.source_table:
        table = existing_table(db, spec.source_table, "source_table")
    elif not (table := find_table(db, str(spec.dbt_ref), "dbt_ref")):  # type: ignore[assignment]
        layout = model.layout
        lengths = dict.fromkeys(layout.pivot[1:]) or layout.numbers
        numbers = [
            Column(n, Kind.ARRAY, size, native="[]") if size else Column(n, Kind.FLOAT) for n, size in lengths.items()
        ]
        others = [
            *(spec.key_columns or model.key_columns or ["id"]),
            *filter(None, [spec.time_column]),
            *spec.keep_columns,
        ]
        labels = dict.fromkeys([*others, *layout.group_by, *layout.levels, *layout.pivot[:1]])
        return Relation(_REF, [*numbers, *(Column(name, Kind.TEXT) for name in labels if name not in lengths)])
    return replace(db.describe_table(table), sql=_REF, may_be_a_sheet=False)
