"""How rows reach a table: inside the job's transaction, under the table's lock. `switch` does without one.

Rows are deleted and inserted, never swapped or truncated: a reader sees the old rows or the new, and
the table's views, grants and indexes stay.
"""

from typing import Any

import sqlalchemy as sa

from pca_ops.engines.schema import TableName
from pca_ops.execution.rows import Output
from pca_ops.publish import guards
from pca_ops.publish.target import ARRAY_SCORES, RUN_ID, VERSION, Target
from pca_ops.registry import Registry, claims


def publish(registry: Registry, target: Target, output: Output, version: int, run_id: str) -> None:
    db, stamps = target.db, {VERSION.name: version, RUN_ID.name: run_id}
    existing = guards.check_destination(registry, target)
    if existing and not target.merging:
        guards.check_replaced_rows(registry, target, output.n_rows)
    kept = existing.claim if existing and existing.has_rows and not target.is_whole else None

    # Where DDL rolls back, the transaction is staging enough, and only a merge needs its rows in a table.
    stage = None
    if (target.merging and kept) or not db.transactional_ddl:
        stage = db.stage(target.row_columns, output.batches)
        _check_unique(target, output, stage)
        if kept and target.merging and kept.only_version != version and not db.transactional_ddl:
            db.ensure_index(stage, target.keys)
            guards.check_one_version(target, version, merging=stage)  # before ADD COLUMN, which can't be undone

    claim = claim_for(registry, target, kept, version)
    registry.prepare()
    if not existing:
        claims.store(registry, target.table, claim)  # first, as CREATE may commit by itself
        db.create_table(target.table, target.columns)
    db.make_replicable(target.table)
    for column in target.columns if existing else []:
        if existing and column.name not in existing.relation.by_name:
            db.add_column(target.table, column)
    if existing or stage:
        _ensure_index(target)

    if target.merging and kept and stage and existing:
        stale = stale_columns(target, existing)
        _merge(target, stage, output.n_rows, stamps, stale, may_repeat=kept.time_column is not None)
    else:
        _replace(target, stage, output, stamps, deleting=existing is not None)
    if kept and holds_one_version(target) and kept.only_version != version:
        guards.check_one_version(target, version)
    if not (existing or stage):
        _ensure_index(target)  # quicker to build once the rows are in
    claims.store(registry, target.table, claim)


def holds_one_version(target: Target) -> bool:
    return target.merging or target.content == ARRAY_SCORES


def claim_for(registry: Registry, target: Target, kept: claims.Claim | None, version: int) -> claims.Claim:
    """The table's claim after this write. `kept` is its claim so far, if any of its present rows will stay."""
    time_name = target.time_column.name if target.time_column else None
    earlier = {*((kept and kept.computed_columns) or ())} - {column.name for column in target.carried}
    return claims.Claim(
        target.model_name,
        target.content,
        [column.name for column in target.keys],
        time_name if not kept or kept.time_column == time_name else None,
        version if not kept or kept.only_version == version or holds_one_version(target) else None,
        sorted(earlier | {column.name for column in target.computed}),
        claims.database_of(registry, target.db),
    )


def stale_columns(target: Target, existing: guards.Existing) -> list[str]:
    """Those that an earlier job computed and this one doesn't. A merge empties them, and leaves all others."""
    left_out = existing.relation.by_name.keys() - {column.name for column in target.columns}
    return sorted(left_out & {*(existing.claim.computed_columns or ())})


def _check_unique(target: Target, output: Output, table: TableName, *where: sa.ColumnElement) -> None:
    if not output.totals.keys_are_distinct:
        guards.check_unique(target, table, where)


def _ensure_index(target: Target) -> None:
    """So that the next merge or window takes time in step with its own rows, not the table's."""
    if target.merging:
        target.db.ensure_index(target.table, target.keys)
    elif target.window and target.time_column:
        target.db.ensure_index(target.table, [target.time_column])


def _replace(
    target: Target, stage: TableName | None, output: Output, stamps: dict[str, Any], *, deleting: bool
) -> None:
    if deleting:
        target.db.execute(sa.delete(target.clause()).where(*target.scope()))
    if stage:
        _insert(target, target.clause(stage), stamps)
    else:
        target.db.load(target.table, output.batches, stamps)
    if deleting:  # a table that we have just created has no triggers
        guards.check_written(target, output.n_rows, stamps[RUN_ID.name], target.clause(), *target.scope())
    if not stage:
        _check_unique(target, output, target.table, *target.scope())


def _merge(
    target: Target, stage: TableName, n_rows: int, stamps: dict[str, Any], stale: list[str], *, may_repeat: bool
) -> None:
    """Update in place, so that foreign keys and the user's own columns are left alone; then add the rest."""
    db, keys = target.db, target.unique_by
    old, new = target.clause(None, *stale), target.clause(stage)
    same_key = sa.and_(*(old.c[key] == new.c[key] for key in keys))
    # As a join, SQLite would walk the whole index.
    staged = sa.tuple_(*(old.c[key] for key in keys)).in_(sa.select(*(new.c[key] for key in keys)))
    if may_repeat:
        guards.check_one_match(target, staged, old)
    changed = {column.name: new.c[column.name] for column in target.row_columns if column.name not in keys}
    values = dict.fromkeys(stale, sa.null()) | changed | {name: sa.literal(value) for name, value in stamps.items()}
    db.execute(sa.update(old).where(same_key).values(values))
    _insert(target, new, stamps, ~sa.exists(sa.select(sa.literal(1)).select_from(old).where(same_key).correlate(new)))
    guards.check_written(target, n_rows, stamps[RUN_ID.name], old, staged)


def _insert(target: Target, stage: sa.TableClause, stamps: dict[str, Any], *where: sa.ColumnElement) -> None:
    names = [column.name for column in target.row_columns]
    rows = sa.select(*(stage.c[name] for name in names), *map(sa.literal, stamps.values())).where(*where)
    target.db.execute(sa.insert(target.clause()).from_select([*names, *stamps], rows))
