"""The jobs that make a new version."""

from pca_ops.jobs import plan as planning
from pca_ops.jobs.modelling import read_for_fit
from pca_ops.jobs.results import ResultsTable
from pca_ops.jobs.session import Session, job
from pca_ops.jobs.version import next_version
from pca_ops.result import Result
from pca_ops.spec import FitSpec, FitTransformSpec


@job(FitSpec)
def fit(session: Session, spec: FitSpec) -> Result:
    """Fit a model, and store it as a new version."""
    plan = planning.for_fit(session, spec)
    read = read_for_fit(session, spec, plan, reread=False)
    with session.commit():
        new = next_version(session, spec, read)
        new.store(session)
        new.settle(session)
        return session.record(**plan.figures(new.fit.tally), **new.figures())


@job(FitTransformSpec)
def fit_transform(session: Session, spec: FitTransformSpec) -> Result:
    """Fit a new version and score the same rows, reading them once. Model and scores commit together."""
    plan = planning.for_fit(session, spec)
    is_exact = isinstance(spec.n_components, int) and not spec.group_by
    table = ResultsTable(session, spec, plan, int(spec.n_components or 0) if is_exact else 0)
    read = read_for_fit(session, spec, plan, reread=True)
    with session.commit(table.name):
        new = next_version(session, spec, read)
        output = read.rows.map(table.step(new.fit.for_own_rows))
        written = table.publish(new.fit.model, output, new)
        return session.record(**plan.figures(output.totals), **new.figures(), **written)
