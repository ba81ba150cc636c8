"""One model for each machine. Each day's unusual readings name the sensors that make them so."""

from datetime import UTC, datetime

from airflow.sdk import DAG, CronDataIntervalTimetable

from pca_airflow.operators import PCAFitOperator, PCATransformOperator

with DAG(
    "pca_sensor_monitoring",
    schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"),
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    default_args={
        "conn_id": "pca_demo",
        "source_table": "synthetic_readings",
        "time_column": "read_at",
        "model_name": "machines",
    },
    doc_md=__doc__,
    tags=["pca"],
):
    # The baseline stops a week short of the day scored, so that a new fault isn't learnt as normal.
    baseline = PCAFitOperator(
        task_id="fit_baseline",
        window_start="{{ macros.ds_add(data_interval_start | ds, -37) }}",
        window_end="{{ macros.ds_add(data_interval_start | ds, -7) }}",
        group_by=["machine"],
        n_components=2,
        alpha=0.001,
    )
    baseline >> PCATransformOperator(
        task_id="score",
        model_version="{{ ti.xcom_pull(task_ids='fit_baseline').model_version }}",
        destination_table="machine_scores",
        top_contributors=2,
    )
