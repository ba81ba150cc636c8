"""Publishing where there are no transactions, with the registry in another database.

The rows are staged and checked; the registry commits their version and a pending run; a view is switched
to them in one operation; the registry commits the finished run. A job may die between any two steps, and
the table still holds whole runs of versions that the registry has.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import cast

import sqlalchemy as sa

from pca_ops.engines.roles import Destination, Switching
from pca_ops.engines.schema import TableName
from pca_ops.publish import pending
from pca_ops.publish.publication import Publication
from pca_ops.publish.target import VERSION
from pca_ops.registry import Registry, claims


class BySwitch(Publication):
    @contextmanager
    def stage(self) -> Iterator[TableName]:
        target, time = self.target, self.target.time_column
        self._draft = draft = cast(Switching, target.db).draft(target.table, self.job.run_id)
        try:
            yield draft.write(self.output, target.row_columns, self.stamps)
            if self.kept and target.merging:
                draft.merge(target.unique_by, self.stale)
            else:
                window = time.on_its_clock(target.window) if time and target.window else None
                draft.replace(window, time.name if time and self.kept else None)
        except Exception:
            draft.discard()
            raise

    def apply(self, stage: TableName | None) -> None:
        job, registry, target, new, old = self.job, self.job.registry, self.target, self.claim, self.old or self.claim
        if self.new:  # before any row cites it, and not yet current
            self.new.store(job)
        both = replace(  # a crash may leave the old rows or the new
            new,
            key_columns=new.key_columns if set(old.key_columns) == set(new.key_columns) else [],
            time_column=new.time_column if old.time_column == new.time_column else None,
            only_version=new.only_version if old.only_version == new.only_version else None,
            computed_columns=sorted({*(old.computed_columns or ()), *(new.computed_columns or ())}),
        )
        claims.store(registry, target.table, both, self.existing.claim if self.existing else None)
        pending.begin(registry, target, job.run, job.run_id, self.version)
        pending.forget_unpublished(registry, target)
        job.commit_so_far(target.table)
        job.run.last_check()
        pending.confirm(registry, target.model_name, job.run_id)
        self._draft.switch()
        job.rows_are_public = True
        pending.forget_unpublished(registry, target)
        pending.end(registry, target.model_name, job.run_id)


def cited_versions(registry: Registry, model_name: str, destination: Destination) -> dict[TableName, set[int]]:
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
