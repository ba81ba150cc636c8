"""Names as warehouses really have them. None may ever become SQL."""

import pandas as pd
import pytest

from tests.support import oracle
from tests.support.databases import quote
from tests.support.oracle import Oracle

pytestmark = pytest.mark.slow

PUNCTUATED = "A b'c\"d`e.f%s%(g)s:h\\i?$1{j};--"
LONGEST = "汉字" * 10 + "é"  # one more character makes 63 bytes


def days(n_rows=48):
    return oracle.table(n_rows, 2).assign(seen=pd.date_range("2024-01-01", periods=n_rows, freq="h"))


@pytest.mark.parametrize("stem", [PUNCTUATED, LONGEST], ids=["punctuated", "longest"])
def test_odd_names_through_replace_window_and_merge(db, stem):
    frame = days().assign(note=stem)
    db.put(stem + "s", frame.set_axis([stem + letter for letter in "kxytn"], axis=1), key=[stem + "k"])
    schema = "main" if db.kind == "sqlite" else db.new_schema(stem[: 35 if stem.isascii() else 15])
    table = f"{quote(schema)}.{quote(stem + 'd')}"
    registry = {"model_name": stem, "registry_schema": schema}
    job = registry | {"source_table": stem + "s", "destination_table": table}
    job |= {"keep_columns": [stem + "n"], "time_column": stem + "t", "top_contributors": 1}

    db.run("fit_transform", **job, n_components=1)
    db.run("transform", **job, write_disposition="merge")
    db.run("transform", **job)
    db.run("transform", **job, window_start="2024-01-02", window_end="2024-01-03")

    written = db.frame(f"SELECT * FROM {table} ORDER BY 1")
    Oracle(oracle.features(frame), 1).check(written, oracle.features(frame))
    assert written.groupby("pca_run_id").size().tolist() == [24, 24] and set(written[stem + "n"]) == {stem}
    assert db.run("load_model", **registry).features == [stem + "x", stem + "y"]
    assert db.run("prune", **registry, keep=1)["kept"] == [1]


def test_a_name_in_another_letter_case_resolves(db):
    db.put("Readings", oracle.table(20, 2).rename(columns={"id": "Key", "x0": "Heat"}))
    job = {"source_table": "READINGS", "key_columns": "key", "feature_columns": "HEAT,X1"}
    db.run("fit_transform", **job, destination_table="Scores")
    assert db.run("fit_transform", **job, destination_table="SCORES").destination_table == "Scores"
    assert db.query('SELECT count("Key"), min(pca_model_version) FROM "Scores"') == [(20, 2)]


def test_models_that_differ_in_case_are_different_models(db):
    db.put("source", oracle.table(20, 2))
    assert [db.run("fit", model_name=name).model_version for name in ("m", "M", "m")] == [1, 1, 2]


def test_a_name_too_long_is_refused_and_never_cut_short(db):
    db.put("source", oracle.table(20, 2))
    with db.refuses("256 bytes long.*shorter"):
        db.run("fit_transform", destination_table="s" * 256)


@pytest.mark.parametrize("quotes", ["'", "\\'", '"', "`"])
def test_values_never_become_sql(db, quotes):
    value = f"x{quotes} OR 1=1); DELETE FROM source; --"
    db.put("source", oracle.table(20, 2).assign(tag=[value, "other"] * 10))
    query = "SELECT * FROM source WHERE tag = :tag AND tag IN :tags"

    result = db.run("fit", sql=query, parameters={"tag": value, "tags": [value]}, model_name=value, group_by="tag")

    assert (result.rows_read, db.run("load_model", model_name=value).group_keys) == (10, [value])
    for named in [{"source_table": value}, {"registry_schema": value}, {"key_columns": [value]}]:
        with db.refuses("there is no"):
            db.run("fit", **named)


def test_sql_is_one_query(db):
    db.put("source", oracle.table(20, 2))
    with db.refuses("more than one statement"):
        db.run("fit", sql="SELECT * FROM source; DELETE FROM source")
    with db.refuses("reported"):
        db.run("fit", sql="DELETE FROM source")


def test_a_view_is_a_source(db):
    db.put("source", frame := oracle.table(40, 3))
    db.execute("CREATE VIEW recent AS SELECT id, x0, x1 * 2 AS x1, x2 FROM source WHERE id >= 10")
    db.run("fit_transform", source_table="recent", n_components=2)
    matrix = oracle.features(frame[10:])
    Oracle(matrix, 2).check(db.frame("SELECT * FROM scores ORDER BY id"), matrix)


def test_a_join_that_repeats_a_name_gives_no_stray_feature(db):
    db.put("source", oracle.table(20, 2))
    with db.refuses("(two columns named|Duplicate column name) 'id'"):
        db.run("fit", sql="SELECT a.*, b.id FROM source a JOIN source b ON a.id = b.id")


def test_a_query_that_fails_after_many_rows_is_not_taken_for_their_end(db):
    db.put("source", oracle.table(400, 2))
    overflow = "abs(-9223372036854775807 - CASE WHEN a.id = 399 THEN 1 ELSE 0 END)"
    with db.refuses("(?i)overflow|out of range"):
        db.run("fit", sql=f"SELECT a.x0, b.x1, {overflow} AS x2 FROM source a, source b")
