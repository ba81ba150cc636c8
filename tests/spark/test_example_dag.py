"""dags/pca_spark.py, run by Airflow."""

from demo import CONN_ID
from tests.airflow.conftest import migrated, new_airflow  # noqa: F401
from tests.airflow.runners import DagTest, connection_to
from tests.support import oracle


def test_the_example_scores_a_spark_table(cluster, new_airflow, tmp_path):  # noqa: F811
    rows = oracle.table()
    cluster.put("default.readings", rows, files=1)
    airflow = new_airflow(tmp_path / "airflow")
    runner, (host, _, port) = DagTest(airflow), cluster.url.rpartition(":")
    with runner.process:
        runner.add({"conn_type": "spark_connect", "host": host, "port": int(port)}, "pca_spark")
        runner.add(connection_to(cluster.registry), CONN_ID)
        result = runner.run("pca_spark").result("score")
    matrix = oracle.features(rows)
    oracle.Oracle(matrix, result["n_components"]).check(cluster.scores("default.reading_scores"), matrix)
    assert cluster.current() == result["model_version"] == 1
