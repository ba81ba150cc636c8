"""The Airflow plugin that adds a report tab to the PCA tasks."""

from airflow.plugins_manager import AirflowPlugin


class PCAPlugin(AirflowPlugin):
    name = "pca_ops"
