"""The recipe of docs/install.md, as it is written there, on a real Airflow 2.11."""

import json
import re
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import oracle
from tests.support.installing import environment, run, succeed

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parent
MARK = "Zq81xK"  # in every spelling of the password
PASSWORD = f"p@ss w:rd/%41+?#{MARK}"


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    """Runs the recipe's DAG on a connection. Gives the process, its XComs, and all that Airflow and `ps` saw."""
    home = tmp_path_factory.mktemp("airflow_2")
    programs = environment(tmp_path_factory.mktemp("venv"), "apache-airflow", TESTS / "constraints-airflow-2.txt")
    (recipe,) = re.findall(r"```python\n(.*?)```", (TESTS.parent / "docs" / "install.md").read_text(), re.DOTALL)
    (home / "dags").mkdir()
    (home / "dags" / "roasts.py").write_text(recipe.replace("/opt/pca-ops/bin", str(home)))
    real = Path(sys.executable).with_name("pca-ops")
    (home / "pca-ops").write_text(f'#!/bin/sh\necho "$@" >>"{home}/command_lines"\nexec "{real}" "$@"\n')
    (home / "pca-ops").chmod(0o700)
    settings = {"AIRFLOW_HOME": str(home), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
    succeed(programs / "airflow", "db", "migrate", cwd=home, **settings)

    def run_dag(connection):
        given = settings | {"AIRFLOW_CONN_WAREHOUSE": json.dumps(connection)}
        done = run(programs / "airflow", "dags", "test", "roasts", cwd=home, **given)
        with closing(sqlite3.connect(home / "airflow.db")) as metadata:
            xcoms = [json.loads(value) for (value,) in metadata.execute("SELECT value FROM xcom")]
        stored = "".join(file.read_text("latin-1") for file in home.rglob("*") if file.is_file())
        return done, xcoms, done.stdout + done.stderr + stored

    return run_dag


def test_the_recipe_scores_a_table_and_shows_no_password(airflow, pg):
    table, login = oracle.table(), pg.parts.database
    pg.put("roasts", table)
    pg.execute(f"CREATE ROLE {login} SUPERUSER LOGIN PASSWORD '{PASSWORD}'")
    place = {"host": pg.parts.host, "port": pg.parts.port, "schema": pg.parts.database}
    connection = {"conn_type": "postgres", **place, "login": login, "password": PASSWORD}

    for wrong, cause in [
        ({"password": f"not {PASSWORD}"}, "password authentication failed"),
        ({"extra": {"sslmode": "require", "connect_timeout": 30}}, "server does not support SSL"),
    ]:
        done, _, seen = airflow(connection | wrong)
        assert done.returncode and cause in done.stdout, done.stdout + done.stderr
        assert MARK not in seen

    done, (result,), seen = airflow(connection)
    assert (done.returncode, result["rows_written"]) == (0, 200)
    matrix = oracle.features(table)
    oracle.Oracle(matrix, result["n_components"]).check(pg.frame("SELECT * FROM scores ORDER BY id"), matrix)
    assert "--model-name=roasts --destination-table=scores --json" in seen
    assert MARK not in seen
