"""Poolers, idle timeouts, expiring passwords and links that go silent."""

import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from uuid import uuid4

import psycopg
import pytest

from pca_ops import Run, TransientError, UserError
from pca_ops.engines import ConnectionFactory
from pca_ops.engines.postgres import database as postgres
from pca_ops.jobs.session import Session
from tests.conftest import SERVERS
from tests.support import oracle, servers

pytestmark = pytest.mark.slow


@pytest.fixture(params=SERVERS)
def db(request, new_db):
    db = new_db(request.param)
    db.put("source", oracle.table(50, 3))
    return db


def at(**actions):
    """A run that acts once at each of these stages."""
    return Run(on_progress=lambda stage, *_: actions.pop(stage, lambda: None)())


def hang_up(db):
    for number, _ in db.other_connections():
        with suppress(Exception):  # it may have just ended
            db.execute(f"KILL {number}" if db.kind == "mariadb" else f"SELECT pg_terminate_backend({number})")


class User:
    """One whose password can change, with every right on the database."""

    def __init__(self, db):
        self._db, self._name, self.password = db, db.parts.database, None
        self._role = self._name if db.kind == "postgresql" else f"{self._name}@localhost"
        rights = "postgres" if db.kind == "postgresql" else f"ALL ON {self._name}.*"
        db.execute(f"CREATE USER {self._role}", f"GRANT {rights} TO {self._role}")
        self.change_password()

    def change_password(self):
        self.password = f"token-{uuid4().hex}"
        words = "PASSWORD" if self._db.kind == "postgresql" else "IDENTIFIED BY"
        self._db.execute(f"ALTER USER {self._role} {words} '{self.password}'")

    def url(self):
        return self._db.parts.set(username=self._name, password=self.password)


def test_a_password_that_changes_during_the_read(db):
    user = User(db)
    for version in (1, 2):
        assert db.run("fit_transform", url=user.url(), run=at(Reading=user.change_password)).model_version == version


def test_a_connection_lost_with_its_token_is_opened_again_with_a_fresh_one(db, monkeypatch):
    user, commit = User(db), Session.commit

    def after_a_long_read(session, *arguments):
        user.change_password()
        hang_up(db)
        time.sleep(0.6)
        return commit(session, *arguments)

    monkeypatch.setattr(Session, "commit", after_a_long_read)
    with db.refuses("run the job again", TransientError):  # a retry gets a new token from its caller
        db.run("fit_transform", url=user.url())
    addresses = {name: ConnectionFactory(user.url(), user.url) for name in ("url", "destination_url")}
    assert db.run("fit_transform", **addresses).rows_written == 50


def test_no_error_shows_a_renewed_secret(pg):
    def failing():
        raise OSError("could not use the key hunter2")

    with pytest.raises(TransientError, match=r"fresh credentials.*OSError") as raised:
        pg.run("fit", url=ConnectionFactory(pg.parts, failing))
    assert "hunter2" not in str(raised.value)
    with pytest.raises(UserError, match=r'database "\*\*\*" does not exist'):
        pg.run("fit", url=ConnectionFactory(pg.parts, lambda: pg.parts.set(password="hunter2", database="hunter2")))


def test_idle_timeouts_in_a_read_and_in_a_write(db):
    if db.kind == "postgresql":
        timeouts = {"options": "-c idle_session_timeout=1s -c idle_in_transaction_session_timeout=1s"}
    else:
        timeouts = {"init_command": "SET wait_timeout = 1 /*M!, idle_transaction_timeout = 1 */"}
    pause = partial(time.sleep, 1.3)
    assert (
        db.run("fit_transform", url=db.url_with(query=timeouts), run=at(Reading=pause, Scoring=pause)).rows_written
        == 50
    )


@pytest.mark.parametrize("db", ["postgresql", "mariadb"], indirect=True)
def test_sigterm_ends_the_command_though_the_link_is_silent(db):
    sql = {
        "postgresql": "SELECT 1.0 AS x0 FROM pg_sleep(100)",
        "mariadb": "SELECT x0 FROM source WHERE sleep(100 + id)",
    }
    silent = threading.Event()

    def reading():
        return any(
            "sleep" in (sql or "") and not re.search("LIMIT 0|EXPLAIN", sql) for _, sql in db.other_connections()
        )

    with servers.flaky_link(db.parts.port, silent=silent) as port:
        arguments = ["fit", "--url", db.url_with(port=port), "--sql", sql[db.kind], "--model-name", "m"]
        with subprocess.Popen([sys.executable, "-m", "pca_ops", *arguments], stderr=subprocess.PIPE, text=True) as job:
            try:
                servers.wait_until(reading, "the read")
                silent.set()
                job.send_signal(signal.SIGTERM)
                assert job.wait(10) == 1
                assert "may have gone silent" in job.stderr.read()
            finally:
                job.kill()
                silent.clear()
                hang_up(db)
    assert db.tables() == {"source"}


def test_pgbouncer_with_one_connection_to_share(pg, monkeypatch):
    monkeypatch.setattr(postgres, "BYTES_PER_READER", 8192)
    pg.put("source", frame := oracle.table(2000))
    session = "SELECT pg_backend_pid(), name, setting FROM pg_settings ORDER BY name"
    with servers.pgbouncer(pg.parts.port, pool_size=1) as port:
        url = pg.url_with(port=port)

        def as_another_client():
            with psycopg.connect(url, autocommit=True, application_name="theirs") as client:
                return client.execute(session).fetchall()

        before = as_another_client()
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda _: pg.run("fit_transform", url=url, n_components=2, threads=3), range(3)))
        pg.run("transform", url=url, write_disposition="merge")
        pg.run("export_sql", url=url, source_table="source", view="live")
        pg.run("render_report", url=url)
        assert as_another_client() == before
    assert pg.query("SELECT DISTINCT pca_model_version FROM scores") == [(3,)]
    oracle.Oracle(oracle.features(frame), 2).check(pg.frame("SELECT * FROM scores ORDER BY id"), oracle.features(frame))


@pytest.mark.parametrize("db", ["mariadb", "mysql"], indirect=True)
@pytest.mark.parametrize("change", [{"write_disposition": "merge"}, {"top_contributors": 1}], ids=["index", "column"])
def test_readers_carry_on_while_a_job_waits_to_alter_its_table(db, change):
    db.run("fit_transform", n_components=1)
    writing = threading.Event()
    with ThreadPoolExecutor(1) as pool, db.cursor() as slow_reader:
        slow_reader.execute("BEGIN")
        slow_reader.execute("SELECT * FROM scores")
        future = pool.submit(db.run, "transform", **change, run=at(Writing=writing.set))
        assert writing.wait(60)
        patience = 1 if db.product == "mariadb" else 3  # MySQL's DDL can't wait less than a second
        for _ in range(5):
            time.sleep(0.2)
            db.execute(f"SET lock_wait_timeout = {patience}", "SELECT * FROM scores")
        assert not future.done()
        slow_reader.execute("COMMIT")
        assert future.result().rows_written == 50


@pytest.mark.parametrize("db", ["mariadb", "mysql"], indirect=True)
def test_the_documented_grants_write_and_replace_a_view(db):
    name = db.parts.database
    writing = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, INDEX, CREATE VIEW, CREATE TEMPORARY TABLES"
    db.execute(
        f"CREATE USER {name}@localhost IDENTIFIED BY 'secret'", f"GRANT {writing} ON {name}.* TO {name}@localhost"
    )
    url = db.url_with(username=name, password="secret")
    db.run("fit_transform", url=url, n_components=1)
    db.run("export_sql", url=url, source_table="source", view="live")
    db.execute(f"GRANT CREATE VIEW, SHOW VIEW, DROP ON live TO {name}@localhost")
    db.run("fit_transform", url=url, n_components=2, write_disposition="merge")
    db.run("export_sql", url=url, source_table="source", view="live")
    assert db.query("SELECT count(pc_2), min(pca_model_version) FROM live") == [(50, 2)]
