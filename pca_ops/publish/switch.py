"""Publishing where there are no transactions, as on Spark, with the registry in another database.

The rows are staged and checked; the registry commits their version and a pending run; a view is switched
to them in one operation; the registry commits the finished run. A job may die between any two steps, and
the table still holds whole runs of versions that the registry has.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol, cast, runtime_checkable

import sqlalchemy as sa

from pca_ops.engines.roles import Warehouse
from pca_ops.engines.schema import Column, TableName
from pca_ops.execution.rows import Output
from pca_ops.publish import claim_for, guards, holds_one_version, pending, stale_columns
from pca_ops.publish.target import RUN_ID, VERSION, Target
from pca_ops.registry import Registry, claims
from pca_ops.spec.arguments import Window
from pca_ops.spec.run import Run


class Draft(Protocol):
    """A view's next contents."""

    def write(self, output: Output, columns: Sequence[Column], constants: Mapping[Column, Any]) -> TableName: ...
    def replace_all(self, window: Window | None) -> None: ...
    def replace_window(self, window: Window, time_column: str) -> None: ...
    def merge(self, keys: Sequence[str], stale: Sequence[str]) -> None: ...
    def switch(self) -> None: ...
    def discard(self) -> None: ...


@runtime_checkable
class Switching(Protocol):
    """A destination that publishes by switching a view."""

    def view_name(self, table: TableName) -> TableName: ...
    def draft(self, table: TableName, run_id: str) -> Draft: ...


class Publication:
    """One job's way through the steps. Call each under the table's lock."""

    def __init__(self, registry: Registry, target: Target, version: int, run_id: str) -> None:
        self._registry, self._target, self._version, self._run_id = registry, target, version, run_id
        existing = guards.check_destination(registry, target)
        self._old = existing.claim if existing and existing.has_rows else None
        self._kept = None if target.is_whole else self._old
        self._claim = claim_for(registry, target, self._kept, version)
        self._superseded = existing.claim if existing else None
        self._stale = stale_columns(target, existing) if existing else []
        self._draft = cast(Switching, target.db).draft(target.table, run_id)

    def stage(self, output: Output, accept: Callable[[Any], None]) -> None:
        """Write the rows out of sight, and check them. `accept` sees their totals."""
        target, draft = self._target, self._draft
        try:
            stage = draft.write(output, target.row_columns, {VERSION: self._version, RUN_ID: self._run_id})
            accept(output.totals)
            self._check(stage, output.n_rows)
            window = target.time_column.on_its_clock(target.window) if target.window and target.time_column else None
            if self._kept and target.merging:
                draft.merge(target.unique_by, self._stale)
            elif self._kept and window and target.time_column:
                draft.replace_window(window, target.time_column.name)
            else:
                draft.replace_all(window)
        except Exception:
            draft.discard()
            raise

    def _check(self, stage: TableName, n_rows: int) -> None:
        """The guards of a transaction, asked of the rows that will stay, as there is no outcome to roll back."""
        target, kept, db = self._target, self._kept, self._target.db
        if self._old and not target.merging:
            guards.check_replaced_rows(self._registry, target, n_rows)
        guards.check_unique(target, stage)
        keys = [f"{db.sql.ref(target.table)}.{db.sql.quote(key)} = new.{db.sql.quote(key)}" for key in target.unique_by]
        matched = sa.literal_column(
            f"EXISTS (SELECT 1 FROM {db.sql.ref(stage)} new WHERE {' AND '.join(keys)})", sa.Boolean
        )
        if kept and target.merging and kept.time_column:
            guards.check_one_match(target, matched, target.clause())
        if kept and holds_one_version(target) and kept.only_version != self._version:
            replaced = matched if target.merging else sa.func.coalesce(*target.scope(), sa.literal_column("FALSE"))
            guards.check_one_version(target, self._version, [sa.not_(replaced)])

    def announce(self, run: Run, source: str) -> None:
        """Tell the registry all that must outlive a crash. Commit it before `switch`."""
        registry, target, new, old = self._registry, self._target, self._claim, self._old or self._claim
        both = replace(  # a crash may leave the old rows or the new
            new,
            key_columns=new.key_columns if set(old.key_columns) == set(new.key_columns) else [],
            time_column=new.time_column if old.time_column == new.time_column else None,
            only_version=new.only_version if old.only_version == new.only_version else None,
            computed_columns=sorted({*(old.computed_columns or ()), *(new.computed_columns or ())}),
        )
        claims.store(registry, target.table, both, self._superseded)
        pending.begin(registry, target, run, self._run_id, self._version, source)
        pending.forget_unpublished(registry, target)

    def switch(self) -> None:
        registry, target = self._registry, self._target
        pending.confirm(registry, target.model_name, self._run_id)
        self._draft.switch()
        claims.store(registry, target.table, self._claim)
        pending.forget_unpublished(registry, target)
        pending.end(registry, target.model_name, self._run_id)


def cited_versions(registry: Registry, model_name: str, destination: Warehouse) -> dict[TableName, set[int]]:
    """The versions in the model's tables. A table out of sight may hold any that a run wrote to it."""
    cited: dict[TableName, set[int]] = {}
    within_reach = {claims.database_of(registry, db): db for db in (registry.db, destination)}
    for table, claim in claims.listed(registry, model_name=model_name):
        db, versions = within_reach.get(claim.database), cited.setdefault(table, set())
        if db and db.exists(table):
            if VERSION.name in db.describe_table(table).by_name:
                versions.update(db.values(sa.select(db.sql.table(table, [VERSION.name])).distinct()))
        elif claim.database != claims.HERE:
            place = {"destination_schema": table.schema, "destination_table": table.name}
            written = registry.select("pca_runs", ["scored_version", "model_version"], model_name=model_name, **place)
            versions.update(row["scored_version"] or row["model_version"] for row in written)
    return cited
