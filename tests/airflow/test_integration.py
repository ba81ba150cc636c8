"""What the rest of Airflow sees: assets, lineage, the provider and the plugin."""

import json
import shutil

import pytest

from demo import CHECKOUT
from tests.airflow.runners import connection_to
from tests.support import oracle

pytestmark = pytest.mark.slow


def names(datasets):
    return [(dataset["namespace"], dataset["name"]) for dataset in datasets]


def test_a_job_announces_its_table_with_column_lineage(scheduler, pg, duck):
    pg.put("source", oracle.table(n_features=3).assign(label="a"))
    mart = scheduler.add(connection_to(duck))
    outcome = scheduler.run("traced", scheduler.conf(pg, destination_conn_id=mart, keep_columns="label"))
    result = outcome.result()
    assert "Features, chosen automatically" in outcome.log

    (event,) = scheduler.asset_events(outcome.run_id)
    assert event["uri"] == f"x-pca://{mart}/scores"
    assert {"model_version", "rows_written", "outliers"} <= event["extra"].keys()
    assert event["extra"].items() <= result.items()

    lineage = scheduler.lineage(outcome.run_id)
    source = (f"postgres://127.0.0.1:{pg.parts.port}", f"{pg.parts.database}.public.source")
    assert names(lineage["inputs"]) == [source]
    assert names(lineage["outputs"]) == [(f"duckdb://{duck.parts.database}", "main.scores")]
    (output,) = lineage["outputs"]
    behind = {name: field["inputFields"] for name, field in output["facets"]["columnLineage"]["fields"].items()}
    assert [field["field"] for field in behind["pc_1"]] == ["x0", "x1", "x2"]
    assert [field["field"] for field in behind["label"]] == ["label"]
    assert names(behind["id"]) == [source]
    assert output["outputFacets"]["outputStatistics"]["rowCount"] == 200


def test_a_query_gives_its_tables_and_the_users_own_outlet_gets_the_counts(scheduler, source):
    outcome = scheduler.run("sql_file", scheduler.conf(source, source_table=None, parameters={"least": 0}, below=50))
    assert outcome.result()["rows_written"] == 50
    counts = {event["name"]: event["extra"]["rows_written"] for event in scheduler.asset_events(outcome.run_id)}
    assert (counts.pop("own_name"), *counts.values()) == (50, 50)
    assert names(scheduler.lineage(outcome.run_id)["inputs"]) == [(f"duckdb://{source.parts.database}", "main.source")]


def test_the_checkout_works_as_airflow_home(new_airflow, tmp_path):
    shutil.copytree(CHECKOUT / "plugins", tmp_path / "plugins", ignore=shutil.ignore_patterns("__pycache__"))
    airflow = new_airflow(tmp_path, env={"AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"})
    del airflow.env["AIRFLOW__CORE__DAGS_FOLDER"]

    def listed(*command):
        done = airflow.cli(*command, "--output", "json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)  # which an error logged while loading would break

    (plugin,) = [plugin for plugin in listed("plugins") if plugin["name"] == "pca_ops"]
    assert "$PLUGINS_FOLDER" not in plugin["source"]
    assert "pca-ops" in [provider["package_name"] for provider in listed("providers", "list")]
    assert "pca_on_demand" in [dag["dag_id"] for dag in listed("dags", "list", "--local")]
