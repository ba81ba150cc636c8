"""Connecting to a cluster, and living with it: its secrets, its bare executors and their deaths."""

import pickle
import re
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import pca_ops
from pca_ops import engines
from pca_ops.engines.spark.rows import MERGERS
from pca_ops.execution import executor
from pca_ops.fitting.passes import SAMPLE_ROWS
from pca_ops.spec.errors import ArgumentError, Cancelled, TransientError, UserError
from tests.support import oracle, spark
from tests.support.servers import free_port, wait_until


def test_every_port_is_on_loopback(spark_server):
    ports = [c for p in spark.processes(spark_server[1]) if "java" in p.name() for c in p.net_connections()]
    assert {port.laddr.ip.removeprefix("::ffff:") for port in ports if port.status == "LISTEN"} == {"127.0.0.1"}


def test_executors_have_none_of_our_dependencies_but_numpy_and_arrow(client):
    def importable(_):
        from importlib.util import find_spec

        import pyarrow as pa

        names = ["numpy", "pyarrow", "pca_ops", "airflow", "sqlalchemy", "scipy", "duckdb", "pandas"]
        yield pa.record_batch({"name": [name for name in names if find_spec(name)]})

    found = client.range(1, numPartitions=1).mapInArrow(importable, "name string").collect()
    assert [row.name for row in found] == ["numpy", "pyarrow"]


def test_few_results_reach_the_worker_however_many_partitions(cluster, monkeypatch):
    received, results = [], executor.results

    def counted(pieces):
        received.extend(pieces)
        return results(received)

    monkeypatch.setattr(executor, "results", counted)
    result = cluster.run("fit", sql="SELECT sin(id) AS a, cos(id) AS b FROM range(0, 400000, 1, 12)")
    assert result.rows_read == 400_000
    most_of_a_sample = 1.5 * SAMPLE_ROWS * 32  # bytes of a row: its hash, its place and two numbers
    assert (
        len(received) <= MERGERS and sum(len(piece.bytes) for piece in received) < MERGERS * most_of_a_sample + 20_000
    )


def test_an_answer_from_the_cluster_can_call_nothing():
    with pytest.raises(UserError, match=r"builtins\.print"):
        next(executor.results([(0, 0, pickle.dumps(print))]))


def test_options_reach_no_log_error_or_registry_row(cluster, caplog):
    caplog.set_level("DEBUG", "pca_ops")
    cluster.url += "/;user_id=hunter2;x-key=hunter3=="
    cluster.put("source", oracle.table(), files=1)
    cluster.run("fit_transform")
    with pytest.raises(UserError, match="nowhere") as faulty:
        cluster.run("fit", sql="SELECT * FROM nowhere WHERE a = :a", parameters={"a": "hunter" + "4"})
    with pytest.raises(TransientError, match=r"Spark at sc://127\.0\.0\.1:\d+ reported") as closed:
        cluster.run("fit", url=f"sc://127.0.0.1:{free_port()}/;use_ssl=true;token=hunter{5}")
    shown = [caplog.text, cluster.registry.snapshot(), *map(traceback.format_exception, [faulty.value, closed.value])]
    assert not re.search(r"hunter\d", repr(shown))


@pytest.mark.parametrize(
    "url", ["sc://", "sc://host;token=hunter2", "sc://host/;hunter2", "sc://h/;session_id=hunter2"]
)
def test_a_malformed_url_is_not_quoted(url):
    with pytest.raises(ArgumentError) as caught:
        engines.parse_url(url, "url")
    assert "hunter2" not in str(caught.value)


def test_roles_that_spark_cannot_play_are_refused_before_connecting(lite):
    url = f"sc://127.0.0.1:{free_port()}"
    with pytest.raises(UserError, match="Set registry_url"):
        lite.run("fit", url=url)
    for places in ({"url": url, "destination_url": lite.url}, {"destination_url": url, "registry_url": lite.url}):
        with pytest.raises(UserError, match="Rows don't move"):
            lite.run("transform", **places)


@pytest.fixture
def gate(cluster, tmp_path):
    """A query whose row 150 keeps its task waiting while a file exists, and says which executor has the task."""
    closed, entered = tmp_path / "closed", tmp_path / "entered"
    script = tmp_path / "gate.sh"
    script.write_text(
        f"while read -r line; do case $line in 150*) if [ -e {closed} ]; then echo $$ >> {entered}; "
        f'while [ -e {closed} ]; do sleep 0.1; done; fi;; esac; echo "$line"; done'
    )
    cluster.put("source", oracle.table(200, 3))
    typed = "id bigint, x0 double, x1 double, x2 double"
    sql = f"SELECT TRANSFORM(id, x0, x1, x2) USING 'exec sh {script}' AS ({typed}) FROM {cluster.schema}.source"
    yield sql, closed, lambda: psutil.Process(int(wait_until(lambda: _first_line(entered), "the task", 180)))
    closed.unlink(missing_ok=True)


def _first_line(path):
    return path.exists() and path.read_text().partition("\n")[0]


def test_cancelling_ends_the_spark_job_and_keeps_the_scores(cluster, gate, spark_server):
    (sql, closed, waiting), handle, log = gate, pca_ops.Run(), spark_server[1] / "log"
    first = cluster.run("fit_transform", sql=sql)
    before, logged = (cluster.tables(), cluster.registry.snapshot()), len(log.read_text())
    closed.touch()
    with ThreadPoolExecutor() as pool:
        job = pool.submit(cluster.run, "transform", sql=sql, run=handle)
        waiting()
        handle.cancel()
        assert isinstance(job.exception(120), Cancelled)
    wait_until(lambda: re.search(r"Job \d+ cancelled|was cancelled", log.read_text()[logged:]), "Spark to cancel it")
    closed.unlink()
    assert list(cluster.scores().pca_run_id) == [first.run_id] * 200
    assert (cluster.tables(), cluster.registry.snapshot()) == before


@pytest.mark.parametrize("job", ["fit", "transform"])
def test_losing_an_executor_changes_no_result(cluster, gate, spark_server, job):
    sql, closed, waiting = gate
    rows = oracle.table(200, 3)
    cluster.registry.put("source", rows)
    cluster.registry.run("fit", n_components=2)
    closed.touch()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(cluster.run, job, sql=sql)
        victim = next(process for process in waiting().parents() if "java" in process.name())
        assert victim in spark.processes(spark_server[1])[1:]
        victim.kill()
        closed.unlink()
    assert running.result().rows_read == 200
    matrix, model = oracle.features(rows), pca_ops.load_model(url=cluster.registry.url, model_name="m")
    np.testing.assert_allclose(model.components.eigenvalue[0], oracle.Oracle(matrix, 2).eigenvalues, rtol=1e-9)
    if job == "transform":
        oracle.Oracle(matrix, 2).check(cluster.scores(), matrix)
