"""The jobs that apply a stored version to rows."""

import logging
from functools import partial

import numpy as np

from pca_ops.core import drift
from pca_ops.errors import TransientError
from pca_ops.jobs import plan as planning
from pca_ops.jobs.results import ResultsTable
from pca_ops.jobs.session import Session, job
from pca_ops.jobs.version import model_figures
from pca_ops.registry import models
from pca_ops.result import Result
from pca_ops.spec import DriftSpec, ReconstructSpec, TransformSpec
from pca_ops.steps.scores import sum_for_drift

log = logging.getLogger("pca_ops")

MAX_RESTARTS = 10
MAX_NAMED_FEATURES = 10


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


@job(DriftSpec)
def check_drift(session: Session, spec: DriftSpec) -> Result:
    """Compare rows with a stored model, in one pass. Under on_drift="fail", drift raises DriftError."""
    model = models.load(session.registry, spec.model_name, spec.model_version)
    plan = planning.for_model(session, spec, model)
    summary = plan.rows(session).fold(partial(sum_for_drift, model, plan.inputs))
    plan.check_missing(summary.tally)
    found = drift.assess(model.components, summary.sums, spec.max_drift_ratio)
    if not found.judged.any():
        log.warning("Drift can't be judged on fewer than %d scored rows, so none is reported.", drift.MIN_ROWS)
    with session.commit():
        return session.record(
            **plan.figures(summary.tally),
            **model_figures(model),
            drifted=bool(found.drifted.any()),
            t2_ratio=found.t2_ratio,
            spe_ratio=found.spe_ratio,
            top_features=[model.features[j] for j in found.features[:MAX_NAMED_FEATURES]],
            drifted_groups=[model.group_keys[g] for g in np.flatnonzero(found.drifted) if model.layout.group_by],
        )
