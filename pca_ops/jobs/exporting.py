"""The job that writes a model out as SQL."""

from pca_ops.errors import UserError
from pca_ops.export import Query
from pca_ops.jobs import plan as planning
from pca_ops.jobs.session import Session, job
from pca_ops.publish.target import RUN_ID, VERSION
from pca_ops.registry import models
from pca_ops.registry.migrations import reserved_names
from pca_ops.spec import ExportSpec, TransformSpec
from pca_ops.warehouse.base import Warehouse
from pca_ops.warehouse.expressions import expressions_for
from pca_ops.warehouse.lookup import table_to_write
from pca_ops.warehouse.schema import Relation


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
        _create_view(db, spec.view, select, relation)
    return select


def _create_view(db: Warehouse, typed: str, select: str, source: Relation) -> None:
    view = table_to_write(db, typed, "view")
    with db.transaction():
        found = list(db.describe_table(view).by_name) if db.exists(view) else None
        is_ours = found is None or (found[-1] == VERSION.name and RUN_ID.name not in found and view != source.table)
        if not is_ours or view.name in reserved_names():
            raise UserError(f"view: {view} is not a view that export-sql made, and is untouched. Choose another name.")
        # Replacing keeps the view's grants, but PostgreSQL allows it only with the same columns.
        if found and found != list(db.describe_query(select, {}).by_name):
            db.execute(f"DROP VIEW {db.ref(view)}")
        db.create_view(view, select, replace=True)
