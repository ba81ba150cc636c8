"""What the first release stored opens whole. Its own tables of scores are the oracle."""

from contextlib import suppress
from uuid import uuid4

import pandas as pd
import pytest

import pca_ops
from pca_ops.engines.roles import Warehouse
from pca_ops.registry import migrations
from tests.conftest import SERVERS, WITH_MYSQL
from tests.support import format_1

pytestmark = pytest.mark.slow

MODELS = {"grouped": 2, "coded": 2, "rolling": 2}  # each with its current version


@pytest.fixture(params=WITH_MYSQL)
def db(request, new_db):
    return format_1.restore(new_db(request.param))


def stored(db):
    """Every value in a column that format 1 had."""
    found = {}
    for table, columns in migrations.MIGRATIONS[0].columns.items():
        if table != migrations.FORMAT_TABLE:
            found[table] = sorted(map(repr, db.query(f"SELECT {', '.join(c.name for c in columns)} FROM {table}")))
    return found


def migrate(db):
    db.run("prune", model_name="coded", keep=9)  # it writes nothing else
    assert db.query("SELECT version FROM _pca_schema_version") == [(len(migrations.MIGRATIONS),)]


def scores(db, table):
    return db.frame(f"SELECT * FROM {table} ORDER BY id").drop(columns="pca_run_id", errors="ignore")


def test_it_migrates_unchanged_and_scores_as_before(db):
    db.execute("CREATE VIEW board AS SELECT * FROM pca_current_loadings")
    before, views = stored(db), db.query("SELECT count(*) FROM board")
    migrate(db)
    assert stored(db) == before
    assert db.query("SELECT count(*) FROM board") == views
    assert db.query("SELECT count(*) FROM pca_current_loadings WHERE cos2 IS NULL") == views
    for name, version in MODELS.items():
        expected = scores(db, f"{name}_scores")
        assert db.run("transform", model_name=name, destination_table=f"{name}_scores").model_version == version
        pd.testing.assert_frame_equal(scores(db, f"{name}_scores"), expected, rtol=1e-12, atol=1e-12)
        assert not db.run("check_drift", model_name=name).drifted
    assert stored(db)["pca_fit_stats"] == before["pca_fit_stats"]

    day = {"time_column": "seen", "window_start": "2024-01-03", "window_end": "2024-01-04"}
    db.run("fit", model_name="rolling", n_components=2, rolling_windows=2, **day)
    means = db.query("SELECT mean FROM pca_features WHERE model_name = 'rolling' AND model_version = 3 ORDER BY 1")
    expected = db.frame("SELECT x0, x1, x2, x3 FROM source WHERE id >= 24").mean().sort_values()
    assert [mean for (mean,) in means] == pytest.approx(list(expected), rel=1e-12)


def test_readers_take_it_as_it_is(db):
    before, source = db.snapshot(), db.frame("SELECT * FROM source ORDER BY id")
    assert {row["model_name"]: row["current_version"] for row in pca_ops.list_models(url=db.url)} == MODELS
    for name in MODELS:
        columns = ["pc_1", "pc_2", "hotelling_t2", "spe"]
        scored = db.run("load_model", model_name=name).transform(source, statistics=True)
        pd.testing.assert_frame_equal(scored[columns], scores(db, f"{name}_scores")[columns], rtol=1e-12, atol=1e-12)
        assert f"{name}_scores" in db.run("render_report", model_name=name)
    assert db.snapshot() == before


def test_a_migration_that_dies_after_any_statement_loses_nothing(db, monkeypatch):
    """Each try gets one statement further. Where DDL rolls back, a few points stand for the rest."""
    before, execute = stored(db), Warehouse.execute
    point, left = 0, [0]

    def dying(warehouse, statement):
        result = execute(warehouse, statement)
        if str(statement).startswith(("CREATE", "ALTER", "INSERT", "UPDATE", "DELETE", "SET lock_wait")):
            left[0] -= 1
            if not left[0]:
                warehouse.close()
                raise SystemExit
        return result

    monkeypatch.setattr(Warehouse, "execute", dying)
    while db.value("SELECT version FROM _pca_schema_version") == 1:
        assert db.run("load_model", model_name="grouped").version == 2
        left[0] = point = point + (1 if db.kind == "mariadb" else 15)
        with suppress(SystemExit):
            migrate(db)
        assert stored(db) == before
    assert point > (3 if db.kind == "mariadb" else 15)
    assert db.query("SELECT model_version FROM pca_promotions WHERE model_name = 'grouped' ORDER BY promotion") == [
        (1,), (2,), (3,), (2,)
    ]  # fmt: skip


@pytest.mark.parametrize("db", SERVERS, indirect=True)
def test_a_role_that_may_not_alter_it_is_told_why(db):
    name = db.parts.database
    everything = "ALL TABLES IN SCHEMA public" if db.kind == "postgresql" else f"{name}.*"
    role = name if db.kind == "postgresql" else f"{name}@localhost"
    secret = "PASSWORD" if db.kind == "postgresql" else "IDENTIFIED BY"
    db.execute(
        f"CREATE USER {role} {secret} 'secret'", f"GRANT SELECT, INSERT, UPDATE, DELETE ON {everything} TO {role}"
    )
    url = db.url_with(username=name, password="secret")
    with db.refuses("older format.*right to alter"):
        db.run("check_drift", model_name="coded", url=url)
    assert "coded_scores" in db.run("render_report", model_name="coded", url=url)


@pytest.mark.parametrize("db", ["mariadb", "mysql"], indirect=True)
def test_the_grants_that_its_release_documented_are_enough(db, caplog):
    name = f"u{uuid4().hex[:8]}"
    grants = "SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, INDEX, CREATE VIEW, CREATE TEMPORARY TABLES"
    db.execute(f"CREATE USER {name}@localhost", f"GRANT {grants} ON {db.parts.database}.* TO {name}@localhost")
    assert db.run("fit", model_name="coded", url=db.url_with(username=name)).model_version == 3
    db.execute(*(message.partition("run: ")[2] for message in caplog.messages if "administrator" in message))
    assert db.query("SELECT DISTINCT name FROM pca_current_components WHERE model_name = 'grouped'") == [(None,)]


def test_its_views_are_replaced_only_by_their_own_model(db):
    with pytest.raises(pca_ops.UserError, match="not a view that export-sql made for model 'coded'"):
        db.run("export_sql", model_name="coded", source_table="source", view="grouped_live")
    db.run("export_sql", model_name="grouped", model_version=1, source_table="source", view="grouped_live")
    db.run("export_sql", model_name="coded", model_version=1, source_table="source", view="coded_live")
    for view in ("grouped_live", "coded_live"):
        assert db.query(f"SELECT DISTINCT pca_model_version FROM {view}") == [(1,)]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_a_view_that_a_user_has_since_narrowed_is_theirs(db):
    migrate(db)
    text = db.value("SELECT sql FROM sqlite_master WHERE name = 'coded_live'")
    db.execute("DROP VIEW coded_live", f"{text} WHERE pca_spe > 1")
    with db.refuses("not a view that export-sql made"):
        db.run("export_sql", model_name="coded", source_table="source", view="coded_live")


@pytest.mark.parametrize("db", ["duckdb"], indirect=True)
def test_a_merge_empties_what_only_its_versions_computed(db):
    db.execute("ALTER TABLE rebuilt ADD remark text DEFAULT 'mine'")
    db.run("fit", model_name="rolling", feature_columns="x0,x1,x2", n_components=1)
    for job, table in [("reconstruct", "rebuilt"), ("transform", "rolling_scores")]:
        db.run(job, model_name="rolling", destination_table=table, write_disposition="merge")
    assert db.query("SELECT count(x0), count(x3), count(remark) FROM rebuilt") == [(71, 0, 72)]
    assert db.query("SELECT count(pc_1), count(pc_2) FROM rolling_scores") == [(71, 0)]


@pytest.mark.parametrize("db", ["mariadb"], indirect=True)
def test_its_claims_on_spark_are_not_looked_up_in_the_registrys_database(db):
    db.execute(  # as that release recorded a table on Spark
        "UPDATE _pca_destinations SET table_schema = 'lake' WHERE table_name = 'grouped_scores'",
        "UPDATE pca_runs SET destination_schema = 'lake' WHERE destination_table = 'grouped_scores'",
        "INSERT INTO _pca_destinations (table_schema, table_name, model_name, content, key_columns) "
        "VALUES ('sc://127.0.0.1:15002 lake', 'grouped_scores', 'grouped', 'elsewhere', '[\"id\"]')",
    )
    db.run("promote", model_name="grouped", model_version=3)
    assert "grouped" in db.run("render_report", model_name="grouped", destination_table="lake.grouped_scores")
    assert db.run("prune", model_name="grouped", keep=1)["removed"] == [1]
