"""Fit, score, store and look after a model, on every database."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

import pca_ops
from pca_ops import UserError
from tests.conftest import DATABASES
from tests.support import oracle
from tests.support.gaps import with_expected_values
from tests.support.oracle import Oracle


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer, load_digits])
def test_real_data_comes_back_as_the_oracles_scores_on_the_right_keys(db, load):
    frame = load(as_frame=True).frame.rename_axis("id").reset_index()
    db.put("source", frame.sample(frac=1, random_state=0))
    matrix = frame.drop(columns=["id", "target"]).to_numpy()

    result = db.run("fit_transform", keep_columns="target")

    expected, written = Oracle(matrix, 0.95), db.frame("SELECT * FROM scores ORDER BY id")
    expected.check(written, matrix)
    assert written["target"].tolist() == frame["target"].tolist()
    assert result.n_components == expected.pca.n_components_
    assert result.explained_variance_ratio == pytest.approx(expected.pca.explained_variance_ratio_.sum())
    assert (result.rows_read, result.rows_written, result.rows_skipped) == (len(frame), len(frame), 0)
    assert result.outliers == written["is_outlier"].sum() > 0
    json.dumps(result.as_dict(), allow_nan=False)


def test_the_registry_is_plain_tables_of_the_oracles_figures(db):
    db.put("source", frame := oracle.table())
    result = db.run("fit_transform", n_components=2)
    matrix = oracle.features(frame)
    expected = Oracle(matrix, 2)

    components = db.frame("SELECT * FROM pca_current_components ORDER BY component")
    np.testing.assert_allclose(components["explained_variance"], expected.eigenvalues)
    np.testing.assert_allclose(components["cumulative_ratio"], expected.pca.explained_variance_ratio_.cumsum())
    loadings = db.frame("SELECT * FROM pca_current_loadings").pivot(index="feature", columns="component")
    oracle.assert_same_up_to_sign(loadings["coefficient"].to_numpy(), expected.pca.components_.T)
    written = oracle.scores(db.frame("SELECT * FROM scores ORDER BY id"))
    correlations = np.corrcoef(matrix.T, written.T)[:5, 5:]
    np.testing.assert_allclose(loadings["loading"], correlations)
    features = db.frame("SELECT * FROM pca_features ORDER BY feature")
    np.testing.assert_allclose(features[["mean", "scale"]].T, [expected.mean, expected.scale])
    np.testing.assert_allclose(features["communality"], (correlations**2).sum(axis=1))
    assert db.query("SELECT group_key, n_rows, n_components FROM pca_fit_stats") == [("", 200, 2)]
    assert db.query("SELECT run_id, job, destination_table, rows_written FROM pca_runs") == [
        (result.run_id, "fit_transform", "scores", 200)
    ]
    assert db.query("SELECT DISTINCT pca_model_version, pca_run_id FROM scores") == [(1, result.run_id)]


def test_a_stored_model_scores_exactly_as_the_fitted_one_did(db):
    db.put("source", frame := oracle.table())
    db.run("fit_transform", n_components=3)
    db.put("shuffled", frame[frame.columns[::-1]].rename(columns=str.upper))
    db.run("transform", source_table="shuffled", destination_table="again")

    first, again = (db.frame(f"SELECT * FROM {table} ORDER BY 1").iloc[:, :-1] for table in ("scores", "again"))
    assert first.to_numpy().tolist() == again.to_numpy().tolist()


@pytest.mark.parametrize("kind", DATABASES)
def test_the_source_and_the_destination_may_differ(db, new_db, kind):
    frame = oracle.table(48).assign(seen=pd.date_range("2024-01-01", periods=48, freq="h"), ok=True, note="é'\\")
    db.put("source", frame)
    destination = new_db(kind)
    job = {"destination_url": destination.url, "time_column": "seen", "keep_columns": "ok,note"}

    db.run("fit_transform", **job, n_components=2)
    db.run("transform", **job, window_start="2024-01-02", window_end="2024-01-03")

    written = destination.frame("SELECT * FROM scores ORDER BY id")
    Oracle(oracle.features(frame), 2).check(written, oracle.features(frame))
    assert pd.to_datetime(written["seen"]).tolist() == frame["seen"].tolist()
    assert written["ok"].all() and set(written["note"]) == {"é'\\"}
    assert written.groupby("pca_run_id").size().tolist() == [24, 24]
    assert db.tables() == {"source"}


def test_a_refit_keeps_the_count_and_the_signs(db):
    db.put("source", pd.DataFrame({"id": [1, 2, 3], "a": [-2.0, 0, 2], "b": [1.99, 0, -1.99]}))
    db.run("fit_transform", standardize=False)
    before = db.frame("SELECT pc_1 FROM scores ORDER BY id")
    db.execute("UPDATE source SET b = b / 1.99 * 2.01")

    result = db.run("fit_transform", standardize=False)

    np.testing.assert_allclose(db.frame("SELECT pc_1 FROM scores ORDER BY id"), before, atol=0.02)
    assert (result.model_version, result.n_components) == (2, 1)
    assert 0.999 < result.min_component_similarity < 1


def test_a_refit_that_turns_a_component_warns(duck, caplog):
    duck.put("source", oracle.table())
    duck.run("fit", n_components=2)
    duck.put("source", oracle.table(seed=5))
    result = duck.run("fit")
    assert result.n_components == 2 and result.min_component_similarity < 0.9
    assert "A component turned" in caplog.text


def test_the_table_gains_columns_for_more_components_and_nulls_for_fewer(db):
    db.put("source", oracle.table())
    for count, disposition in [(2, None), (4, None), (3, "merge"), (1, None)]:
        db.run("fit_transform", n_components=count, write_disposition=disposition)
        filled = db.frame("SELECT * FROM scores").filter(like="pc_").count()
        assert filled[filled > 0].to_dict() == {f"pc_{i + 1}": 200 for i in range(count)}


def test_promote_rolls_back_and_rescores_nothing(db):
    db.put("source", oracle.table())
    db.run("fit", n_components=1)
    db.run("fit_transform", n_components=2)
    assert db.run("fit", n_components=3, promote=False).promoted is False
    assert db.run("load_model").version == 2

    assert db.run("promote", model_version=1).previous_version == 2

    assert db.query("SELECT DISTINCT model_version FROM pca_current_loadings") == [(1,)]
    assert db.query("SELECT DISTINCT pca_model_version FROM scores") == [(2,)]
    assert db.run("transform", model_version=3).n_components == 3


def test_prune_spares_the_current_version_and_cited_ones(db):
    db.put("source", oracle.table())
    for job in ["fit", "fit_transform", "fit", "fit", "fit"]:
        db.run(job)
    db.run("promote", model_version=3)

    assert db.run("prune", keep=1) == {"model_name": "m", "removed": [1, 4], "kept": [2, 3, 5]}

    for table in ["pca_model_versions", "pca_fit_stats", "pca_features", "pca_components", "pca_loadings"]:
        assert db.query(f"SELECT DISTINCT model_version FROM {table} ORDER BY 1") == [(2,), (3,), (5,)]
    assert db.run("fit").model_version == 6
    assert pca_ops.list_models(url=db.url)[0]["versions"] == [2, 3, 5, 6]


@pytest.mark.parametrize("on_missing", ["skip", "mean"])
def test_missing_values(db, on_missing):
    frame = oracle.table()
    frame.loc[::20, "x1"] = frame.loc[5::40, "x3"] = np.nan
    db.put("source", frame)
    gaps, matrix = frame.isna().any(axis=1), oracle.features(frame.fillna(frame.mean()))

    result = db.run("fit_transform", n_components=2, on_missing=on_missing)
    again = db.run("transform")

    written = db.frame("SELECT * FROM scores ORDER BY id")
    assert (result.rows_read, result.rows_written) == (200, 200)
    assert written["pca_note"].notna().equals(gaps)
    if on_missing == "mean":
        expected = Oracle(matrix, 2)
        expected.check(written[~gaps], matrix[~gaps])
        oracle.assert_same_up_to_sign(oracle.scores(written), expected.scores(matrix))
        z = with_expected_values(expected.z(oracle.features(frame)), expected.z(matrix), 2)
        judged = z * expected.scale + expected.mean
        np.testing.assert_allclose(written[["hotelling_t2", "spe"]].T, [expected.t2(judged), expected.spe(judged)])
        assert (again.rows_imputed, again.rows_skipped, set(written["pca_note"][gaps])) == (15, 0, {"imputed"})
    else:
        Oracle(matrix[~gaps], 2).check(written[~gaps], matrix[~gaps])
        assert written[gaps][["pc_1", "spe", "hotelling_t2", "is_outlier"]].isna().all(axis=None)
        assert (result.rows_skipped, again.rows_skipped, set(written["pca_note"][gaps])) == (15, 15, {"missing"})


def test_automatic_features_leave_out_columns_with_a_role(duck):
    others = {"Shop_ID": 1, "label": 2.0, "unwanted": 3.0, "paid": 4.0, "flag": True, "city": "Oslo", "zip": "00123"}
    duck.put("source", oracle.table(n_features=2).assign(**others))
    duck.run("fit", keep_columns="label", exclude_columns="UNWANTED")
    assert duck.run("load_model").features == ["x0", "x1", "paid"]


def test_a_query_with_parameters(db):
    db.put("source", frame := oracle.table().assign(tag=["it's 50% \\: :low", "other"] * 100))
    sql = """
        SELECT * FROM source -- :not_bound; 'nor this
        WHERE tag = :tag AND id >= 0-:low AND id NOT IN :skipped AND tag <> ' :text;' /* :no */ ;  -- the end"""
    db.run("fit_transform", sql=sql, parameters={"tag": frame["tag"][0], "low": -10, "skipped": [12, 14]})
    assert [i for (i,) in db.query("SELECT id FROM scores ORDER BY id")] == [10, *range(16, 200, 2)]


def test_a_registry_in_its_own_schema(db):
    if db.kind == "sqlite":
        with pytest.raises(UserError, match="no schema 'ml'"):
            db.run("fit", registry_schema="ml")
        return
    schema = f"ml_{db.parts.database[-6:]}" if db.kind == "mariadb" else "ml"
    db.put("source", oracle.table())
    db.execute(f"CREATE SCHEMA {schema}")
    db.run("fit_transform", registry_schema=schema.upper(), destination_table=f"{schema}.scores")
    assert db.tables() == {"source"}
    assert db.value(f"SELECT count(*) FROM {schema}.scores, {schema}.pca_models") == 200


def test_one_file_under_two_spellings_is_one_database(duck):
    duck.put("source", oracle.table())
    assert duck.run("fit_transform", url=f"{duck.url}?threads=1", destination_url=duck.url).rows_written == 200
