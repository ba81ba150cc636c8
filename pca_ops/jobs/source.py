"""A job's source: the relation and window that its arguments name, and how it is read and recorded."""

from dataclasses import replace
from typing import Any

from pca_ops.jobs.session import Session
from pca_ops.spec.arguments import Reading
from pca_ops.steps.layout import Layout
from pca_ops.warehouse import query
from pca_ops.warehouse.base import Warehouse
from pca_ops.warehouse.lookup import existing_table
from pca_ops.warehouse.schema import Selection

CHUNK_VALUES = 1 << 19  # 4 MB of doubles


def rows_of(session: Session, spec: Reading) -> Selection:
    db = session.source
    if spec.source_table:
        relation = db.describe_table(existing_table(db, spec.source_table, "source_table"))
    else:
        relation = db.describe_query(str(spec.sql), spec.parameters or {})
    time_column = None
    if spec.time_column:
        time_column = db.as_time(relation, relation.column(spec.time_column, "time_column"), session.destination)
    return Selection(relation=relation, time_column=time_column, window=spec.window)


def in_chunks(db: Warehouse, selection: Selection, layout: Layout) -> Selection:
    """Groups need many rows at a time to share the work on each, and indicators multiply a chunk's size."""
    values = CHUNK_VALUES * (3 if layout.group_by else 1)
    n_rows = min(max(values // max(selection.width, 1) // 2048, 1) * 2048, 8192 if layout.levels else 131_072)
    return replace(selection, chunk_rows=n_rows)


def shown(db: Warehouse, rows: Selection, spec: Reading) -> str:
    """The source in words that are safe to store and show."""
    table = rows.relation.table
    return str(table) if table else query.without_strings(db.query_parts(str(spec.sql)))


def identity(session: Session, rows: Selection) -> list[Any]:
    """What tells one source from another, values and parameters included."""
    db, table = session.source, rows.relation.table
    place = "" if db.label == session.destination.label else db.label
    return [place, list(table) if table else " ".join(rows.relation.sql.split())]
