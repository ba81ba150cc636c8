"""DuckDB: a file that the caller shares, and CSV files as people save them."""

from contextlib import closing

import duckdb
import pytest

from pca_ops import UserError
from tests.support import oracle
from tests.support.oracle import Oracle

SETTINGS = "SELECT current_setting('threads'), current_setting('memory_limit'), current_setting('TimeZone')"
FRAME = oracle.table(30, 3).round(2)
CLEAN = FRAME.to_csv(index=False)
WITH_NA = FRAME.assign(x1=FRAME["x1"].where(FRAME["id"] != 3)).to_csv(index=False, na_rep="NA")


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


def fit_csv(duck, path, text, options="", **more):
    path.write_bytes(text.encode())
    sql = f"SELECT * FROM read_csv(:path{options})"
    return duck.run("fit_transform", sql=sql, parameters={"path": str(path)}, n_components=2, **more)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
        (CLEAN.replace(",", ";"), ""),
        ("Sensor export\n\n" + CLEAN, ""),
        (FRAME.to_csv(index=False, sep=";", decimal=","), ", decimal_separator = ','"),
    ],
    ids=["windows", "semicolons", "title", "decimal commas declared"],
)
def test_a_csv_gives_the_clean_files_result(duck, tmp_path, text, options):
    fit_csv(duck, tmp_path / "in.csv", text, options)
    Oracle(oracle.features(FRAME), 2).check(duck.frame("SELECT * FROM scores ORDER BY id"), oracle.features(FRAME))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FRAME.to_csv(index=False, sep=";", decimal=","), r"'x0'.*'-?\d+,\d+'.*decimal_separator"),
        (WITH_NA, "'x1'.*'NA'.*nullstr"),
        ("Sensor export,,,\n" + CLEAN, "'column1'.*'x0'.*skip for a title row"),
        (CLEAN + ",,,\n", "'id' is NULL"),
    ],
    ids=["decimal commas", "NA", "padded title", "padded empty row"],
)
def test_a_csv_that_would_be_misread_gets_the_cause(duck, tmp_path, text, cause):
    with duck.refuses(cause):
        fit_csv(duck, tmp_path / "in.csv", text, key_columns=text.partition("\n")[0].replace(";", ",").split(",")[0])
