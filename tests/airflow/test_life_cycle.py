"""Retries, clears, backfills and cancellation."""

import html
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pandas as pd
import psycopg
import pytest
from markdown_it import MarkdownIt

from tests.airflow import inside
from tests.airflow.runners import USUAL, connection_to
from tests.support import oracle
from tests.support.servers import wait_until

pytestmark = pytest.mark.slow

SLEEPERS = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"


def versions(db):
    return [version for (version,) in db.query("SELECT model_version FROM pca_model_versions ORDER BY 1")]


@pytest.fixture
def stuck(pg):
    """Published scores, and a view of their source that takes ten minutes to read."""
    pg.put("source", oracle.table())
    pg.run("fit_transform")
    pg.execute("CREATE SCHEMA slow", "CREATE VIEW slow.source AS SELECT s.* FROM source s, pg_sleep(600)")
    return pg


def test_a_retry_after_a_commit_adds_nothing(runner, source):
    outcome = runner.run("retried", runner.conf(source, crash_after=[1]))
    assert (outcome.result()["model_version"], outcome.task().tries) == (1, 2)
    assert versions(source) == [1]
    assert source.query("SELECT run_id FROM pca_runs") == [(outcome.result()["run_id"],)]
    assert source.query("SELECT pca_run_id, count(*) FROM scores GROUP BY 1") == [(outcome.result()["run_id"], 200)]
    assert outcome.task().xcom["pca_report"]["model_version"] == 1


def test_a_cleared_task_fits_again_even_if_its_first_new_try_fails(scheduler, source):
    first = scheduler.run("retried", scheduler.conf(source, crash_before=[3]))
    assert first.result()["rows_read"] == 200
    for rows, tries in [(150, 2), (100, 4)]:
        source.execute(f"DELETE FROM source WHERE id >= {rows}")
        scheduler.clear("retried", first.run_id)
        again = scheduler.outcome("retried", first.run_id)
        assert (again.result()["rows_read"], again.task().tries) == (rows, tries)
    assert versions(source) == [1, 2, 3]


def test_a_run_made_again_under_its_old_id_is_no_retry(scheduler, source):
    scheduler.airflow.unpause("retried")
    for version, crashes in [(1, []), (2, [1])]:
        body = {"dag_run_id": "twice", "logical_date": None, "conf": scheduler.conf(source, crash_before=crashes)}
        scheduler.api("POST", "dags/retried/dagRuns", body)
        assert scheduler.outcome("retried", "twice").result()["model_version"] == version
        scheduler.api("DELETE", "dags/retried/dagRuns/twice")


def test_a_backfill_in_reverse_never_moves_the_current_version_back(scheduler, pg):
    pg.put("source", oracle.table(72).assign(ts=pd.date_range("2024-01-01", periods=72, freq="h")))
    days = datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 3, tzinfo=UTC)
    conf = scheduler.conf(pg, time_column="ts")
    results = [
        each.result() for each in scheduler.backfill("daily", *days, conf, run_backwards=True, max_active_runs=1)
    ]
    by_day = {result["window_start"][:10]: (result["model_version"], result["promoted"]) for result in results}
    assert by_day == {"2024-01-03": (1, True), "2024-01-02": (2, False), "2024-01-01": (3, False)}
    assert pg.value("SELECT current_version FROM pca_models") == 1
    assert pg.query("SELECT count(*), count(DISTINCT id) FROM scores") == [(72, 72)]


def test_marking_a_task_failed_stops_its_query(scheduler, stuck):
    before = stuck.snapshot()
    conf = scheduler.conf(stuck, source_table="slow.source", write_disposition="replace")
    run_id = scheduler.airflow.trigger("fit_transform", conf)
    scheduler.wait_until(lambda: stuck.value(SLEEPERS), "the query to start")
    scheduler.api("PATCH", f"dags/fit_transform/dagRuns/{run_id}/taskInstances/job", {"new_state": "failed"})
    wait_until(lambda: not stuck.value(SLEEPERS), "the query to stop")
    # By our cancel, not because Airflow lost patience and killed the process.
    wait_until(lambda: "The job was cancelled" in scheduler.log("fit_transform", run_id), "the task to end")
    assert stuck.snapshot() == before


def test_execution_timeout_stops_the_query(runner, stuck):
    before = stuck.snapshot()
    conf = runner.conf(stuck, source_table="slow.source", write_disposition="replace")
    with ThreadPoolExecutor() as background:
        running = background.submit(runner.run, "timed", conf)
        wait_until(lambda: stuck.value(SLEEPERS), "the query to start", 300)
        wait_until(lambda: not stuck.value(SLEEPERS), "the query to stop")
    assert running.result().state == "failed"
    assert "AirflowTaskTimeout" in running.result().log
    assert stuck.snapshot() == before


def test_a_users_error_burns_no_retry(runner, source):
    outcome = runner.run("retried", runner.conf(source, source_table="sauce"))
    assert outcome.task()[:2] == ("failed", 1)
    assert "Did you mean" in outcome.log


def test_a_transient_error_is_retried(runner):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        conn_id = runner.add({"conn_type": "postgres", "host": "127.0.0.1", "port": deaf.getsockname()[1]})
        outcome = runner.run("retried", USUAL | {"conn_id": conn_id})
    assert outcome.task()[:2] == ("failed", 2)
    assert "TransientError" in outcome.log


def test_mapped_tasks_each_write_their_own_model(scheduler, source):
    scheduler.add(connection_to(source), "mapped")
    outcome = scheduler.run("mapped")
    assert [outcome.result("job", i)["destination_table"] for i in (0, 1)] == ["a_scores", "b_scores"]
    assert [outcome.result("fit", i)["n_components"] for i in (0, 1)] == [2, 2]
    assert sorted(source.query("SELECT model_name, map_index FROM pca_runs")) == [
        ("a", 0),
        ("b", 1),
        ("c", 0),
        ("d", 1),
    ]
    events = scheduler.asset_events(outcome.run_id)
    assert sorted(event["uri"] for event in events) == ["x-pca://mapped/a_scores", "x-pca://mapped/b_scores"]


@pytest.mark.since_airflow(3, 4)
def test_a_retry_in_a_later_iteration_of_a_loop_does_its_work(scheduler, source):
    run_id = scheduler.airflow.trigger("looped", scheduler.conf(source))
    assert scheduler.airflow.wait_for_run("looped", run_id) == "success"
    assert "Crashed on purpose" in scheduler.log("looped", run_id)
    assert versions(source) == [1, 2]


def test_a_task_marked_failed_between_heartbeats_commits_nothing(scheduler, pg):
    pg.put("rows", oracle.table())
    pg.execute("CREATE VIEW source AS SELECT r.* FROM rows r, (SELECT pg_advisory_xact_lock_shared(7) OFFSET 0) gate")
    with psycopg.connect(pg.url) as gate:
        gate.execute("SELECT pg_advisory_xact_lock(7)")
        run_id = scheduler.airflow.trigger("deaf", scheduler.conf(pg))
        scheduler.wait_until(lambda: pg.value(SLEEPERS.replace("PgSleep", "advisory")), "the query to start")
        scheduler.api("PATCH", f"dags/deaf/dagRuns/{run_id}/taskInstances/job", {"new_state": "failed"})
    wait_until(lambda: "The job was cancelled" in scheduler.log("deaf", run_id), "the task to end")
    assert pg.tables() == {"rows", "source"}


def test_an_approval_that_nobody_answers_promotes_nothing(scheduler, source):
    source.run("fit")
    outcome = scheduler.run("unanswered", scheduler.conf(source))
    assert (outcome.state, outcome.task("promote").state) == ("success", "skipped")
    assert outcome.result("approve") is None
    assert source.value("SELECT current_version FROM pca_models") == 1


def test_a_version_that_a_gate_held_back_is_not_offered(dag_test, source):
    source.run("fit")
    source.run("promote", model_version=1, pin=True)
    outcome = dag_test.run("unanswered", dag_test.conf(source))
    assert [outcome.task(name).state for name in ("job", "approve", "promote")] == ["success", "skipped", "skipped"]


def test_names_from_the_data_stay_text_in_an_approval(dag_test):
    name = "_a_ oil_temp *b* [c](http://d) <b>e</b> `f` ![g](h) &amp; \\"
    assert MarkdownIt().renderInline(dag_test.call(inside.escaped, name)) == html.escape(name)
