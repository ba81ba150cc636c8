"""The jobs that make a new version."""

from functools import partial

from pca_ops.core import limits
from pca_ops.jobs import plan as planning
from pca_ops.jobs.results import ResultsTable
from pca_ops.jobs.session import Session, job
from pca_ops.jobs.version import next_version
from pca_ops.result import Result
from pca_ops.spec import FitSpec, FitTransformSpec
from pca_ops.steps.summary import Summary, summarise
from pca_ops.warehouse.rows import Rows


@job(FitSpec)
def fit(session: Session, spec: FitSpec) -> Result:
    """Fit a model, and store it as a new version."""
    plan = planning.for_fit(session, spec)
    rows = plan.rows(session, reread=spec.limits == "empirical")
    summary = _summarise(plan, rows)
    with session.commit():
        new = next_version(session, spec, plan, summary, rows)
        new.save(session)
        return session.record(**plan.figures(new.tally), **new.figures())


@job(FitTransformSpec)
def fit_transform(session: Session, spec: FitTransformSpec) -> Result:
    """Fit a new version and score the same rows, reading them once. Model and scores commit together."""
    plan = planning.for_fit(session, spec)
    is_exact = isinstance(spec.n_components, int) and not spec.group_by
    table = ResultsTable(session, spec, plan, int(spec.n_components or 0) if is_exact else 0)
    rows = plan.rows(session, reread=True)
    summary = _summarise(plan, rows)
    with session.commit(table.name):
        new = next_version(session, spec, plan, summary, rows)
        output = rows.map(table.step(new.model))
        written = table.publish(new.model, output, new)
        return session.record(**plan.figures(output.totals), **new.figures(), **written)


def _summarise(plan: planning.Plan, rows: Rows) -> Summary:
    limits.preload()
    summary = rows.fold(partial(summarise, plan.inputs))
    plan.check_missing(summary.tally)
    return summary
