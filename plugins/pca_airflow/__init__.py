"""PCA as a step of an Airflow DAG. Start with `pca_airflow.operators`."""

from importlib.util import find_spec
from typing import Any

if find_spec("airflow") is None:
    raise ModuleNotFoundError("pca_airflow needs Airflow. Install it: pip install 'pca-ops[airflow]'", name="airflow")

TAB = "pca-report"  # the report's place in the address of a task instance
OUR_FIELD = "registry_conn_id"  # the template field by which our operators are known, and their subclasses too


def get_provider_info() -> dict[str, Any]:
    """What Airflow's provider manager reads. It has no connection type: the operators use those already there."""
    return {
        "package-name": "pca-ops",
        "name": "PCA",
        "description": "Principal component analysis on warehouse tables.",
        "operators": [{"integration-name": "PCA", "python-modules": ["pca_airflow.operators"]}],
        "hooks": [{"integration-name": "PCA", "python-modules": ["pca_airflow.hook"]}],
    }
