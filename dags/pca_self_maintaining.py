"""Score each day and check it for drift. On drift, fit a candidate, and promote it once a person approves.

Runs may overlap, so an open approval never holds up the next day's scores.
"""

from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG, task

from pca_airflow.approval import PCAApprovalOperator
from pca_airflow.operators import PCADriftCheckOperator, PCAFitOperator, PCAPromoteOperator, PCATransformOperator

CONN_ID, MODEL = "pca_demo", "pump_4"
WEEK, MIN_ROWS = timedelta(days=7), 500


def current_version() -> int | None:
    from pca_airflow.hook import PCAHook
    from pca_ops import list_models

    models = list_models(url=PCAHook(CONN_ID).get_url())
    return next((model["current_version"] for model in models if model["model_name"] == MODEL), None)


with DAG(
    "pca_self_maintaining",
    schedule="@daily",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    default_args={
        "conn_id": CONN_ID,
        "sql": "SELECT * FROM synthetic_readings WHERE machine = :machine",
        "parameters": {"machine": "pump_4"},  # bound as a value, never pasted into the SQL
        "time_column": "read_at",
        "model_name": MODEL,
        "retries": 2,
    },
    doc_md=__doc__,
    tags=["pca"],
):

    @task.short_circuit(ignore_downstream_trigger_rules=False)
    def has_no_model() -> bool:
        return current_version() is None

    @task.short_circuit
    def needs_candidate(check: dict, dag_run=None, ti=None) -> bool:
        """Only for drift that is news: recent, from the current version, and with no question already open."""
        return (
            check["drifted"]
            and dag_run.run_type != "backfill"
            and datetime.fromisoformat(check["window_end"]) > datetime.now(UTC) - WEEK
            and check["model_version"] == current_version()
            and not ti.get_ti_count(ti.dag_id, task_ids=["approve"], states=["awaiting_input", "deferred"])
        )

    @task.short_circuit
    def has_enough_rows(fit: dict) -> bool:
        return fit["rows_fitted"] >= MIN_ROWS

    # It stops a week short of the day scored, so that a new fault isn't learnt as normal.
    first_fit = PCAFitOperator(
        task_id="first_fit",
        window_start="{{ macros.ds_add((dag_run.logical_date or dag_run.run_after) | ds, -68) }}",
        window_end="{{ macros.ds_add((dag_run.logical_date or dag_run.run_after) | ds, -8) }}",
        n_components=2,
    )
    score = PCATransformOperator(
        task_id="score", destination_table="pump_4_scores", top_contributors=1, trigger_rule="none_failed"
    )
    check = PCADriftCheckOperator(task_id="check_drift", on_drift="report")
    candidate = PCAFitOperator(task_id="fit_candidate", lookback=WEEK, promote=False)
    trial = PCADriftCheckOperator(
        task_id="try_candidate",  # does the day look sound to it?
        model_version="{{ ti.xcom_pull(task_ids='fit_candidate').model_version }}",
        on_drift="report",
    )
    approve = PCAApprovalOperator(
        task_id="approve",
        fit_task_id="fit_candidate",
        check_task_ids=["check_drift", "try_candidate"],
        response_timeout=timedelta(days=4),
    )
    # The version that was approved, which the fit's XCom may no longer hold.
    promote = PCAPromoteOperator(
        task_id="promote", model_version="{{ ti.xcom_pull(task_ids='approve').model_version }}"
    )

    has_no_model() >> first_fit >> score >> check
    needs_candidate(check.output) >> candidate
    has_enough_rows(candidate.output) >> trial >> approve >> promote
