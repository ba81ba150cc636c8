"""Refit every Monday on the last 90 days, and score each day's readings with the current version.

Run `pca_weekly_refit` once before `pca_daily_scores`, which needs a model.
"""

from datetime import UTC, datetime

from airflow.sdk import DAG, CronDataIntervalTimetable

from pca_airflow.operators import PCAFitOperator, PCATransformOperator

shared = {
    "start_date": datetime(2025, 1, 1, tzinfo=UTC),
    "doc_md": __doc__,
    "tags": ["pca"],
    "default_args": {
        "conn_id": "pca_demo",
        "source_table": "synthetic_readings",
        "time_column": "read_at",  # with no bounds given, the window is the run's data interval
        "model_name": "pumps",
        "retries": 2,
    },
}

with DAG("pca_weekly_refit", schedule=CronDataIntervalTimetable("0 0 * * MON", timezone="UTC"), **shared):
    PCAFitOperator(task_id="refit", lookback="83 days", n_components=2)  # the week, and 83 days before it

# Not "@daily", whose data interval is empty.
with DAG("pca_daily_scores", schedule=CronDataIntervalTimetable("0 0 * * *", timezone="UTC"), **shared):
    PCATransformOperator(task_id="score", destination_table="pump_scores")
