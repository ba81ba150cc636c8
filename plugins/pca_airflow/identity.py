"""A task instance as the registry knows it. The operators record this, and the report tab looks it up."""

from __future__ import annotations

import hashlib
import logging
from functools import partial
from typing import TYPE_CHECKING, Any

from pca_ops.spec.run import Run

if TYPE_CHECKING:
    from airflow.sdk import Context

log = logging.getLogger("pca_ops")


def region_of(ti: Any) -> str | None:
    """What tells apart the iterations of a loop, which share their map index. Regions came with Airflow 3.4."""
    region = getattr(ti, "region_id", None)
    return f"{region}/{ti.region_index}" if region and region.int else None


def run_of(context: Context) -> Run:
    ti = context["ti"]
    map_index, region = -1 if ti.map_index is None else ti.map_index, region_of(ti)
    # Clearing a task raises max_tries, and a run made again under its old id has a new start.
    # So only automatic retries share a key, and only they reuse a commit.
    work = (ti.dag_id, ti.task_id, ti.run_id, map_index, region, ti.max_tries, str(context["dag_run"].start_date))
    run = Run(
        dag_id=ti.dag_id,
        task_id=ti.task_id,
        dag_run_id=ti.run_id,
        map_index=map_index,
        region=region,
        retry_key=hashlib.sha256(repr(work).encode()).hexdigest(),
        is_retry=ti.try_number > 1,
    )
    if _is_running(ti, run):  # Airflow answers for a loop's last iteration only, which this one may not be
        run.before_commit = partial(_cancel_if_stopped, ti, run)
    return run


def _cancel_if_stopped(ti: Any, run: Run) -> None:
    """A task that is marked failed, or cleared, would otherwise hear of it only at its next heartbeat."""
    if _is_running(ti, run) is False:
        log.warning("Airflow no longer has this task as running.")
        run.cancel()


def _is_running(ti: Any, run: Run) -> bool | None:
    this = {"task_ids": [run.task_id], "run_ids": [run.dag_run_id], "map_index": run.map_index}
    try:
        return bool(ti.get_ti_count(run.dag_id, **this, states=["running"]))
    except Exception as error:  # finished work isn't thrown away because Airflow's API is down
        log.warning("Airflow could not say whether this task still runs (%s).", type(error).__name__)
        return None
