"""The job that writes a model out as SQL."""

from pca_ops.export import Query
from pca_ops.jobs import plan as planning
from pca_ops.jobs.session import Session, job
from pca_ops.publish import views
from pca_ops.registry import models
from pca_ops.spec import ExportSpec, TransformSpec
from pca_ops.warehouse.expressions import expressions_for
from pca_ops.warehouse.lookup import table_to_write


@job(ExportSpec, writes=False)
def export_sql(session: Session, spec: ExportSpec) -> str:
    """One SELECT that scores a table's rows live, frozen at one version. With `view`, create it as a view too."""
    db, model = session.source, models.load(session.registry, spec.model_name, spec.model_version)
    sql = expressions_for(db)
    shared = {name: getattr(spec, name) for name in ("source_table", "key_columns", "time_column", "keep_columns")}
    plan = planning.for_model(session, TransformSpec(**shared), model)  # the same columns as a transform's
    relation, inputs = plan.selection.relation, plan.inputs
    groups, categories = ([relation.by_name[name] for name in names] for names in (inputs.groups, inputs.categories))
    select = Query(model, sql, plan.selection.numbers, groups, categories).over(relation.sql, plan.copied)
    if spec.view:
        views.create(session.registry, db, table_to_write(db, spec.view, "view"), spec.model_name, select, relation)
    return select
