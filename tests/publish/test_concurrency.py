"""Jobs beside other jobs, readers and writers, on threads. tests/faults does it with processes."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pandas as pd
import pytest

from pca_ops import Run, UserError
from pca_ops.jobs import source
from tests.support import oracle

pytestmark = pytest.mark.slow


def at_once(job, count=8):
    start = threading.Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda i: (start.wait(), job(i))[1], range(count)))


@contextmanager
def meanwhile(db, statement):
    """Repeats a statement on a connection of its own. Yields the set of its answers."""
    answers, done, started = set(), threading.Event(), threading.Event()

    def repeat():
        with db.cursor() as cursor:
            while not done.wait(0.002):
                cursor.execute(statement)
                answers.add(tuple(map(tuple, cursor.fetchall())) if cursor.description else ())
                started.set()

    if db.kind == "sqlite":  # otherwise readers and writers only take turns
        db.execute("PRAGMA journal_mode = WAL")

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat)
        started.wait(30)
        try:
            yield answers
        finally:
            done.set()
        future.result()


def test_eight_first_runs_on_one_table(db):
    db.put("source", oracle.table())
    results = at_once(lambda i: db.run("fit_transform", n_components=1 + i % 4))
    assert sorted(result.model_version for result in results) == list(range(1, 9))
    last = max(results, key=lambda result: result.model_version)
    assert db.query("SELECT pca_run_id, count(*) FROM scores GROUP BY 1") == [(last.run_id, 200)]
    assert db.query("SELECT current_version, version FROM pca_models, _pca_schema_version") == [(8, 2)]


def test_eight_first_runs_on_different_windows(db):
    db.put("source", oracle.table(192).assign(seen=pd.date_range("2024-01-01", periods=192, freq="h")))
    window = {"time_column": "seen", "n_components": 2}
    results = at_once(
        lambda i: db.run("fit_transform", **window, window_start=f"2024-1-{i + 1}", window_end=f"2024-1-{i + 2}")
    )
    written = db.query("SELECT pca_run_id, count(*) FROM scores GROUP BY 1 ORDER BY min(id)")
    assert written == [(result.run_id, 24) for result in results]
    assert db.value("SELECT current_version FROM pca_models") == results[-1].model_version


def test_eight_models_share_a_new_registry(db):
    db.put("source", oracle.table())
    for version in (1, 2):
        at_once(lambda i: db.run("fit_transform", model_name=f"m{i}", destination_table=f"scores_{i}"))
        assert db.query("SELECT * FROM pca_models ORDER BY 1") == [(f"m{i}", version) for i in range(8)]


def test_of_several_models_after_one_table_only_one_gets_it(db):
    db.put("source", oracle.table())

    def attempt(i):
        try:
            return db.run("fit_transform", model_name=f"m{i}").run_id
        except UserError as error:
            assert "holds the results of model" in str(error)

    (winner,) = filter(None, at_once(attempt, 4))
    assert db.query("SELECT pca_run_id, count(*) FROM scores GROUP BY 1") == [(winner, 200)]
    assert db.query("SELECT run_id FROM pca_runs") == [(winner,)]


def test_overlapping_merges_never_double_a_row(db):
    db.put("source", oracle.table())
    db.run("fit")
    sql = "SELECT * FROM source WHERE id >= :first AND id < :first + 60"
    at_once(lambda i: db.run("transform", sql=sql, parameters={"first": 20 * i}, write_disposition="merge"))
    assert db.query("SELECT count(*), count(DISTINCT id) FROM scores") == [(200, 200)]


def test_a_polling_reader_sees_the_old_rows_or_the_new(db, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_VALUES", 1)
    db.put("source", oracle.table(7000, 3))
    db.run("fit_transform", n_components=1)
    poll = (
        "SELECT count(*), max(pca_model_version) - min(pca_model_version), "
        "max(pca_model_version) - (SELECT current_version FROM pca_models) FROM scores"
    )
    with meanwhile(db, poll) as seen:
        for more in [{}, {"n_components": 2}, {"write_disposition": "merge"}]:
            db.run("fit_transform", **more)
    assert seen == {((7000, 0, 0),)}


def test_a_source_being_updated_is_read_as_one_snapshot(db, new_db, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_VALUES", 1)
    db.put("source", oracle.table(7000, 3).assign(edition=0), key=["id"])
    destination = new_db("sqlite")
    with meanwhile(db, "UPDATE source SET edition = edition + 1"):
        for _ in range(3):
            db.run("fit_transform", keep_columns="edition", destination_url=destination.url)
            assert destination.query("SELECT count(DISTINCT id), count(DISTINCT edition) FROM scores") == [(7000, 1)]


@pytest.mark.parametrize("db", ["postgresql", "mariadb"], indirect=True)
def test_a_job_holds_no_lock_on_its_destination_while_it_reads(db):
    db.put("source", oracle.table())
    db.run("fit_transform")
    impatient = "SET lock_timeout = '5s'" if db.kind == "postgresql" else "SET lock_wait_timeout = 5"

    def alter(stage, *_):
        if stage == "Reading":
            db.execute(impatient, "ALTER TABLE scores ADD COLUMN remark text")

    db.run("fit_transform", run=Run(on_progress=alter))
    assert db.query("SELECT DISTINCT pca_model_version, remark FROM scores") == [(2, None)]
