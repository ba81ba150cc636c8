"""DuckDB: a file that the caller shares."""

from contextlib import closing

import duckdb
import pytest

from pca_ops import UserError
from tests.support import oracle

SETTINGS = "SELECT current_setting('threads'), current_setting('memory_limit'), current_setting('TimeZone')"


def test_the_caller_may_have_the_file_open_and_keeps_its_settings(duck):
    duck.put("source", oracle.table(20, 2))
    with duck.cursor() as caller:
        caller.execute("SET threads = 3; SET memory_limit = '2GiB'; SET TimeZone = 'Asia/Tokyo'")
        before = caller.execute(SETTINGS).fetchall()
        duck.run("fit_transform")
        assert duck.run("load_model").version == 1
        assert caller.execute("SELECT count(*) FROM scores").fetchall() == [(20,)]
        assert caller.execute(SETTINGS).fetchall() == before


def test_a_caller_that_has_the_file_read_only_is_told_to_close_it(duck, lite):
    duck.put("source", oracle.table(20, 2))
    with closing(duckdb.connect(duck.parts.database, read_only=True)):
        assert duck.run("fit", destination_url=lite.url).rows_read == 20
        with pytest.raises(UserError, match=r"open read-only.*Close that connection"):
            duck.run("fit")


def test_a_schema_may_have_the_name_of_the_file(duck):
    duck.put("source", oracle.table(20, 2))
    schema = duck.new_schema(duck.value("SELECT current_database()"))
    duck.run("fit_transform", registry_schema=schema, destination_table=f"{schema}.scores")
    assert duck.value(f"SELECT count(*) FROM {schema}.{schema}.scores") == 20
    assert duck.value(f"SELECT min(component) FROM {schema}.{schema}.pca_current_loadings") == 1
