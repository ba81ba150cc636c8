"""An operator's arguments: derived from its job's spec, and completed from the DAG run."""

from __future__ import annotations

from dataclasses import fields
from datetime import datetime
from inspect import Parameter
from typing import TYPE_CHECKING, Any, NamedTuple

from pca_ops.errors import ArgumentError
from pca_ops.spec import FitSpec, values
from pca_ops.spec.arguments import Reading, Spec

if TYPE_CHECKING:
    from airflow.sdk import Context

CONNECTIONS = {
    "conn_id": "The Airflow connection of the source database.",
    "destination_conn_id": "Holds the scores and the registry. Default: the source.",
    "registry_conn_id": "Holds the registry where the destination is Spark.",
    "hook_params": "Passed to the hook of conn_id, such as {'database': 'sales'}.",
}
_URLS = ("url", "destination_url", "registry_url")


class Argument(NamedTuple):
    default: Any  # Parameter.empty where it is required
    help: str


def of(spec_class: type[Spec]) -> dict[str, Argument]:
    found = {name: Argument(None, about) for name, about in CONNECTIONS.items()}
    if issubclass(spec_class, Reading):
        found["conn_id"] = Argument(Parameter.empty, CONNECTIONS["conn_id"])
    for field in fields(spec_class):
        if field.name not in _URLS:
            default = Parameter.empty if field.metadata["required"] else field.default
            found[field.name] = Argument(default, field.metadata["help"])
    return found


def with_window(given: dict[str, Any], spec_class: type[Spec], context: Context) -> dict[str, Any]:
    """Where `time_column` comes with no bounds, the run's data interval is the window."""
    present = {name for name, value in given.items() if not values.is_blank(value)}
    if "time_column" not in present or present & {"window_start", "window_end"}:
        return given
    start: datetime | None = context.get("data_interval_start")
    end: datetime | None = context.get("data_interval_end")
    if start is None or end is None or start == end:
        # "The last 90 days" needs only an end. Any other job would leave the rows between two runs unread.
        if spec_class is not FitSpec or "lookback" not in present:
            raise ArgumentError(_no_interval(end))
        start = end = end or context["dag_run"].run_after
    return given | {"window_start": start, "window_end": end}


def _no_interval(instant: datetime | None) -> str:
    schedule = "schedule=CronDataIntervalTimetable('0 0 * * *', timezone='UTC'), from airflow.sdk"
    if instant:
        cause = f"this run's data interval is empty: it starts and ends at {instant}, as under @daily or a timedelta"
        fix = f"Give the DAG {schedule}"
    else:
        cause = "this run has no data interval, as when an asset or the API starts it without a logical date"
        fix = f"Trigger it with a logical date under {schedule}"
    return (
        f"time_column needs a window, but {cause}. "
        f"{fix}; or give window_start and window_end; or leave out time_column to read every row."
    )
