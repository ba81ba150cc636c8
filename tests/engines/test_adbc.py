"""An ADBC connection as a source, tried on PostgreSQL's driver."""

import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from adbc_driver_postgresql import dbapi

import pca_ops
from pca_ops.spec.errors import Cancelled, TransientError, UserError
from tests.support import oracle
from tests.support.databases import Database
from tests.support.servers import free_port, wait_until


@pytest.fixture
def run(pg, duck):
    return partial(duck.run, url=partial(dbapi.connect, pg.url), destination_url=duck.url)


def test_a_table_of_several_chunks_is_scored(pg, duck, run):
    rows = oracle.table(6000, 200)
    pg.put("Source", rows)
    run("fit_transform", source_table="public.source", n_components=3)
    matrix = oracle.features(rows)
    oracle.Oracle(matrix, 3).check(duck.frame("SELECT * FROM scores ORDER BY id"), matrix)


def test_a_query_binds_its_parameters(pg, run):
    pg.put("source", oracle.table().assign(name=["it's \\ 100%", "other"] * 100))
    sql = "SELECT * FROM source WHERE name = :name AND id >= :least AND :yes; -- the end"
    assert run("fit", sql=sql, parameters={"name": "it's \\ 100%", "least": 100, "yes": True}).rows_read == 50


def test_numeric_and_money_keep_their_values(pg, duck, run):
    pg.execute(
        "CREATE TABLE source AS SELECT i AS id, (i / 4.0)::numeric(8, 2) AS n, (i % 3 + 0.25)::money AS m, "
        "ARRAY[(i % 2)::money] AS ms, ARRAY[i * 1.5] AS ns FROM generate_series(1, 6) i"
    )
    run("fit_transform", feature_columns="n,m,ms,ns", keep_columns="m")
    model = pca_ops.load_model(url=duck.url, model_name="m")
    np.testing.assert_allclose(model.components.mean[0], [0.875, 1.25, 0.5, 5.25])
    assert duck.value("SELECT m FROM scores WHERE id = 1") == "1.25"


def test_kept_columns_of_odd_types_keep_their_values(pg, duck, run):
    pg.execute(
        "CREATE TABLE source AS SELECT md5(i::text)::uuid AS id, i::float8 AS a, (i % 3)::float4 AS b, "
        "'10.0.0.1'::inet AS ip, '{\"k\": 1}'::jsonb AS doc, i::int2 AS small FROM generate_series(1, 6) i"
    )
    run("fit_transform", keep_columns="ip,doc,small")
    columns = "id::text, ip::text, doc::text, small FROM {} ORDER BY small"
    assert duck.query(f"SELECT {columns.format('scores')}") == pg.query(f"SELECT {columns.format('source')}")


@pytest.mark.parametrize("kind", ["timestamp", "timestamptz", "date"])
def test_a_window_is_in_utc_whatever_the_servers_zone(pg, duck, run, kind):
    pg.put("source", oracle.table(72).assign(at=pd.date_range("2026-01-01", periods=72, freq="h")))
    pg.execute(f"ALTER TABLE source ALTER at TYPE {kind}")
    run(
        "fit_transform",
        time_column="at",
        window_start="2026-01-02T01:00+01:00",
        window_end="2026-01-03",
        time_zone="UTC",
    )
    assert duck.query("SELECT min(id), max(id) FROM scores") == [(24, 47)]


def test_two_files_of_one_name_are_two_sources(duck, tmp_path):
    from adbc_driver_sqlite import dbapi as sqlite

    def opener(folder):
        (tmp_path / folder).mkdir()
        Database("sqlite", f"sqlite:///{tmp_path / folder}/wh.db").put("source", oracle.table(20, 2))
        return partial(sqlite.connect, str(tmp_path / folder / "wh.db"))

    duck.run("fit_transform", url=(first := opener("a")), destination_url=duck.url)
    duck.run("transform", url=first, destination_url=duck.url)
    with duck.refuses("another source"):
        duck.run("transform", url=opener("b"), destination_url=duck.url)


def test_cancelling_ends_the_query(pg, duck, run):
    handle = pca_ops.Run()
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    sql = "SELECT i::float8 AS a, length(pg_sleep(i)::text) AS b FROM generate_series(500, 501) i"
    with ThreadPoolExecutor() as pool:
        job = pool.submit(run, "fit", sql=sql, run=handle)
        wait_until(lambda: pg.value(sleeping), "the query to start")
        handle.cancel()
        assert isinstance(job.exception(60), Cancelled)
    wait_until(lambda: not pg.value(sleeping), "the query to end")
    assert duck.snapshot() == {}


@pytest.mark.parametrize(
    ("address", "kind"),
    [
        ("postgresql://nobody:hunter2@127.0.0.1:{port}/postgres", UserError),
        ("postgresql+psycopg://nobody:hunter2@127.0.0.1:{port}/postgres", pca_ops.PCAError),  # libpq quotes this one
        ("postgresql://nobody:hunter2@127.0.0.1:{closed}/postgres", TransientError),
    ],
)
def test_a_failed_connection_shows_no_password(pg, run, address, kind):
    with pytest.raises(kind) as caught:
        run("fit", url=partial(dbapi.connect, address.format(port=pg.parts.port, closed=free_port())))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_a_faulty_query_shows_no_parameter(run):
    with pytest.raises(UserError, match="nowhere") as caught:
        run("fit", sql="SELECT * FROM nowhere WHERE a = :a", parameters={"a": "hunter2"})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("role", ["url", "destination_url", "registry_url"])
def test_it_is_refused_as_a_destination_or_a_registry(duck, role):
    with pytest.raises(UserError, match=r"only be a source.*destination_url"):
        duck.run("fit_transform", **{role: lambda: pytest.fail("It was opened.")})


@pytest.mark.parametrize("kind", ["float8", "text", "numeric::money"])
def test_a_long_table_is_pivoted_in_the_vendors_words(pg, duck, run, kind):
    wide = oracle.table().round(2)
    pg.put("long", wide.melt("id", var_name="tag", value_name="reading"))
    pg.execute(f"CREATE TABLE source AS SELECT id, tag, reading::{kind} FROM long")
    run("fit_transform", pivot_column="tag", value_column="reading", key_columns="id", n_components=2)
    matrix = oracle.features(wide)
    oracle.Oracle(matrix, 2).check(duck.frame("SELECT * FROM scores ORDER BY id"), matrix)
