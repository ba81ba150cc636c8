"""The job that finds what a task committed."""

import json
from datetime import datetime
from typing import NamedTuple

from pca_ops.jobs.session import Session, job
from pca_ops.spec.jobs import ListSpec
from pca_ops.spec.result import Result


class Committed(NamedTuple):
    finished_at: datetime
    result: Result


@job(ListSpec, writes=False)
def last_committed(session: Session, spec: ListSpec) -> Committed | None:
    """The latest job that the registry records for the task instance that `run` names."""
    run = session.run
    run.progress("Reading", 0, None)  # tells a caller with a deadline that the database has answered
    task = {name: getattr(run, name) for name in ("dag_id", "task_id", "dag_run_id", "map_index")}
    rows = session.registry.select("pca_runs", ["finished_at", "region", "result"], **task)
    own = [row for row in rows if row["region"] in (run.region, None)]  # format 1 recorded no region
    last = max(own, key=lambda row: row["finished_at"], default=None)
    return Committed(last["finished_at"], Result(**json.loads(last["result"]))) if last else None
