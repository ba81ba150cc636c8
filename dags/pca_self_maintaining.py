"""Score each day and check it for drift. On drift, fit a candidate, and promote it once a person approves."""

from datetime import UTC, datetime

from airflow.providers.standard.operators.hitl import ApprovalOperator
from airflow.sdk import DAG, CronDataIntervalTimetable, task

from pca_airflow.operators import PCADriftCheckOperator, PCAFitOperator, PCAPromoteOperator, PCATransformOperator

CONN_ID, MODEL = "pca_demo", "pump_4"

with DAG(
    "pca_self_maintaining",
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    max_active_runs=1,  # one candidate at a time
    default_args={
        "conn_id": CONN_ID,
        "sql": "SELECT * FROM synthetic_readings WHERE machine = :machine",
        "parameters": {"machine": "pump_4"},  # bound as a value, never pasted into the SQL
        "time_column": "read_at",
        "model_name": MODEL,
    },
    doc_md=__doc__,
    tags=["pca"],
):

    @task.short_circuit(ignore_downstream_trigger_rules=False)
    def has_no_model() -> bool:
        from pca_airflow.hook import PCAHook
        from pca_ops import list_models

        return all(model["model_name"] != MODEL for model in list_models(url=PCAHook(CONN_ID).get_url()))

    @task.short_circuit
    def has_drifted(check: dict) -> bool:
        return check["drifted"]

    first_fit = PCAFitOperator(
        task_id="first_fit",
        window_start="{{ macros.ds_add(data_interval_start | ds, -60) }}",
        window_end="{{ data_interval_start }}",
        n_components=2,
    )
    score = PCATransformOperator(task_id="score", destination_table="pump_4_scores", trigger_rule="none_failed")
    check = PCADriftCheckOperator(task_id="check_drift", on_drift="report")
    candidate = PCAFitOperator(task_id="fit_candidate", promote=False)
    approve = ApprovalOperator(
        task_id="approve",
        subject="Promote version {{ ti.xcom_pull(task_ids='fit_candidate').model_version }}?",
        body="Drift is led by {{ ti.xcom_pull(task_ids='check_drift').top_features[:3] | join(', ') }}. "
        "The report tab of fit_candidate shows the new version.",
    )
    promote = PCAPromoteOperator(
        task_id="promote", model_version="{{ ti.xcom_pull(task_ids='fit_candidate').model_version }}"
    )

    has_no_model() >> first_fit >> score >> check
    has_drifted(check.output) >> candidate >> approve >> promote
