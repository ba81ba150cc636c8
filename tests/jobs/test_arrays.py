"""Embeddings: a feature that is an array, and scores that are one."""

import json

import numpy as np
import pytest

from pca_ops import UserError
from tests.jobs.test_export import assert_matches_transform
from tests.support import oracle
from tests.support.oracle import Oracle

VECTORS = oracle.correlated(60, 8).astype(np.float32).astype(float)
TYPES = [
    "duck FLOAT[]",
    "duck DOUBLE[]",
    "duck FLOAT[8]",
    "pg real[]",
    "pg float8[]",
    "pgvector vector(8)",
    "pgvector vector",
]


@pytest.fixture(params=[pytest.param(t, marks=[] if t.startswith("duck") else pytest.mark.slow) for t in TYPES])
def embedded(request):
    fixture, native = request.param.split()
    db = request.getfixturevalue(fixture)
    db.native, db.array = native, lambda values: f"ARRAY[{', '.join(f'{v:.17e}' for v in values)}]::float8[]::{native}"
    rows = ", ".join(f"({i}, {db.array(vector)}, 'doc')" for i, vector in enumerate(VECTORS))
    db.execute(f"CREATE TABLE source (id int PRIMARY KEY, e {native}, title text)", f"INSERT INTO source VALUES {rows}")
    return db


def lists(column):
    return np.array([json.loads(cell) if isinstance(cell, str) else cell for cell in column])


def test_an_array_expands_to_features_and_is_not_standardised(embedded):
    embedded.execute("INSERT INTO source VALUES (60, NULL, 'empty')")
    result = embedded.run("fit_transform", n_components=3)
    written = embedded.frame("SELECT * FROM scores ORDER BY id")
    Oracle(VECTORS, 3, standardize=False).check(written[:60], VECTORS)
    assert (result.rows_skipped, written["pca_note"][60]) == (1, "missing")
    assert embedded.run("load_model").features == [f"e[{i}]" for i in range(1, 9)]
    assert_matches_transform(embedded)


def test_an_array_can_sit_beside_scalars_and_be_rebuilt(embedded):
    sql = "SELECT id, id * id AS size, e FROM source"
    embedded.run("fit_transform", sql=sql, feature_columns="size,e", n_components=3, keep_columns="e")
    matrix = np.column_stack([np.arange(60) ** 2, VECTORS])
    written, expected = embedded.frame("SELECT * FROM scores ORDER BY id"), Oracle(matrix, 3)
    expected.check(written, matrix)
    np.testing.assert_allclose(lists(written["e"]), VECTORS, rtol=1e-7)
    embedded.run("reconstruct", sql=sql, destination_table="rebuilt")
    rebuilt = embedded.frame("SELECT * FROM rebuilt ORDER BY id")
    np.testing.assert_allclose(lists(rebuilt["e"]), expected.rebuilt(matrix)[:, 1:], rtol=1e-6)


def test_array_scores_suit_the_databases_distance_function(embedded):
    embedded.execute("INSERT INTO source VALUES (60, NULL, 'empty')")
    embedded.run("fit_transform", n_components=3, scores_as="array")
    expected = Oracle(VECTORS, 3, standardize=False).scores(VECTORS)
    found = lists(embedded.frame("SELECT scores FROM scores WHERE scores IS NOT NULL ORDER BY id")["scores"])
    oracle.assert_same_up_to_sign(found, expected, 1e-6 if "vector" in embedded.native else 1e-9)
    distance = "a.scores <-> b.scores" if "vector" in embedded.native else "array_distance(a.scores, b.scores)"
    if embedded.kind == "postgresql" and "vector" not in embedded.native:
        distance = "(SELECT sum((x - y) ^ 2) FROM unnest(a.scores, b.scores) t(x, y))"
    nearest = embedded.query(f"SELECT b.id FROM scores a, scores b WHERE a.id = 0 ORDER BY {distance} LIMIT 5")
    assert [i for (i,) in nearest] == np.linalg.norm(expected - expected[0], axis=1).argsort()[:5].tolist()
    embedded.run("transform", scores_as="array", write_disposition="merge")
    assert embedded.value("SELECT count(scores) FROM scores") == 60


@pytest.mark.parametrize("embedded", [t for t in TYPES if "8]" not in t and "(8" not in t], indirect=True)
@pytest.mark.slow
def test_a_row_of_the_wrong_length_is_an_error_that_gives_its_key(embedded):
    embedded.execute(f"UPDATE source SET e = {embedded.array([1, 2])} WHERE id = 0")
    with pytest.raises(UserError, match="'e' has 2 values in the row with id=0, where 8 are expected"):
        embedded.run("fit_transform")


@pytest.mark.parametrize("embedded", ["duck DOUBLE[]", "pg real[]"], indirect=True)
@pytest.mark.slow
def test_a_null_element_is_a_missing_value(embedded):
    embedded.execute("UPDATE source SET e = ARRAY[1, 2, 3, NULL, 5, 6, 7, 8] WHERE id = 59")
    assert embedded.run("fit_transform", n_components=2).rows_skipped == 1
    Oracle(VECTORS[:59], 2, False).check(embedded.frame("SELECT * FROM scores WHERE id < 59 ORDER BY id"), VECTORS[:59])


def test_array_scores_never_mix_versions(duck):
    duck.execute(
        "CREATE TABLE source AS SELECT i AS id, DATE '2024-01-01' + (i % 2)::int AS d, "
        "[sin(i), cos(i), i] AS e FROM range(40) t(i)"
    )
    job = {"time_column": "d", "scores_as": "array", "n_components": 2}
    duck.run("fit_transform", **job)
    with pytest.raises(UserError, match="version 1 beside version 2"):
        duck.run("fit_transform", **job, window_start="2024-01-02", window_end="2024-01-03")
    assert duck.query("SELECT DISTINCT pca_model_version FROM scores") == [(1,)]


def test_array_scores_are_refused_where_there_are_no_arrays(lite):
    lite.put("source", oracle.table())
    with pytest.raises(UserError, match="SQLite has no array type"):
        lite.run("fit_transform", scores_as="array")


def test_too_many_features_are_refused_at_once_with_the_memory_they_need(duck):
    duck.execute("CREATE VIEW source AS SELECT 1 AS id, error('a row was read')::FLOAT[20000] AS e")
    with pytest.raises(UserError, match=r"20,000 features, and the limit is 10,000. A fit would need about 22.4 GB"):
        duck.run("fit")
