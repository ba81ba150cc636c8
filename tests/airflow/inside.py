"""Functions that run in a process of their own, because importing Airflow takes over logging."""

import json
import os
import sys
import warnings
from functools import cache
from unittest import mock


def start(env, log):
    os.environ.clear()
    os.environ.update(env)
    output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)


def connect(conn_id, connection):
    os.environ[f"AIRFLOW_CONN_{conn_id.upper()}"] = (
        connection if isinstance(connection, str) else json.dumps(connection)
    )


@cache
def _bag():
    from airflow.dag_processing.dagbag import DagBag

    return DagBag(os.environ["AIRFLOW__CORE__DAGS_FOLDER"])


def parsed():
    return sorted(_bag().dag_ids), _bag().import_errors


def dag_test(dag_id, conf, logical_date):
    run = _bag().dags[dag_id].test(run_conf=conf, logical_date=logical_date)
    tasks = {}
    for ti in run.get_task_instances():
        keys = ("return_value", "pca_report")
        xcom = {key: ti.xcom_pull(ti.task_id, key=key, map_indexes=ti.map_index) for key in keys}
        tasks[ti.task_id, ti.map_index] = (str(ti.state), ti.try_number, xcom)
    sys.stdout.flush()
    return str(run.state), run.run_id, tasks


def url_of(conn_id, hook_params=None):
    from pca_airflow.hook import PCAHook

    return PCAHook(conn_id, hook_params).get_url()


def url_with_iam_token(conn_id, token):
    """The cloud's token service is replaced, and nothing else."""
    from airflow.providers.postgres.hooks.postgres import PostgresHook

    with mock.patch.object(PostgresHook, "get_iam_token", return_value=("iam_user", token, 5433)):
        return url_of(conn_id)


def url_through_hook(conn_id, url, has_sqlalchemy_url):
    """As if a provider had registered a DbApiHook for the connection's type."""
    from airflow.providers.common.sql.hooks.sql import DbApiHook
    from airflow.sdk import Connection

    members = {"sqlalchemy_url": url} if has_sqlalchemy_url else {"get_uri": lambda self: url}
    hook = type("OtherHook", (DbApiHook,), members | {"conn_name_attr": "other_conn_id"})(conn_id)
    with mock.patch.object(Connection, "get_hook", return_value=hook):
        return url_of(conn_id)


def redacted(text):
    from airflow.providers.common.compat.sdk import redact

    return redact(text)


def signature(operator):
    import inspect

    from pca_airflow import operators

    cls = getattr(operators, operator)
    parameters = inspect.signature(cls.__init__).parameters
    return {name: p.default for name, p in parameters.items() if name not in ("self", "kwargs")}, cls.template_fields


def outlets(operator, subclassed=False, **arguments):
    """Build a task, and name its outlets."""
    from airflow.sdk import DAG

    from pca_airflow import operators

    cls = getattr(operators, operator)
    if subclassed:

        class Ours(cls):
            def __init__(self, *, team="data", **kwargs):
                super().__init__(model_name=team, **kwargs)

        cls = Ours
    with warnings.catch_warnings(action="error"), DAG("built"):
        return [outlet.name for outlet in cls(task_id="job", **arguments).outlets]
