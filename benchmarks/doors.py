"""A job as a program: python -m benchmarks.doors python|operator JOB ARGUMENTS_AS_JSON."""

import json
import os
import sys
import time

OPERATORS = {
    "fit": "PCAFitOperator",
    "transform": "PCATransformOperator",
    "fit_transform": "PCAFitTransformOperator",
    "check_drift": "PCADriftCheckOperator",
    "reconstruct": "PCAReconstructOperator",
}


def through_python(job, arguments):
    import pca_ops

    return getattr(pca_ops, job)(**arguments).as_dict()


def through_operator(job, arguments):
    """Only the task's own time counts: a worker has imported Airflow before any task starts."""
    from collections import defaultdict
    from unittest.mock import MagicMock

    kind, _, place = arguments.pop("url").partition("://")
    files = {"conn_type": kind, "host": place[1:]}
    os.environ["AIRFLOW_CONN_BENCH"] = json.dumps(files) if kind in ("duckdb", "sqlite") else f"postgres://{place}"
    from airflow.sdk import BaseHook

    from pca_airflow import operators

    BaseHook.get_connection("bench")
    operator = getattr(operators, OPERATORS[job])(task_id="bench", conn_id="bench", **arguments)
    task = MagicMock(dag_id="bench", task_id="bench", run_id="bench", map_index=-1, try_number=1, max_tries=0)
    started = time.perf_counter()
    result = operator.execute({"ti": task, "dag_run": task, "outlet_events": defaultdict(MagicMock)})
    return result | {"own_seconds": time.perf_counter() - started}


if __name__ == "__main__":
    door, name, given = sys.argv[1:]
    print(json.dumps({"python": through_python, "operator": through_operator}[door](name, json.loads(given))))
