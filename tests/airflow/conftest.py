import json
import shutil
from pathlib import Path

import pytest

from demo import CHECKOUT, CONN_ID, warehouse
from demo.local_airflow import LocalAirflow
from tests.airflow.runners import DagTest, Scheduler
from tests.support import oracle
from tests.support.databases import Database


@pytest.fixture(scope="package")
def new_airflow(tmp_path_factory):
    """Makes an Airflow with the example DAGs and the tests' own. The metadata database is migrated once."""
    dags = tmp_path_factory.mktemp("dags")
    for folder in (CHECKOUT / "dags", Path(__file__).parent / "dags"):
        shutil.copytree(folder, dags, dirs_exist_ok=True)
    migrated = LocalAirflow(tmp_path_factory.mktemp("migrated"))
    migrated.set_up()

    def make(home, **options):
        shutil.copytree(migrated.home, home, dirs_exist_ok=True, ignore=shutil.ignore_patterns("airflow.cfg", "logs"))
        return LocalAirflow(home, **{"dags": dags} | options)

    return make


@pytest.fixture(scope="package")
def dag_test(new_airflow, tmp_path_factory):
    runner = DagTest(new_airflow(tmp_path_factory.mktemp("dag_test")))
    with runner.process:
        yield runner


@pytest.fixture(scope="package")
def scheduler(new_airflow, tmp_path_factory):
    home = tmp_path_factory.mktemp("scheduler")
    settings = {
        "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "1",
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
        "AIRFLOW__OPENLINEAGE__TRANSPORT": json.dumps(
            {"type": "file", "log_file_path": str(home / "lineage.jsonl"), "append": False}
        ),
        "AIRFLOW__OPENLINEAGE__EXECUTION_TIMEOUT": "120",
    }
    with new_airflow(home, env=settings).running() as airflow:
        yield Scheduler(airflow)


@pytest.fixture(params=["dag_test", "scheduler"])
def runner(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def source(duck):
    """A DuckDB database with the table `source`."""
    duck.put("source", oracle.table())
    return duck


@pytest.fixture(scope="package")
def demo_warehouse(tmp_path_factory):
    """Makes the demo warehouse, as a runner's connection for the example DAGs."""

    def make(runner, today=None):
        path = tmp_path_factory.mktemp("demo") / "warehouse.duckdb"
        runner.add(warehouse.create(path, today), CONN_ID)
        return Database("duckdb", f"duckdb:///{path}")

    return make
