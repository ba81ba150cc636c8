"""The jobs that apply a stored version to rows."""

import logging

from pca_ops.errors import TransientError
from pca_ops.jobs import plan as planning
from pca_ops.jobs.modelling import model_figures
from pca_ops.jobs.results import ResultsTable
from pca_ops.jobs.session import Session, job
from pca_ops.registry import models
from pca_ops.result import Result
from pca_ops.spec import ReconstructSpec, TransformSpec

log = logging.getLogger("pca_ops")

MAX_RESTARTS = 10


@job(TransformSpec)
def transform(session: Session, spec: TransformSpec) -> Result:
    """Score rows with a stored model."""
    return _write_results(session, spec)


@job(ReconstructSpec)
def reconstruct(session: Session, spec: ReconstructSpec) -> Result:
    """Rebuild the features from the kept components, under their own names and in their own units."""
    return _write_results(session, spec)


def _write_results(session: Session, spec: TransformSpec | ReconstructSpec) -> Result:
    for _ in range(MAX_RESTARTS):
        model = models.load(session.registry, spec.model_name, spec.model_version)
        plan = planning.for_model(session, spec, model)
        table = ResultsTable(session, spec, plan, model.n_components)
        rows = plan.rows(session)
        output = rows.map(table.step(model))
        with session.commit(table.name):
            # Otherwise these rows could overwrite the newer ones of a job that committed while we read.
            if models.require_version(session.registry, spec.model_name, spec.model_version) == model.version:
                written = table.publish(model, output)
                return session.record(**plan.figures(output.totals), **model_figures(model), **written)
        rows.close()
        log.info("Another version became current while the rows were read. Starting again with it.")
    raise TransientError(
        f"The current version of {spec.model_name!r} keeps changing. Try again, or give model_version."
    )
