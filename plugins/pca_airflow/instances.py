"""What Airflow's own database holds of a task instance. Only the API server may import this."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa
from airflow.models import DagRun, TaskInstance
from airflow.models.renderedtifields import RenderedTaskInstanceFields
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session

from pca_airflow import OUR_FIELD
from pca_airflow.identity import region_of
from pca_airflow.outcome import ERROR_KEY
from pca_ops.spec.errors import UserError

NEWEST_RUNS = 30  # to search for rendered arguments, and as many as Airflow keeps by default


@dataclass(frozen=True)
class Instance:
    identity: dict[str, Any]  # as the registry records it
    state: str | None
    started_at: datetime | None
    arguments: dict[str, Any] | None  # as rendered on the worker; no user can edit them
    error: str | None  # from an XCom, so only ever shown as text


def find(dag_id: str, run_id: str, task_id: str, map_index: int, region: str | None) -> Instance | None:
    same_task = sa.select(TaskInstance).filter_by(dag_id=dag_id, task_id=task_id)
    same_task = same_task.where(_shown_map_index() == map_index)
    with create_session() as session:
        found = list(session.scalars(same_task.where(TaskInstance.run_id == run_id)))
        if len(found) > 1 and not region:
            raise UserError("This task ran in several iterations of a loop. Choose one of them first.")
        ti = next((ti for ti in found if not region or region_of(ti) in (region, None)), None)
        if not ti:
            return None
        identity = {"dag_id": dag_id, "task_id": task_id, "dag_run_id": run_id, "map_index": map_index}
        return Instance(
            identity | {"region": region_of(ti)},
            ti.state,
            ti.start_date,
            _arguments(ti, same_task, session),
            _error(ti, session) if ti.state == "failed" else None,
        )


def _shown_map_index() -> Any:
    """Since Airflow 3.4, the stored index of a task in a loop is its iteration, though its map index is -1."""
    if not hasattr(TaskInstance, "region_id"):
        return TaskInstance.map_index
    from airflow.models.task_coordinates import public_map_index_expression

    return public_map_index_expression(TaskInstance)


def _arguments(ti: TaskInstance, same_task: sa.Select, session: Any) -> dict[str, Any] | None:
    """Airflow drops the rendered fields of older runs. A newer run of the same task then names the registry."""
    newest = same_task.join(TaskInstance.dag_run).order_by(DagRun.run_after.desc()).limit(NEWEST_RUNS)
    for each in [ti, *session.scalars(newest)]:
        if rendered := RenderedTaskInstanceFields.get_templated_fields(each, session=session):
            return rendered if OUR_FIELD in rendered else None
    return None


def _error(ti: TaskInstance, session: Any) -> str | None:
    place: dict[str, Any] = {"dag_ids": ti.dag_id, "task_ids": ti.task_id, "map_indexes": ti.map_index}
    if region_of(ti):
        place["region_id"] = ti.region_id
    entry = session.scalars(XComModel.get_many(run_id=ti.run_id, key=ERROR_KEY, **place).limit(1)).first()
    value = entry and entry.value
    if isinstance(value, str) and value.startswith('{"message"'):
        value = json.loads(value)
    return str(value.get("message")) if isinstance(value, dict) else None  # else it lies in an XCom backend
