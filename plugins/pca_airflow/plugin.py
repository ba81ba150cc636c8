"""The Airflow plugin that adds a report tab to the PCA tasks."""

from typing import Any
from urllib.parse import urlsplit

from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin

from pca_airflow import OUR_FIELD, TAB

PREFIX = "/pca-ops"
ROOT = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")


class LazyApp:
    """Every task process loads the plugin, and only the API server needs the route and its imports."""

    async def __call__(self, *request: Any) -> None:
        from pca_airflow.tab import app

        await app(*request)


class PCAPlugin(AirflowPlugin):
    name = "pca_ops"
    fastapi_apps: Any = [{"name": "PCA report", "app": LazyApp(), "url_prefix": PREFIX}]  # noqa: RUF012
    external_views: Any = [  # noqa: RUF012
        {
            "name": "PCA report",
            "destination": "task_instance",
            "url_route": TAB,
            "href": ROOT + PREFIX + "/report/{DAG_ID}?run_id={RUN_ID}&task_id={TASK_ID}&map_index={MAP_INDEX}",
            "applies_to": {"task.template_fields": [OUR_FIELD]},
        }
    ]
