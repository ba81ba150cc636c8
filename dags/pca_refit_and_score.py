"""Refit every Monday on the last three months, and score each day's readings with the version of that day."""

from datetime import UTC, datetime, timedelta

from airflow.sdk import DAG

from pca_airflow.operators import PCAFitOperator, PCATransformOperator

shared = {
    "start_date": datetime(2025, 1, 1, tzinfo=UTC),
    "doc_md": __doc__,
    "tags": ["pca"],
    "default_args": {
        "conn_id": "pca_demo",
        "source_table": "synthetic_readings",
        "time_column": "read_at",  # with no bounds given, the schedule sets the window
        "model_name": "pumps",
        # A model that isn't there yet is retried too, so the scores wait up to two days for the first fit.
        "retries": 100,
        "retry_delay": timedelta(seconds=15),
        "retry_exponential_backoff": 2,
        "max_retry_delay": timedelta(minutes=30),
    },
}

with DAG("pca_weekly_refit", schedule="0 0 * * MON", **shared):
    # A refit whose components have turned is stored, and the current version stays.
    PCAFitOperator(task_id="refit", lookback="3 months", n_components=2, min_similarity=0.9)

with DAG("pca_daily_scores", schedule="@daily", **shared):
    PCATransformOperator(task_id="score", destination_table="pump_scores", top_contributors=1)
