"""The job that checks rows for drift."""

import logging
from functools import partial

import numpy as np

from pca_ops.core import drift
from pca_ops.jobs import plan as planning
from pca_ops.jobs.choosing import choose
from pca_ops.jobs.session import Session, job
from pca_ops.result import Result
from pca_ops.spec import DriftSpec
from pca_ops.steps.scores import sum_for_drift

log = logging.getLogger("pca_ops")

MAX_NAMED_FEATURES = 10


@job(DriftSpec)
def check_drift(session: Session, spec: DriftSpec) -> Result:
    """Compare rows with a stored model, in one pass. Under on_drift="fail", drift raises DriftError."""
    choice = choose(session, spec)
    model = choice.model
    plan = planning.for_model(session, spec, model)
    summary = plan.rows(session).fold(partial(sum_for_drift, model, plan.inputs))
    plan.check_missing(summary.tally)
    found = drift.assess(model.components, summary.sums, spec.max_drift_ratio)
    if not found.judged.any():
        log.warning("Drift can't be judged on fewer than %d scored rows, so none is reported.", drift.MIN_ROWS)
    with session.commit():
        return session.record(
            **plan.figures(summary.tally),
            **choice.figures(),
            drifted=bool(found.drifted.any()),
            t2_ratio=found.t2_ratio,
            spe_ratio=found.spe_ratio,
            top_features=[model.features[j] for j in found.features[:MAX_NAMED_FEATURES]],
            drifted_groups=[model.group_keys[g] for g in np.flatnonzero(found.drifted) if model.layout.group_by],
        )
