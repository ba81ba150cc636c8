"""Servers that capture changes, or that insist on primary keys."""

import re
import subprocess
from contextlib import contextmanager

import pandas as pd
import pytest

from pca_ops.registry import migrations
from tests.support import databases, format_1, oracle, servers

pytestmark = pytest.mark.slow

DAY = {"time_column": "seen", "window_start": "2024-01-02", "window_end": "2024-01-03"}
RULES = [
    ("mysql", "sql_require_primary_key"),
    ("mysql", "sql_generate_invisible_primary_key"),
    ("mariadb", "innodb_force_primary_key"),
]


def source(db):
    db.put("source", oracle.table(48, 3).assign(seen=pd.date_range("2024-01-01", periods=48, freq="h")), key=["id"])


def every_kind_of_write(db):
    db.run("fit_transform", time_column="seen", n_components=1, feature_columns="x0,x1,x2")
    db.run("fit_transform", time_column="seen", n_components=2, feature_columns="x0,x1,x2", write_disposition="merge")
    day = db.run("transform", **DAY)
    db.run("check_drift", on_drift="report")
    db.run("promote", model_version=1)
    db.run("prune", keep=1)
    assert db.value(f"SELECT count(*) FROM scores WHERE pca_run_id = '{day.run_id}'") == 24
    assert list(db.frame("SELECT * FROM scores")) == [
        *["id", "seen", "pc_1", "hotelling_t2", "spe", "is_outlier"],
        *["pca_note", "pca_model_version", "pca_run_id", "pc_2"],
    ]


def rewrite_old_tables(db):
    for name, more in {"grouped": {"top_contributors": 1}, "coded": {"write_disposition": "merge"}}.items():
        assert db.run("transform", model_name=name, destination_table=f"{name}_scores", **more).rows_written == 72


def without_a_primary_key(db):
    schema = "current_schema()" if db.kind == "postgresql" else "database()"
    where = f"table_schema = {schema} AND constraint_type = 'PRIMARY KEY'"
    keyed = db.query(f"SELECT table_name FROM information_schema.table_constraints WHERE {where}")
    return {*migrations.tables()} - {name for (name,) in keyed}


@contextmanager
def enforced(db, rule):
    db.execute(f"SET GLOBAL {rule} = ON")
    try:
        yield
    finally:
        db.execute(f"SET GLOBAL {rule} = OFF")


def test_a_subscriber_to_all_tables_gets_every_write(pg, postgresql_server):
    source(pg)
    pg.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    every_kind_of_write(pg)
    assert not without_a_primary_key(pg)

    copy, slot = databases.on_server("postgresql", postgresql_server), pg.parts.database
    schema = subprocess.check_output(["pg_dump", "--schema-only", "--no-publications", pg.url], text=True)
    copy.execute(re.sub(r"(?m)^\\.*", "", schema))
    pg.execute(f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")
    copy.execute(f"CREATE SUBSCRIPTION {slot} CONNECTION '{pg.url}' PUBLICATION everything WITH (create_slot = false)")
    try:
        servers.wait_until(lambda: copy.snapshot() == pg.snapshot(), "the first copy")
        pg.run("fit_transform", time_column="seen", write_disposition="merge")
        pg.run("transform", **DAY)
        pg.run("prune", keep=1)
        servers.wait_until(lambda: copy.snapshot() == pg.snapshot(), "the changes")
    finally:
        copy.execute(f"DROP SUBSCRIPTION {slot}")


def test_a_publication_over_the_first_releases_tables(pg):
    format_1.restore(pg).execute(
        "CREATE PUBLICATION everything FOR ALL TABLES", "ALTER TABLE coded_scores ADD PRIMARY KEY (id)"
    )
    rewrite_old_tables(pg)
    assert not without_a_primary_key(pg)
    identities = dict(pg.query("SELECT relname, relreplident FROM pg_class WHERE relname LIKE '%ed_scores'"))
    assert identities == {"grouped_scores": "f", "coded_scores": "d"}  # the user's own key serves


@pytest.mark.parametrize(("kind", "rule"), RULES)
def test_a_server_that_insists_on_keys(new_db, kind, rule):
    db = format_1.restore(new_db(kind))
    with enforced(db, rule):
        rewrite_old_tables(db)
        source(fresh := new_db(kind))
        every_kind_of_write(fresh)
    assert not without_a_primary_key(db) | without_a_primary_key(fresh)


def test_a_sources_generated_key_is_neither_its_key_nor_a_feature(new_db):
    db = new_db("mysql")
    with enforced(db, "sql_generate_invisible_primary_key"):
        db.put("source", oracle.table(20, 2))
        db.run("fit_transform")
    assert db.run("load_model").features == ["x0", "x1"]
    assert db.value("SELECT count(DISTINCT id) FROM scores") == 20
