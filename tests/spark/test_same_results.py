"""Spark gives what one machine gives."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import pca_ops
from tests.support import oracle


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name in actual.columns.drop(["pca_run_id", "at"], errors="ignore"):
        ours, theirs = actual[name].dropna(), expected[name].dropna()
        assert list(ours.index) == list(theirs.index), name
        if len(ours) and isinstance(ours.iloc[0], float | np.ndarray):
            np.testing.assert_allclose(np.stack(ours), np.stack(theirs), rtol=1e-9, atol=1e-9, err_msg=name)
        else:
            assert list(ours) == list(theirs), name


def assert_same_figures(actual, expected):
    for name, value in expected.as_dict().items():
        if name not in ("run_id", "seconds", "source_schema", "destination_schema"):
            assert getattr(actual, name) == (pytest.approx(value, rel=1e-9) if isinstance(value, float) else value), (
                name
            )


@pytest.fixture
def both(cluster, duck):
    """Runs a job on Spark and on DuckDB, and checks that the results and the rows written agree."""

    def run(job, rows=None, **arguments):
        if rows is not None:
            cluster.put("source", rows, files=5)
            with duck.cursor() as cursor:
                cursor.execute("CREATE OR REPLACE TABLE source AS FROM rows")
        result = cluster.run(job, **arguments)
        assert_same_figures(result, duck.run(job, **arguments))
        if table := result.destination_table:
            with duck.cursor() as cursor:
                assert_same(cluster.scores(table), cursor.sql(f"FROM {table} ORDER BY id").to_arrow_table().to_pandas())
        return result

    return run


def test_groups_weights_gaps_contributors_empirical_limits_and_drift(both):
    rows = oracle.table(3000).assign(site=["a", "b", None] * 1000, w=np.arange(3000) % 4 * 0.5)
    rows.loc[::17, "x1"], rows.loc[5, "x2"], rows.loc[7, "site"] = np.nan, np.inf, "alone"
    options = {"group_by": "site", "weight_column": "w", "limits": "empirical", "alpha": 0.05, "top_contributors": 2}
    result = both("fit_transform", rows, n_components=2, **options)
    assert (result.n_groups, result.rows_without_model) == (3, 1)
    rows.loc[rows.site == "b", "x3"] += 200
    assert both("check_drift", rows, on_drift="report").drifted_groups == ["b"]


def test_categories_filled_gaps_odd_columns_and_reconstruction(both):
    rows = oracle.table(500).rename(columns={"x0": "a.b `c`", "x1": "Größe"})
    rows["kind"] = ["early"] * 90 + ["x", "y"] * 205  # one partition alone has the first level
    rows["price"] = [Decimal(i % 37) / 4 + Decimal("0.00") for i in range(500)]
    rows["flag"], rows["label"] = rows.id % 3 == 0, [f"it's {i}" for i in range(500)]
    rows.loc[::11, "x2"] = np.nan
    options = {"categorical_columns": "kind,flag", "keep_columns": "label", "on_missing": "mean"}
    assert both("fit_transform", rows, n_components=4, **options).rows_imputed == 46
    both("reconstruct", destination_table="rebuilt")


def test_array_columns_and_array_scores(both):
    vectors = list(oracle.correlated(600, 800).astype("float32"))  # wide enough for moments in several pieces
    vectors[3] = None
    rows = pd.DataFrame({"id": range(600), "v": vectors, "size": np.arange(600) % 7})
    options = {"feature_columns": "v,size", "scores_as": "array", "on_missing": "mean"}
    assert both("fit_transform", pd.concat([rows, rows.assign(id=rows.id + 600)]), n_components=3, **options)


def test_rolling_windows_each_replace_their_own_rows(both, cluster):
    rows = oracle.table(144).assign(at=pd.date_range("2026-01-01", periods=144, freq="30min", tz="UTC"))
    options = {"time_column": "at", "rolling_windows": 2, "n_components": 2}
    both("fit_transform", rows, window_start="2026-01-01T02:00+02:00", window_end="2026-01-02", **options)
    result = both("fit_transform", window_start="2026-01-02", window_end="2026-01-03", **options)
    assert (result.rows_read, result.windows_used) == (48, 2)
    assert list(cluster.scores()["at"]) == list(rows["at"][:96])


def test_a_model_crosses_between_spark_and_postgresql(cluster, pg):
    rows, cluster.registry = oracle.table(400), pg
    cluster.put("source", rows)
    pg.put("source", rows)
    expected = oracle.Oracle(oracle.features(rows), 3)

    sql = f"SELECT * FROM {cluster.schema}.source WHERE length(:odd) = 11 AND DATE '2026-01-02' > :day; -- the end"
    cluster.run("fit", sql=sql, parameters={"odd": "it's \\ ${a}", "day": "2026-01-01"}, n_components=3)
    pg.run("transform")
    expected.check(pg.frame("SELECT * FROM scores ORDER BY id"), oracle.features(rows))

    pg.run("fit", model_name="theirs", n_components=3)
    cluster.run("transform", model_name="theirs")
    expected.check(cluster.scores(), oracle.features(rows))
    assert pca_ops.load_model(url=cluster.url, registry_url=pg.url, model_name="theirs").version == 1


def test_a_robust_fit_with_estimated_gaps_supplementary_columns_and_drift(both, cluster, duck):
    rows = oracle.table(1500).assign(site=["a", "b", "c"] * 500, price=np.arange(1500) % 13 * 1.5)
    rows.loc[::23, "x1"] = np.nan
    rows.loc[5::40, "x3"] += 500
    options = {"robust": True, "on_missing": "estimate", "supplementary_columns": "site,price"}
    result = both("fit_transform", rows, n_components=2, **options)
    assert result.rows_trimmed >= 30 and result.rows_imputed == 66
    ours, theirs = (db.frame("SELECT * FROM pca_supplementary") for db in (cluster.registry, duck))
    order = list(theirs.select_dtypes(exclude=float))
    assert len(theirs)
    assert_same(*(frame.sort_values(order, ignore_index=True) for frame in (ours, theirs)))
    rows["x2"] += 100
    assert "x2" in both("check_drift", rows, on_drift="report").top_features


def test_a_long_table_is_pivoted_on_the_cluster(both):
    wide = oracle.table(200).rename(columns={"x0": "it's \\ 50%", "x1": "FIC.101"})
    rows = wide.melt("id", var_name="tag", value_name="reading").drop(index=3)
    result = both("fit_transform", rows, pivot_column="tag", value_column="reading", key_columns="id", n_components=2)
    assert (result.n_features, result.rows_written, result.rows_skipped) == (5, 200, 1)
    both("transform", rows.assign(reading=rows.reading.map(repr)))
