"""One model for each machine. Each day's unusual readings name the sensors that make them so."""

from datetime import UTC, datetime

from airflow.sdk import DAG

from pca_airflow.operators import PCAFitOperator, PCATransformOperator

with DAG(
    "pca_sensor_monitoring",
    schedule="@daily",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    default_args={
        "conn_id": "pca_demo",
        "source_table": "synthetic_readings",
        "time_column": "read_at",
        "model_name": "machines",
        "retries": 2,
    },
    doc_md=__doc__,
    tags=["pca"],
):
    # The baseline stops a week short of the day scored, so that a new fault isn't learnt as normal.
    baseline = PCAFitOperator(
        task_id="fit_baseline",
        window_start="{{ macros.ds_add((dag_run.logical_date or dag_run.run_after) | ds, -38) }}",
        window_end="{{ macros.ds_add((dag_run.logical_date or dag_run.run_after) | ds, -8) }}",
        group_by=["machine"],
        n_components=2,
        alpha=0.001,
    )
    baseline >> PCATransformOperator(
        task_id="score",
        # A backfill's baseline doesn't become current, and a later one must not score this day.
        model_version="{{ ti.xcom_pull(task_ids='fit_baseline').model_version }}",
        destination_table="machine_scores",
        top_contributors=2,
    )
