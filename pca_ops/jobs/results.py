"""The table that a job writes: its columns, the step that fills them, and its publication."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pca_ops.engines.lookup import table_to_write
from pca_ops.engines.schema import Column, Kind, TableName
from pca_ops.execution.rows import Output
from pca_ops.jobs.plan import Plan
from pca_ops.jobs.session import Session
from pca_ops.jobs.version import NewVersion
from pca_ops.model import Model
from pca_ops.publish import guards, publish
from pca_ops.publish.switch import Publication, Switching
from pca_ops.publish.target import ARRAY_SCORES, FEATURES, SCORES, Target
from pca_ops.spec.arguments import ScoreColumns, Writing
from pca_ops.spec.errors import UserError
from pca_ops.steps.scores import Outputs, Reconstruction, Scores


def destination_name(session: Session, spec: Writing) -> TableName:
    db = session.destination
    name = table_to_write(db, spec.destination_table, "destination_table")
    return db.view_name(name) if isinstance(db, Switching) else name


class ResultsTable:
    """Scores where the spec has score columns, and otherwise reconstructed features."""

    def __init__(self, session: Session, spec: Writing, plan: Plan, n_components: int) -> None:
        """Refuse an unfit destination now, before any row is read. It is checked again under its lock."""
        self._session, self._plan = session, plan
        self._scores = spec if isinstance(spec, ScoreColumns) else None
        db, relation = session.destination, plan.selection.relation
        self.name = destination_name(session, spec)
        if (self.name, db.label) == (relation.table, session.source.label):
            raise UserError(f"destination_table {self.name} is the source, and is untouched. Choose another name.")
        self._target = Target(
            db=db,
            table=self.name,
            model_name=spec.model_name,
            content={"columns": SCORES, "array": ARRAY_SCORES}[self._scores.scores_as] if self._scores else FEATURES,
            carried=plan.copied,
            keys=plan.keys,
            keys_are_unique=False,
            time_column=plan.selection.time_column,
            window=spec.window,
            write_disposition=spec.write_disposition,
            allow_empty=spec.allow_empty,
            min_row_ratio=spec.min_row_ratio,
            source_digest=plan.source_digest,
            source_database=session.source_database,
        )
        enforced = relation.key_is_enforced and bool(relation.primary_key)
        self._target = replace(
            self._target, keys_are_unique=enforced and {*relation.primary_key} <= {*self._target.unique_by}
        )
        computed = self._computed(n_components or 1)
        known = computed if n_components else [column for column in computed if column.kind is not Kind.ARRAY]
        guards.check_destination(session.registry, replace(self._target, computed=known))

    def step(self, model: Model) -> Outputs:
        inputs, carried = self._plan.inputs, [column.name for column in self._plan.copied]
        if self._scores:
            return Scores(model, inputs, carried, self._scores.top_contributors, self._scores.scores_as == "array")
        return Reconstruction(model, inputs, carried)

    def publish(self, model: Model, output: Output, new: NewVersion | None = None) -> dict[str, Any]:
        """Write the rows, with their version if it is new, and return what a result says of them."""
        session, target = self._session, replace(self._target, computed=self._computed(model.n_components))
        if isinstance(target.db, Switching):
            self._switch(target, model, output, new)
        else:
            if not new or new.fit.model.version != model.version:  # a fit has checked its own
                self._plan.check_missing(output.totals)
            publish(session.registry, target, output, model.version, session.run_id)
            if new:
                new.store(session)
                new.settle(session)
        inputs = list(model.layout.columns)
        session.run.lineage = {c.name: [c.name] for c in target.carried} | {c.name: inputs for c in target.computed}
        return {
            "destination_schema": self.name.schema,
            "destination_table": self.name.name,
            "rows_written": output.n_rows,
            "outliers": output.totals.outliers if self._scores else None,
        }

    def _switch(self, target: Target, model: Model, output: Output, new: NewVersion | None) -> None:
        session = self._session
        publication = Publication(session.registry, target, model.version, session.run_id)
        publication.stage(output, self._plan.check_missing)
        if new:  # before any row cites it, and not yet current
            new.store(session)
        publication.announce(session.run, self._plan.source)
        session.commit_so_far(self.name)
        session.run.last_check()
        publication.switch()
        session.rows_are_public = True
        if new:
            new.settle(session)

    def _computed(self, n_components: int) -> Sequence[Column]:
        db, layout, numbers = (self._session.destination, self._plan.inputs.layout, self._plan.selection.numbers)
        if not self._scores:
            rebuilt = [
                db.array_like(name, length, source) if length else Column(name, Kind.FLOAT, 8)
                for (name, length), source in zip(layout.numbers.items(), numbers, strict=True)
            ]
            return [*rebuilt, *(Column(name, Kind.TEXT) for name in layout.levels)]
        scores = [Column(name, Kind.FLOAT, 8) for name in layout.score_names(n_components)]
        if self._scores.scores_as == "array":
            scores = [db.array_like("scores", n_components, next((c for c in numbers if c.kind is Kind.ARRAY), None))]
        return [
            *scores,
            Column("hotelling_t2", Kind.FLOAT, 8),
            Column("spe", Kind.FLOAT, 8),
            Column("is_outlier", Kind.BOOLEAN),
            *(Column(f"top_feature_{i + 1}", Kind.TEXT) for i in range(self._scores.top_contributors)),
        ]
